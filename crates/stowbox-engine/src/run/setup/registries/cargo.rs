//! Cargo's registries, source replacements and tokens.

use std::collections::BTreeMap;

use stowbox_model::error::Result;
use stowbox_model::variables::Variables;
use toml::{Table, Value};
use url::Url;

use super::host_files::{in_home, read_toml, variable_name};
use super::logins::Registries;
use super::paths;

const CONFIG: &str = "/etc/stowbox/cargo.toml";
const SPARSE: &str = "sparse+";

pub(super) fn import(host: &Variables, registries: &mut Registries) -> Result<()> {
    let home = host.path("CARGO_HOME").or_else(|| in_home(host, ".cargo"));
    // Cargo prefers the older name, which has no extension.
    let read = |name: &str| {
        let paths =
            home.iter().flat_map(|home| [home.join(name), home.join(format!("{name}.toml"))]);
        read_toml(paths.into_iter().find(|path| path.is_file()).as_deref())
    };
    let (config, credentials) = (read("config")?, read("credentials")?);

    // Registries go in as variables, in which a name with `-` and one with `_` are the same.
    let by_variable = |config, field| {
        let found = fields(config, "registries", field).into_iter();
        found.map(|(name, value)| (variable_name(&name), value))
    };
    let mut indexes: BTreeMap<_, _> = by_variable(&config, "index").collect();
    indexes.extend(host.0.iter().filter_map(|(variable, index)| {
        let name = variable.strip_prefix("CARGO_REGISTRIES_")?.strip_suffix("_INDEX")?;
        Some((name.to_owned(), index.clone()))
    }));
    let tokens: BTreeMap<_, _> =
        by_variable(&config, "token").chain(by_variable(&credentials, "token")).collect();

    let mut imported = Vec::new();
    for (name, index) in indexes {
        let Some((index, url)) = add_registry(&index, registries)? else { continue };
        let variable = format!("CARGO_REGISTRIES_{name}");
        let given = host.get(&format!("{variable}_TOKEN"));
        if let Some(token) = given.or(tokens.get(&name).map(String::as_str)) {
            let placeholder = registries.broker(&url, paths::of_registry(&url), "", token)?;
            registries.variables.extend([
                (format!("{variable}_TOKEN"), placeholder),
                (format!("{variable}_CREDENTIAL_PROVIDER"), "cargo:token".into()),
            ]);
        }
        registries.variables.insert(format!("{variable}_INDEX"), index);
        imported.push(name);
    }

    let mut sources: BTreeMap<String, Table> = BTreeMap::new();
    for (name, index) in fields(&config, "source", "registry") {
        if let Some((index, _)) = add_registry(&index, registries)? {
            imported.push(variable_name(&name));
            sources.entry(name).or_default().insert("registry".into(), index.into());
        }
    }
    for (name, other) in fields(&config, "source", "replace-with") {
        if imported.contains(&variable_name(&other))
            && (name == "crates-io" || sources.contains_key(&name))
        {
            sources.entry(name).or_default().insert("replace-with".into(), other.into());
        }
    }
    if !sources.is_empty() {
        registries
            .add_file(CONFIG, Table::from_iter([("source".into(), sources.into())]).to_string());
        registries.links.push(("/.cargo/config.toml".into(), CONFIG.into()));
    }
    Ok(())
}

/// Returns `field` of each table under `section`, by the table's name.
fn fields(config: &Table, section: &str, field: &str) -> BTreeMap<String, String> {
    let tables = config.get(section).and_then(Value::as_table).into_iter().flatten();
    tables
        .filter_map(|(name, table)| Some((name.clone(), table.get(field)?.as_str()?.into())))
        .collect()
}

/// Returns an index as Cargo writes it, and as a plain URL.
fn add_registry(index: &str, registries: &mut Registries) -> Result<Option<(String, Url)>> {
    let (kind, url) = index.strip_prefix(SPARSE).map_or(("", index), |url| (SPARSE, url));
    Ok(registries.add_registry(url, "Cargo registry")?.map(|url| (format!("{kind}{url}"), url)))
}
