//! npm's settings, which pnpm and Yarn 1 read too, and their translation for later Yarns.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stowbox_model::error::{Cannot, Result};
use stowbox_model::variables::Variables;
use url::Url;

use super::host_files::{in_home, read_text, unquoted};
use super::logins::Registries;
use super::paths;
use crate::run::setup::tool::Tool;

const NPMRC: &str = "/etc/stowbox/npmrc";
const YARNRC: &str = "/etc/stowbox/yarnrc.yml";
const VARIABLE_PREFIX: &str = "npm_config_";

type NpmConfig = BTreeMap<String, String>;

pub(super) fn import(host: &Variables, tools: &[Tool], registries: &mut Registries) -> Result<()> {
    let settings = read(host)?;
    let mut urls = BTreeMap::new();
    for (key, value) in &settings {
        if key == "registry" || (key.starts_with('@') && key.ends_with(":registry")) {
            let url = registries.add_registry(value, &format!("npm setting {key}"))?;
            urls.extend(url.map(|url| (key.as_str(), url)));
        }
    }
    let mut inside: NpmConfig =
        urls.iter().map(|(key, url)| (key.to_string(), url.to_string())).collect();
    for (key, value) in &settings {
        // A login is keyed by a URL without its scheme: `//host/path/:_authToken`.
        let Some((place, field)) = key.rsplit_once(':').filter(|_| key.starts_with("//")) else {
            continue;
        };
        let (field, value) = match field {
            "_authToken" | "_auth" => (field, value.clone()),
            "_password" => ("_auth", basic_login(&settings, place, value)?),
            _ => continue,
        };
        let url = url_of(place, &urls)?;
        registries.check_has_no_token(&url, "npm login")?;
        let paths = paths::of_npm_login(&url, urls.values());
        let placeholder = registries.broker(&url, paths, "", &value)?;
        inside.insert(format!("{place}:{field}"), placeholder);
    }
    if inside.is_empty() {
        return Ok(());
    }

    if tools.contains(&Tool::ModernYarn) {
        registries.add_file(YARNRC, for_modern_yarn(&inside, &urls).to_string());
        registries.links.push(("/.yarnrc.yml".into(), YARNRC.into()));
    }
    if tools.contains(&Tool::ClassicYarn) {
        // It ignores `globalconfig`, and by default logs in only for scoped packages.
        registries.variables.insert("npm_config_userconfig".into(), NPMRC.into());
        if inside.len() > urls.len() {
            inside.insert("always-auth".into(), "true".into());
        }
    } else {
        registries.variables.insert("npm_config_globalconfig".into(), NPMRC.into());
    }
    let lines = inside.iter().map(|(key, value)| format!("{key}={value}\n"));
    registries.add_file(NPMRC, lines.collect());
    Ok(())
}

/// Reads the global file, the user's and the variables, each over the one before.
fn read(host: &Variables) -> Result<NpmConfig> {
    let from_variable = |(name, value): (&String, &String)| {
        let (prefix, key) = name.split_at_checked(VARIABLE_PREFIX.len())?;
        let key = if key.starts_with("//") { key.to_owned() } else { key.to_lowercase() };
        (prefix.eq_ignore_ascii_case(VARIABLE_PREFIX) && !value.is_empty())
            .then(|| (key, value.clone()))
    };
    let variables: NpmConfig = host.0.iter().filter_map(from_variable).collect();
    let named = |key| variables.get(key).map(Into::into);
    let mut settings = NpmConfig::new();
    let global = named("globalconfig").or(Some("/etc/npmrc".into()));
    for path in [global, named("userconfig").or_else(|| in_home(host, ".npmrc"))] {
        settings.extend(read_text(path.as_deref())?.lines().filter_map(|line| setting(line, host)));
    }
    settings.extend(variables);
    Ok(settings)
}

fn setting(line: &str, host: &Variables) -> Option<(String, String)> {
    let (key, value) = line.split_once('=').filter(|(key, _)| !key.contains(['#', ';']))?;
    let is_quoted = unquoted(value) != value.trim();
    let value = if is_quoted { value } else { value.split(['#', ';']).next()? };
    let value = expand(unquoted(value), host).filter(|value| !value.is_empty())?;
    Some((expand(unquoted(key), host)?, value))
}

/// Fills in each `${NAME}`. A setting that names a missing variable is dropped.
fn expand(text: &str, host: &Variables) -> Option<String> {
    let mut parts = text.split("${");
    let mut expanded = parts.next()?.to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}')?;
        let optional = name.strip_suffix('?').map(|name| host.get(name).unwrap_or_default());
        expanded.extend([optional.or_else(|| host.get(name))?, rest]);
    }
    Some(expanded)
}

/// Joins `username` and `_password` into what `_auth` would hold.
fn basic_login(settings: &NpmConfig, place: &str, encoded_password: &str) -> Result<String> {
    let user = settings.get(&format!("{place}:username")).map_or("", String::as_str);
    let password = (BASE64_STANDARD.decode(encoded_password))
        .cannot(format_args!("read the host's npm setting {place}:_password as base64"))?;
    Ok(BASE64_STANDARD.encode([user.as_bytes(), b":", &password].concat()))
}

/// A login travels by plain HTTP only to a registry that the user gave as such.
fn url_of(place: &str, registries: &BTreeMap<&str, Url>) -> Result<Url> {
    let parse = |scheme| {
        Url::parse(&format!("{scheme}:{place}"))
            .cannot(format_args!("use the npm login for {place}"))
    };
    let plain = parse("http")?;
    let is_plain = registries.values().any(|url| url.origin() == plain.origin());
    if is_plain { Ok(plain) } else { parse("https") }
}

/// Returns a `.yarnrc.yml`, for which JSON will do.
fn for_modern_yarn(inside: &NpmConfig, urls: &BTreeMap<&str, Url>) -> Value {
    let plain = urls.values().filter(|url| url.scheme() == "http").filter_map(Url::host_str);
    let mut rc = json!({"unsafeHttpWhitelist": plain.collect::<Vec<_>>()});
    for (key, url) in urls {
        let place = match key.strip_prefix('@').and_then(|key| key.split(':').next()) {
            Some(scope) => &mut rc["npmScopes"][scope],
            None => &mut rc,
        };
        place["npmRegistryServer"] = url.as_str().trim_end_matches('/').into();
        // npm takes the login with the longest path that fits; Yarn wants the registry's own.
        let registry = format!("//{}/", url[url::Position::BeforeHost..].trim_end_matches('/'));
        let logins = inside.iter().filter_map(|(key, value)| Some((key.rsplit_once(':')?, value)));
        let fitting = logins.filter(|((place, _), _)| {
            registry.starts_with(&format!("{}/", place.trim_end_matches('/')))
        });
        if let Some(((_, field), value)) = fitting.max_by_key(|((place, _), _)| place.len()) {
            let field = if field == "_auth" { "npmAuthIdent" } else { "npmAuthToken" };
            rc["npmRegistries"][registry.trim_end_matches('/')] =
                json!({field: value, "npmAlwaysAuth": true});
        }
    }
    rc
}
