//! Reads a field's arguments, whether they are written out, given as variables or left to defaults.

use serde_json::Value;

use super::document::{Field, Input, Operation, named};

/// The value of an argument, or of a part of one.
#[derive(Clone, Copy)]
pub(super) struct Argument<'a> {
    source: ArgumentValue<'a>,
    operation: &'a Operation,
    variables: &'a Value,
}

#[derive(Clone, Copy)]
enum ArgumentValue<'a> {
    Entries(&'a [(String, Input)]),
    Text(&'a str),
    Json(&'a Value),
}

impl<'a> Argument<'a> {
    /// All the arguments of `field`, as one object.
    pub(super) fn all(field: &'a Field, operation: &'a Operation, variables: &'a Value) -> Self {
        Self { source: ArgumentValue::Entries(&field.arguments), operation, variables }
    }

    /// The entry `name` of this object.
    pub(super) fn get(self, name: &str) -> Option<Self> {
        let source = match self.source {
            ArgumentValue::Entries(entries) => match named(entries, name)? {
                Input::Variable(variable) => self.variable(variable)?,
                input => literal(input)?,
            },
            ArgumentValue::Json(value) => ArgumentValue::Json(value.get(name)?),
            ArgumentValue::Text(_) => return None,
        };
        Some(Self { source, ..self })
    }

    /// Returns the entry `name` if it is text, and otherwise an empty string, which matches no id.
    pub(super) fn text(self, name: &str) -> &'a str {
        match self.get(name).map(|entry| entry.source) {
            Some(ArgumentValue::Text(text)) => text,
            Some(ArgumentValue::Json(Value::String(text))) => text,
            _ => "",
        }
    }

    /// The names of this object's entries.
    pub(super) fn keys(self) -> Vec<&'a String> {
        match self.source {
            ArgumentValue::Entries(entries) => entries.iter().map(|(key, _)| key).collect(),
            ArgumentValue::Json(Value::Object(object)) => object.keys().collect(),
            _ => Vec::new(),
        }
    }

    fn variable(self, name: &str) -> Option<ArgumentValue<'a>> {
        let default = named(&self.operation.defaults, name)?;
        self.variables.get(name).map(ArgumentValue::Json).or_else(|| literal(default))
    }
}

fn literal(input: &Input) -> Option<ArgumentValue<'_>> {
    match input {
        Input::Text(text) => Some(ArgumentValue::Text(text)),
        Input::Object(entries) => Some(ArgumentValue::Entries(entries)),
        Input::Variable(_) | Input::Other => None,
    }
}
