//! Merges keys into a JSON or TOML settings file, and takes them out again, keeping its comments.
//!
//! Tables merge key by key, lists gain the entries that they lack, and other values are replaced.
//! Both directions are worked out on plain values, as edits, which each syntax then applies.

use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde::Serialize;
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item, TableLike};

use crate::{Cause, Error};

const BOM: &str = "\u{feff}";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// With comments and trailing commas.
    Json,
    Toml,
}

/// A change to one key of a table.
enum SettingsEdit<'a> {
    Set(&'a Value),
    Remove,
    Push(&'a Value),
    /// Removes a list's entry by its index.
    Pull(usize),
    Within(Edits<'a>),
}

type Edits<'a> = Vec<(&'a str, SettingsEdit<'a>)>;

impl Syntax {
    pub(crate) fn of(path: &Path) -> Self {
        if path.extension().is_some_and(|extension| extension == "toml") {
            Self::Toml
        } else {
            Self::Json
        }
    }

    /// Writes `keys` as a new file.
    pub(crate) fn render(self, keys: &Value) -> Result<String, Error> {
        let invalid = |error| {
            Error::invalid("the settings of", "agent", format!("cannot be written: {error}"))
        };
        self.merge("", keys).map_err(invalid)
    }

    /// Returns `text` with `ours` merged in.
    pub(crate) fn merge(self, text: &str, ours: &Value) -> Result<String, Cause> {
        let merged = self.edit(text, &merging(&self.parse(text)?, ours))?;
        if !merging(&self.parse(&merged)?, ours).is_empty() {
            return Err("the merged settings do not read back".into());
        }
        Ok(merged)
    }

    /// Returns `text` without what merging `ours` into `before` added, except where it has changed.
    pub(crate) fn unmerge(self, text: &str, ours: &Value, before: &str) -> Result<String, Cause> {
        self.edit(text, &unmerging(&self.parse(text)?, ours, &self.parse(before)?))
    }

    pub(crate) fn parse(self, text: &str) -> Result<Value, Cause> {
        let text = text.trim_start_matches(BOM);
        let value = match self {
            Self::Toml => toml_edit::de::from_str(text)?,
            Self::Json => match parse_json(text)?.value() {
                Some(node) => node.to_serde_value().unwrap_or_default(),
                None => Map::new().into(),
            },
        };
        if value.is_object() { Ok(value) } else { Err("it does not hold an object".into()) }
    }

    fn edit(self, text: &str, edits: &Edits<'_>) -> Result<String, Cause> {
        let (bom, body) = text.strip_prefix(BOM).map_or(("", text), |body| (BOM, body));
        let edited = match self {
            Self::Json => {
                let document = parse_json(body)?;
                edit_json(&document.object_value_or_set(), edits);
                document.to_string()
            }
            Self::Toml => {
                let mut document: DocumentMut = body.parse()?;
                edit_toml(document.as_table_mut(), edits)?;
                document.to_string()
            }
        };
        Ok([bom, &edited].concat())
    }
}

fn entries(table: &Value) -> impl Iterator<Item = (&str, &Value)> {
    table.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

fn merging<'a>(current: &Value, ours: &'a Value) -> Edits<'a> {
    let mut edits = Vec::new();
    for (key, value) in entries(ours) {
        match (current.get(key), value) {
            (Some(table @ Value::Object(_)), Value::Object(_)) => {
                let inner = merging(table, value);
                edits.extend((!inner.is_empty()).then_some((key, SettingsEdit::Within(inner))));
            }
            (Some(Value::Array(list)), Value::Array(more)) => {
                edits.extend(
                    more.iter()
                        .filter(|entry| !list.contains(entry))
                        .map(|entry| (key, SettingsEdit::Push(entry))),
                );
            }
            (present, _) if present == Some(value) => {}
            _ => edits.push((key, SettingsEdit::Set(value))),
        }
    }
    edits
}

fn unmerging<'a>(current: &Value, ours: &'a Value, before: &'a Value) -> Edits<'a> {
    let mut edits = Vec::new();
    for (key, value) in entries(ours) {
        let Some(present) = current.get(key) else { continue };
        match (present, value, before.get(key)) {
            (_, _, old) if old == Some(present) => {}
            (_, _, old) if present == value => {
                edits.push((key, old.map_or(SettingsEdit::Remove, SettingsEdit::Set)))
            }
            (Value::Object(_), Value::Object(_), _) => {
                edits.push((key, SettingsEdit::Within(unmerging(present, value, &before[key]))));
            }
            (Value::Array(list), Value::Array(added), old) => {
                let was_there =
                    |entry| old.and_then(Value::as_array).is_some_and(|old| old.contains(entry));
                let pulled = list
                    .iter()
                    .enumerate()
                    .rev()
                    .filter(|(_, entry)| added.contains(entry) && !was_there(*entry));
                edits.extend(pulled.map(|(index, _)| (key, SettingsEdit::Pull(index))));
            }
            _ => {}
        }
    }
    edits
}

fn parse_json(text: &str) -> Result<CstRootNode, Cause> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    CstRootNode::parse(text, &options).map_err(|error| error.to_string().into())
}

