//! Keeps the published schema and the manual's table of keys true to the code.

use serde_json::Value;

use super::settings::EVERY_KEY;
use super::{in_force, trusted};
use crate::support::{TestEnv, assert_current, text};

const HEADER: &str = "| Key | Type | Default | Meaning |\n|---|---|---|---|\n";

/// Returns each key's dotted name and schema.
fn keys(prefix: &str, table: &Value) -> Vec<(String, Value)> {
    let expand = |(name, key): (&String, &Value)| match key.get("properties") {
        Some(_) => keys(&format!("{name}."), key),
        None => vec![(format!("{prefix}{name}"), key.clone())],
    };
    table["properties"].as_object().unwrap().iter().flat_map(expand).collect()
}

fn type_of(key: &Value) -> String {
    let each = |field: &str, describe: fn(&Value) -> String, joint: &str| {
        Some(key[field].as_array()?.iter().map(describe).collect::<Vec<_>>().join(joint))
    };
    let plain = match key["type"].as_str() {
        Some("array") => "list",
        Some("object") => "table",
        Some(other) => other,
        None => "duration",
    };
    (each("enum", |name| format!("`{}`", name.as_str().unwrap()), ", "))
        .or(each("oneOf", type_of, " or a "))
        .unwrap_or(plain.to_owned())
}

#[test]
fn the_published_schema_and_the_table_of_keys_are_current() {
    let schema = TestEnv::new().stowbox(&["config", "schema"]).success();
    assert_current("stowbox.schema.json", |_| schema.stdout());

    let row = |(name, key): &(String, Value)| {
        let default = key.get("default").map(|value| format!("`{value}`")).unwrap_or_default();
        format!("| `{name}` | {} | {default} | {} |\n", type_of(key), text(key, "description"))
    };
    let rows: String = keys("", &schema.json()).iter().map(row).collect();
    assert_current("settings.md", |page| {
        let (before, rest) = page.split_once(HEADER).unwrap();
        format!("{before}{HEADER}{rows}\n{}", rest.split_once("\n\n").unwrap().1)
    });
}

#[test]
fn the_sample_file_has_every_key_of_the_schema() {
    let env = TestEnv::new();
    trusted(&env, EVERY_KEY);
    // No project's file may have these.
    env.write("state/config.toml", "[github_app]\nid = '1'\nkey = 'a.pem'\nurl = 'https://a.test'");
    let given = in_force(&env);
    for (name, _) in keys("", &env.stowbox(&["config", "schema", "--json"]).json()) {
        assert!(
            given.keys().any(|key| format!("{key}.").starts_with(&format!("{name}."))),
            "{name}"
        );
    }
}
