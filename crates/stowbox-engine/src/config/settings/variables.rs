//! Reads settings from `STOWBOX_*` variables.

use serde_json::{Value, json};
use stowbox_model::error::{Error, Result};
use stowbox_model::names::is_misspelling;
use stowbox_model::variables::Variables;

use super::keys::{KEYS, Key, Shape};
use super::setting::{PathBase, Setting, SettingSource};

/// The level of the log, and what install scripts and CI jobs call the release of stowbox itself.
const OTHER_VARIABLES: [&str; 2] = ["LOG", "VERSION"];

pub(super) fn read(variables: &Variables, path_base: PathBase) -> Result<Vec<Setting>> {
    let given = variables.0.iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, _)| name).try_for_each(|name| check_name(name))?;
    let read_one = |key: &'static Key| {
        let name = key.variable()?;
        let value = parse(key.shape, variables.get(&name)?);
        Some(Setting::new(key, Vec::new(), value, SettingSource::Variable(name), path_base))
    };
    KEYS.iter().filter_map(read_one).collect()
}

/// Refuses a variable that is meant for a key and would not reach it. Not every unknown one is:
/// Kubernetes sets `STOWBOX_PORT` for a service of that name.
fn check_name(name: &str) -> Result<()> {
    let Some(rest) = name.strip_prefix("STOWBOX_") else { return Ok(()) };
    let known = || KEYS.iter().filter_map(|key| Some((key, key.variable()?)));
    if OTHER_VARIABLES.contains(&rest) || known().any(|(_, variable)| variable == name) {
        return Ok(());
    }
    let is_meant = |(key, variable): &(&Key, String)| {
        let leaf = key.name.strip_prefix("git.").or(key.name.strip_prefix("agent."));
        is_misspelling(name, variable) || leaf.is_some_and(|leaf| leaf.eq_ignore_ascii_case(rest))
    };
    known().find(is_meant).map_or(Ok(()), |(_, variable)| {
        Err(Error::invalid(format_args!("the variable {name} names no setting"))
            .with_hint(format_args!("Did you mean {variable}?")))
    })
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
        Shape::Boolean if matches!(text, "true" | "1") => true.into(),
        Shape::Boolean if matches!(text, "false" | "0") => false.into(),
        _ => text.into(),
    }
}
