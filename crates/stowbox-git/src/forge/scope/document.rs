//! Parses a GraphQL document into the little that the scope needs: fields and their arguments.

use std::collections::HashMap;

use apollo_parser::Parser;
use apollo_parser::cst::{self, CstNode};

use super::denial::Denial;

const MAX_TOKENS: usize = 20_000;
const MAX_NESTING: usize = 32;

pub(super) struct Document {
    pub(super) operations: Vec<Operation>,
    pub(super) fragments: HashMap<String, Vec<Selection>>,
}

pub(super) struct Operation {
    pub(super) is_mutation: bool,
    /// Each declared variable, with its default.
    pub(super) defaults: Vec<(String, Input)>,
    pub(super) selections: Vec<Selection>,
}

/// Aliases, type conditions and directives are dropped: they rename or remove, but never add.
pub(super) enum Selection {
    Field(Field),
    Spread(String),
    Group(Vec<Selection>),
}

pub(super) struct Field {
    pub(super) name: String,
    pub(super) arguments: Vec<(String, Input)>,
    /// Empty for a scalar.
    pub(super) selections: Vec<Selection>,
}

pub(super) enum Input {
    /// An enum's variant, or a string. Escapes are not decoded, so an escaped string matches no id.
    Text(String),
    Variable(String),
    Object(Vec<(String, Input)>),
    /// Something that the scope never looks into, such as a number or a list.
    Other,
}

/// Finds the entry with this name.
pub(super) fn named<'a>(entries: &'a [(String, Input)], name: &str) -> Option<&'a Input> {
    entries.iter().find(|(key, _)| key == name).map(|(_, input)| input)
}

pub(super) fn parse(query: &str) -> Result<Document, Denial> {
    // Parsers have disagreed on where block strings and comments end.
    let is_odd = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    if query.contains(r#"""""#) || query.replace("\r\n", "\n").contains(is_odd) {
        return Err(Denial::unreadable("block strings and control characters belong in variables"));
    }
    let tree = Parser::new(query).token_limit(MAX_TOKENS).recursion_limit(MAX_NESTING).parse();
    if let Some(error) = tree.errors().next() {
        return Err(Denial::unreadable(format!("bad GraphQL: {}", error.message())));
    }
    document(&tree.document()).ok_or_else(|| {
        Denial::unreadable("it must hold only queries, mutations and fragments, with no name twice")
    })
}

fn document(document: &cst::Document) -> Option<Document> {
    let (mut operations, mut fragments) = (Vec::new(), Vec::new());
    for definition in document.definitions() {
        match definition {
            cst::Definition::OperationDefinition(it) => operations.push(operation(&it)?),
            cst::Definition::FragmentDefinition(it) => fragments
                .push(Some((name(it.fragment_name()?.name())?, selections(it.selection_set())?))),
            _ => return None,
        }
    }
    let fragments = distinct(fragments)?.into_iter().collect();
    (!operations.is_empty()).then_some(Document { operations, fragments })
}

fn operation(operation: &cst::OperationDefinition) -> Option<Operation> {
    let is_mutation = match operation.operation_type() {
        Some(kind) if kind.subscription_token().is_some() => return None,
        kind => kind.is_some_and(|kind| kind.mutation_token().is_some()),
    };
    let variables = operation.variable_definitions().into_iter();
    let defaults = distinct(variables.flat_map(|all| all.variable_definitions()).map(|it| {
        let default = it.default_value().map_or(Some(Input::Other), |it| input(it.value()?))?;
        Some((name(it.variable()?.name())?, default))
    }))?;
    Some(Operation { is_mutation, defaults, selections: selections(operation.selection_set())? })
}

fn selections(set: Option<cst::SelectionSet>) -> Option<Vec<Selection>> {
    set.into_iter().flat_map(|set| set.selections()).map(selection).collect()
}

fn selection(selection: cst::Selection) -> Option<Selection> {
    Some(match selection {
        cst::Selection::Field(field) => {
            let arguments = field.arguments().into_iter().flat_map(|all| all.arguments());
            Selection::Field(Field {
                name: name(field.name())?,
                arguments: distinct(arguments.map(|it| entry(it.name(), it.value())))?,
                selections: selections(field.selection_set())?,
            })
        }
        cst::Selection::FragmentSpread(it) => Selection::Spread(name(it.fragment_name()?.name())?),
        cst::Selection::InlineFragment(it) => Selection::Group(selections(it.selection_set())?),
    })
}

fn entry(key: Option<cst::Name>, value: Option<cst::Value>) -> Option<(String, Input)> {
    Some((name(key)?, input(value?)?))
}

fn input(value: cst::Value) -> Option<Input> {
    Some(match value {
        cst::Value::Variable(variable) => Input::Variable(name(variable.name())?),
        cst::Value::ObjectValue(object) => {
            Input::Object(distinct(object.object_fields().map(|it| entry(it.name(), it.value())))?)
        }
        cst::Value::StringValue(string) => {
            let quoted = string.syntax().first_token()?;
            Input::Text(quoted.text().strip_prefix('"')?.strip_suffix('"')?.to_owned())
        }
        cst::Value::EnumValue(variant) => Input::Text(name(variant.name())?),
        _ => Input::Other,
    })
}

fn name(name: Option<cst::Name>) -> Option<String> {
    Some(name?.ident_token()?.text().to_owned())
}

/// Collects entries, unless one is missing or two share a name.
fn distinct<T>(entries: impl IntoIterator<Item = Option<(String, T)>>) -> Option<Vec<(String, T)>> {
    let mut entries = entries.into_iter().collect::<Option<Vec<_>>>()?;
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    entries.windows(2).all(|pair| pair[0].0 != pair[1].0).then_some(entries)
}
