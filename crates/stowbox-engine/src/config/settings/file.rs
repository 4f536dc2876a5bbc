//! Reads settings from the text of a TOML file. Every error names its line.

use std::path::Path;

use serde_json::Value;
use stowbox_model::error::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::keys::{GROUPS, KEYS, Key, Shape};
use super::setting::{PathBase, Setting, SettingSource};
use super::text;

type Node<'a> = Spanned<DeValue<'a>>;

const MAX_SETTINGS: usize = 2000;
/// A request travels and is stored as JSON, whose reader has a limit of its own.
const MAX_DEPTH: usize = 32;
const MAX_KEY_LENGTH: usize = 1000;
const SERVER_KEYS: [&str; 5] = ["command", "args", "env", "url", "headers"];

pub(super) fn parse(path: &Path, text: &str, path_base: PathBase) -> Result<Vec<Setting>> {
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut reader = Reader { path, text, line_ends, path_base, settings: Vec::new() };
    let table = DeTable::parse(text).map_err(|error| reader.syntax_error(&error))?;
    table.get_ref().values().try_for_each(|node| reader.check_bounds(node, 1))?;
    reader.read_group("", table.get_ref())?;
    Ok(reader.settings)
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    line_ends: Vec<usize>,
    path_base: PathBase<'a>,
    settings: Vec<Setting>,
}

impl Reader<'_> {
    fn check_bounds(&self, node: &Node, depth: usize) -> Result<()> {
        let check_inner = |inner| self.check_bounds(inner, depth + 1);
        match node.get_ref() {
            _ if depth > MAX_DEPTH => {
                Err(self.fault(node, &format!("values may be nested at most {MAX_DEPTH} deep")))
            }
            DeValue::Table(table)
                if table.keys().any(|key| key.get_ref().len() > MAX_KEY_LENGTH) =>
            {
                Err(self.fault(node, &format!("a key here is longer than {MAX_KEY_LENGTH} bytes")))
            }
            DeValue::Table(table) => table.values().try_for_each(check_inner),
            DeValue::Array(items) => items.iter().try_for_each(check_inner),
            _ => Ok(()),
        }
    }

    fn read_group(&mut self, prefix: &str, table: &DeTable) -> Result<()> {
        for (leaf, node) in in_order(table) {
            let name = format!("{prefix}{leaf}");
            match KEYS.iter().find(|key| key.name == name) {
                Some(key) if key.shape.is_table() => self.read_table(key, node)?,
                Some(key) => self.add(key, Vec::new(), node, self.to_json(node)?)?,
                None if GROUPS.contains(&name.as_str()) => {
                    self.read_group(&format!("{name}."), self.table(&name, node)?)?;
                }
                None => return Err(self.unknown_key(&name, node, suggest(prefix, leaf))),
            }
        }
        Ok(())
    }

    fn read_table(&mut self, key: &'static Key, node: &Node) -> Result<()> {
        for (leaf, node) in in_order(self.table(key.name, node)?) {
            let (name, entry) = (format!("{}.{leaf}", key.name), vec![leaf.to_owned()]);
            match key.shape {
                Shape::Variables => self.add(key, entry, node, self.variable(&name, leaf, node)?),
                Shape::Servers => self.add(key, entry, node, self.server(&name, node)?),
                _ => self.add_leaves(key, entry, node),
            }?;
        }
        Ok(())
    }

    /// Adds each value of nested tables by itself, so that two files merge key by key.
    fn add_leaves(&mut self, key: &'static Key, entry: Vec<String>, node: &Node) -> Result<()> {
        match node.get_ref().as_table().filter(|table| !table.is_empty()) {
            Some(table) => in_order(table).into_iter().try_for_each(|(leaf, node)| {
                self.add_leaves(key, [&entry[..], &[leaf.to_owned()]].concat(), node)
            }),
            None => self.add(key, entry, node, self.to_json(node)?),
        }
    }

    fn add(
        &mut self,
        key: &'static Key,
        entry: Vec<String>,
        node: &Node,
        value: Value,
    ) -> Result<()> {
        if self.settings.len() == MAX_SETTINGS {
            return Err(self.fault(node, &format!("a file may hold at most {MAX_SETTINGS} values")));
        }
        let line = self.line_ends.partition_point(|end| *end < node.span().start) + 1;
        let source = SettingSource::File { path: self.path.to_owned(), line };
        self.settings.push(Setting::new(key, entry, value, source, self.path_base)?);
        Ok(())
    }

    /// A number is taken as it is written, so that `3.10` does not become `3.1`.
    fn variable(&self, name: &str, leaf: &str, node: &Node) -> Result<Value> {
        if leaf.is_empty() || leaf.contains(['=', '\0']) {
            return Err(self.fault(node, &format!("{leaf:?} cannot name a variable")));
        }
        match node.get_ref() {
            DeValue::String(text) => Ok(text.as_ref().into()),
            DeValue::Array(_) | DeValue::Table(_) => {
                let fault = format!("`{name}` must be a string, a number or a boolean");
                let is_a_key = KEYS.iter().any(|key| key.name == leaf);
                Err(Error { hint: is_a_key.then(|| move_up(leaf)), ..self.fault(node, &fault) })
            }
            _ => Ok(self.text[node.span()].into()),
        }
    }

    fn server(&self, name: &str, node: &Node) -> Result<Value> {
        let field = |(leaf, node): (&str, &Node)| {
            let name = format!("{name}.{leaf}");
            let value = self.to_json(node)?;
            let is_list = value.as_array().is_some_and(|items| items.iter().all(Value::is_string));
            let wrong =
                |shape: Shape| self.fault(node, &format!("`{name}` must be {}", shape.describe()));
            let variable =
                |(leaf, node)| Ok((leaf, self.variable(&format!("{name}.{leaf}"), leaf, node)?));
            let value = match leaf {
                "command" | "url" if !value.is_string() => Err(wrong(Shape::Text)),
                "args" if !is_list => Err(wrong(Shape::Texts)),
                "command" | "url" | "args" => Ok(value),
                "env" | "headers" => {
                    in_order(self.table(&name, node)?).into_iter().map(variable).collect()
                }
                _ => {
                    let near = nearest(leaf, SERVER_KEYS.map(|key| (key, key)));
                    Err(self.unknown_key(&name, node, near.map(did_you_mean)))
                }
            };
            Ok((leaf.to_owned(), value?))
        };
        in_order(self.table(name, node)?).into_iter().map(field).collect()
    }

    fn table<'n, 'i>(&self, name: &str, node: &'n Node<'i>) -> Result<&'n DeTable<'i>> {
        node.get_ref().as_table().ok_or_else(|| {
            self.fault(node, &format!("`{name}` must be a table"))
                .with_hint(format_args!("Write its keys below a line `[{name}]`."))
        })
    }

    fn to_json(&self, node: &Node) -> Result<Value> {
        let number = |number: Option<Value>| {
            (number.filter(Value::is_number))
                .ok_or_else(|| self.fault(node, "the number is out of range"))
        };
        match node.get_ref() {
            DeValue::String(text) => Ok(text.as_ref().into()),
            DeValue::Integer(it) => {
                number(i64::from_str_radix(it.as_str(), it.radix()).ok().map(Value::from))
            }
            DeValue::Float(it) => number(it.as_str().parse::<f64>().ok().map(Value::from)),
            DeValue::Boolean(it) => Ok((*it).into()),
            DeValue::Datetime(it) => Ok(it.to_string().into()),
            DeValue::Array(items) => items.iter().map(|item| self.to_json(item)).collect(),
            DeValue::Table(table) => in_order(table)
                .into_iter()
                .map(|(leaf, node)| Ok((leaf, self.to_json(node)?)))
                .collect(),
        }
    }

    fn fault(&self, node: &Node, fault: &str) -> Error {
        text::error_at(self.path, self.text, node.span().start, fault)
    }

    fn unknown_key(&self, name: &str, node: &Node, suggestion: Option<String>) -> Error {
        self.fault(node, &format!("unknown key `{name}`"))
            .with_hint(suggestion.as_deref().unwrap_or("`stowbox config schema` lists the keys."))
    }

    /// The parser's own report quotes the line, which may hold a password.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        let line = self.text.lines().nth(text::line_at(self.text, offset) - 1).unwrap_or_default();
        let causes = [
            (&['“', '”', '‘', '’'][..], "This line has curly quotes; use \" or '."),
            (
                &['\u{a0}', '\u{200b}', '\u{feff}'],
                "This line has a no-break or invisible space; type it anew.",
            ),
            (
                &['\\'],
                "Between double quotes a backslash starts an escape; between single ones it does not.",
            ),
        ];
        let cause = causes.iter().find(|(marks, _)| line.contains(*marks));
        let fault = format!("this is not valid TOML: {}", error.message());
        let hint = cause.map(|(_, hint)| (*hint).to_owned());
        Error { hint, ..text::error_at(self.path, self.text, offset, &fault) }
    }
}

