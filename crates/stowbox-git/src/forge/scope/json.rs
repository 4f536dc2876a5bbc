//! Parses a request's JSON strictly, so that GitHub cannot read it differently.

use serde_json::{Map, Value};

use super::denial::Denial;
use super::token_scope::require_only;

/// Parses an object that has only `allowed` keys, and no key twice at any depth.
pub(super) fn parse(body: &[u8], allowed: &[&str]) -> Result<Value, Denial> {
    // serde_json bounds the nesting.
    let object: Map<String, Value> = serde_json::from_slice(body)
        .map_err(|error| Denial::unreadable(format!("its body is not a JSON object: {error}")))?;
    require_only(object.keys(), allowed)?;
    let object = Value::Object(object);
    if keys_kept(&object) != keys_written(body) {
        return Err(Denial::unreadable("its body has a key twice"));
    }
    Ok(object)
}

fn keys_kept(value: &Value) -> usize {
    match value {
        Value::Object(object) => object.len() + object.values().map(keys_kept).sum::<usize>(),
        Value::Array(items) => items.iter().map(keys_kept).sum(),
        _ => 0,
    }
}

/// In valid JSON, each colon outside a string follows a key.
fn keys_written(json: &[u8]) -> usize {
    let (mut keys, mut in_string) = (0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b':' if !in_string => keys += 1,
            _ => {}
        }
    }
    keys
}
