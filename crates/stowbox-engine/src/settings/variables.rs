//! Reads settings from `STOWBOX_*` variables.

use serde_json::{Value, json};

use super::keys::{KEYS, Key, Shape};
use super::setting::{Anchor, Setting, Source};
use crate::error::Result;
use crate::variables::Variables;

pub(super) fn read(variables: &Variables, anchor: Anchor) -> Result<Vec<Setting>> {
    let read_one = |key: &'static Key| {
        let name = key.variable()?;
        let value = parse(key.shape, variables.get(&name)?);
        Some(Setting::new(key, Vec::new(), value, Source::Variable(name), anchor))
    };
    KEYS.iter().filter_map(read_one).collect()
}

/// Returns what a file would hold for `text`. What fits no shape is left for [`Setting`] to refuse.
fn parse(shape: Shape, text: &str) -> Value {
    let text = text.trim();
    // An IPv6 address starts with a bracket too, and so does a shell's test.
    let is_list = (text.strip_prefix('['))
        .is_some_and(|rest| rest.trim_start().starts_with(['"', '\'', ']']));
    let list = || text.parse::<toml::Value>().map_or(Value::Null, |list| json!(list));
    match shape {
        Shape::Texts | Shape::Paths | Shape::Setup if is_list => list(),
        Shape::Texts | Shape::Paths => {
            text.split(',').filter(|item| !item.trim().is_empty()).collect()
        }
        Shape::Setup if !matches!(text, "auto" | "none") => json!([text]),
        _ => text.into(),
    }
}