fn in_order<'t, 'i>(table: &'t DeTable<'i>) -> Vec<(&'t str, &'t Node<'i>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(name, _)| name.span().start);
    entries.into_iter().map(|(name, node)| (name.get_ref().as_ref(), node)).collect()
}

/// Looks in the same table and in the others, since a right key in a wrong place is as common as a typo.
fn suggest(prefix: &str, leaf: &str) -> Option<String> {
    let names = KEYS.iter().map(|key| key.name).chain(GROUPS);
    let elsewhere = names.clone().map(|name| (name.rsplit('.').next().unwrap_or(name), name));
    let here = names.filter_map(|name| Some((name.strip_prefix(prefix)?, name)));
    let name = nearest(leaf, elsewhere.chain(here))?;
    Some(if name == leaf { move_up(name) } else { did_you_mean(name) })
}

/// Takes pairs of a spelling and its key. Of equals, the last wins.
fn nearest<'a>(
    given: &str,
    known: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Option<&'a str> {
    let given: String = given.to_lowercase().chars().take(100).collect();
    (known.into_iter().map(|(spelling, key)| (strsim::jaro(&given, spelling), key)))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|(a, _), (b, _)| a.total_cmp(b))
        .map(|(_, key)| key)
}

fn did_you_mean(name: &str) -> String {
    format!("Did you mean `{name}`?")
}

fn move_up(name: &str) -> String {
    format!("`{name}` belongs above the first `[table]` line.")
}