fn edit_json(object: &jsonc_parser::cst::CstObject, edits: &Edits<'_>) {
    for (key, edit) in edits {
        match (edit, object.get(key)) {
            (SettingsEdit::Set(value), Some(property)) => property.set_value(json_value(value)),
            (SettingsEdit::Set(value), None) => drop(object.append(key, json_value(value))),
            (SettingsEdit::Remove, property) => {
                property.into_iter().for_each(|property| property.remove())
            }
            (SettingsEdit::Push(value), _) => {
                drop(object.array_value_or_set(key).append(json_value(value)))
            }
            (SettingsEdit::Pull(index), _) => {
                let entry = object.array_value_or_set(key).elements().into_iter().nth(*index);
                entry.into_iter().for_each(|entry| entry.remove());
            }
            (SettingsEdit::Within(inner), _) => edit_json(&object.object_value_or_set(key), inner),
        }
    }
}

fn json_value(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(list) => CstInputValue::Array(list.iter().map(json_value).collect()),
        Value::Object(_) => CstInputValue::Object(
            entries(value).map(|(key, value)| (key.into(), json_value(value))).collect(),
        ),
    }
}

fn edit_toml(table: &mut dyn TableLike, edits: &Edits<'_>) -> Result<(), Cause> {
    let toml_value = |value: &Value| value.serialize(toml_edit::ser::ValueSerializer::new());
    for (key, edit) in edits {
        match (edit, table.get_mut(key)) {
            (SettingsEdit::Set(value), Some(Item::Value(old))) => {
                let comments = old.decor().clone();
                *old = toml_value(value)?;
                *old.decor_mut() = comments;
            }
            (SettingsEdit::Set(value), _) => {
                drop(table.insert(key, Item::Value(toml_value(value)?)))
            }
            (SettingsEdit::Remove, _) => drop(table.remove(key)),
            (SettingsEdit::Push(value), Some(Item::Value(toml_edit::Value::Array(list)))) => {
                list.push(toml_value(value)?)
            }
            (SettingsEdit::Push(value), Some(Item::ArrayOfTables(list))) => {
                list.push(
                    Item::Value(toml_value(value)?)
                        .into_table()
                        .map_err(|_| format!("{key} takes only tables"))?,
                );
            }
            (SettingsEdit::Pull(index), Some(Item::Value(toml_edit::Value::Array(list)))) => {
                drop(list.remove(*index))
            }
            (SettingsEdit::Pull(index), Some(Item::ArrayOfTables(list))) => {
                drop(list.remove(*index))
            }
            (SettingsEdit::Within(inner), Some(item)) => {
                edit_toml(
                    item.as_table_like_mut().ok_or_else(|| format!("{key} is not a table"))?,
                    inner,
                )?;
            }
            _ => return Err(format!("{key} cannot be changed").into()),
        }
    }
    Ok(())
}
