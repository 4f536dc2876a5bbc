//! Reads a field's arguments, whether they are written out, given as variables or left to defaults.

use serde_json::Value;

use super::document::{Field, Input, Operation, named};

/// The value of an argument, or of a part of one.
#[derive(Clone, Copy)]
pub(super) struct Argument<'a> {
    source: Source<'a>,
    operation: &'a Operation,
    variables: &'a Value,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Entries(&'a [(String, Input)]),
    Text(&'a str),
    Json(&'a Value),
}

impl<'a> Argument<'a> {
    /// All the arguments of `field`, as one object.
    pub(super) fn all(field: &'a Field, operation: &'a Operation, variables: &'a Value) -> Self {
        Self { source: Source::Entries(&field.arguments), operation, variables }
    }

    /// The entry `name` of this object.
    pub(super) fn get(self, name: &str) -> Option<Self> {
        let source = match self.source {
            Source::Entries(entries) => match named(entries, name)? {
                Input::Variable(variable) => self.variable(variable)?,
                input => literal(input)?,
            },
            Source::Json(value) => Source::Json(value.get(name)?),
            Source::Text(_) => return None,
        };
        Some(Self { source, ..self })
    }

    /// The entry `name` of this object if it is text, and otherwise nothing, which matches no id.
    pub(super) fn text(self, name: &str) -> &'a str {
        match self.get(name).map(|entry| entry.source) {
            Some(Source::Text(text)) => text,
            Some(Source::Json(Value::String(text))) => text,
            _ => "",
        }
    }

    /// The names of this object's entries.
    pub(super) fn keys(self) -> Vec<&'a String> {
        match self.source {
            Source::Entries(entries) => entries.iter().map(|(key, _)| key).collect(),
            Source::Json(Value::Object(object)) => object.keys().collect(),
            _ => Vec::new(),
        }
    }

    fn variable(self, name: &str) -> Option<Source<'a>> {
        let default = named(&self.operation.defaults, name)?;
        self.variables.get(name).map(Source::Json).or_else(|| literal(default))
    }
}

fn literal(input: &Input) -> Option<Source<'_>> {
    match input {
        Input::Text(text) => Some(Source::Text(text)),
        Input::Object(entries) => Some(Source::Entries(entries)),
        Input::Variable(_) | Input::Other => None,
    }
}
