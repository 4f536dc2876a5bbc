//! The indexes of pip and uv, with logins from their URLs, uv's variables or `.netrc`.

use std::collections::BTreeMap;

use stowbox_model::error::Result;
use stowbox_model::variables::Variables;
use toml::{Table, Value};

use super::host_files::{in_config_home, in_home, read_text, read_toml, unquoted, variable_name};
use super::logins::Registries;

/// pip and uv share these names. Each holds URLs.
const INDEX_KEYS: [&str; 3] = ["index-url", "extra-index-url", "find-links"];
const TRUSTED_HOST: &str = "trusted-host";
const UV_INDEX_VARIABLES: [&str; 4] =
    ["UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"];

pub(super) fn import(host: &Variables, registries: &mut Registries) -> Result<()> {
    let netrc = read_text(host.path("NETRC").or_else(|| in_home(host, ".netrc")).as_deref())?;
    let mut indexes = Indexes { host, netrc, registries };
    indexes.import_pip()?;
    indexes.import_uv_variables()?;
    indexes.import_uv_file()
}

struct Indexes<'a> {
    host: &'a Variables,
    netrc: String,
    registries: &'a mut Registries,
}

impl Indexes<'_> {
    fn import_pip(&mut self) -> Result<()> {
        let host = self.host;
        let paths = [
            Some("/etc/xdg/pip/pip.conf".into()),
            Some("/etc/pip.conf".into()),
            in_home(host, ".pip/pip.conf"),
            in_config_home(host, "pip/pip.conf"),
            host.path("PIP_CONFIG_FILE"),
        ];
        let mut settings = BTreeMap::new();
        for path in paths {
            settings.extend(pip_settings(&read_text(path.as_deref())?));
        }
        let mut lines = String::new();
        for key in INDEX_KEYS.into_iter().chain([TRUSTED_HOST]) {
            let in_file = |section: &str| settings.get(&(section.to_owned(), key.to_owned()));
            let value = (host.get(&format!("PIP_{}", variable_name(key))))
                .or(in_file("install").or(in_file("global")).map(String::as_str));
            let mut values = Vec::new();
            for word in value.unwrap_or_default().split_whitespace().map(unquoted) {
                values.extend(match key {
                    TRUSTED_HOST => Some(word.to_owned()),
                    _ => self.add_registry(word, None, &format!("pip setting {key}"))?,
                });
            }
            if !values.is_empty() {
                lines += &format!("{key} = {}\n", values.join(" "));
            }
        }
        if !lines.is_empty() {
            self.registries.add_file("/etc/pip.conf", format!("[global]\n{lines}"));
        }
        Ok(())
    }

    fn import_uv_variables(&mut self) -> Result<()> {
        for variable in UV_INDEX_VARIABLES {
            let mut values = Vec::new();
            for word in self.host.get(variable).unwrap_or_default().split_whitespace() {
                let (name, url) = match word.split_once('=') {
                    Some((name, url)) if !name.contains(':') => (Some(name), url),
                    _ => (None, word),
                };
                let prefix = name.map(|name| format!("{name}=")).unwrap_or_default();
                values.extend(self.add_registry(url, name, variable)?.map(|url| prefix + &url));
            }
            if !values.is_empty() {
                self.registries.variables.insert(variable.into(), values.join(" "));
            }
        }
        Ok(())
    }

    fn import_uv_file(&mut self) -> Result<()> {
        let host = self.host;
        let path = host.path("UV_CONFIG_FILE").or_else(|| in_config_home(host, "uv/uv.toml"));
        let mut settings = read_toml(Some("/etc/uv/uv.toml".as_ref()))?;
        settings.extend(read_toml(path.as_deref())?);
        let mut inside = Table::new();
        for (key, value) in settings {
            let imported = match key.as_str() {
                "index-strategy" | "allow-insecure-host" => Some(value),
                key if key == "index" || INDEX_KEYS.contains(&key) => self.uv_index(value)?,
                _ => None,
            };
            inside.extend(imported.map(|value| (key, value)));
        }
        if !inside.is_empty() {
            self.registries.add_file("/etc/uv/uv.toml", inside.to_string());
        }
        Ok(())
    }

    /// Imports a URL, an `[[index]]` table, or a list of either.
    fn uv_index(&mut self, value: Value) -> Result<Option<Value>> {
        const SETTING: &str = "index in uv.toml";
        Ok(match value {
            Value::String(url) => self.add_registry(&url, None, SETTING)?.map(Value::String),
            Value::Array(all) => {
                let imported = all.into_iter().filter_map(|one| self.uv_index(one).transpose());
                Some(Value::Array(imported.collect::<Result<_>>()?))
            }
            Value::Table(mut index) => {
                let text = |key| index.get(key).and_then(Value::as_str);
                let url =
                    self.add_registry(text("url").unwrap_or_default(), text("name"), SETTING)?;
                index.retain(|key, _| ["name", "default", "explicit", "format"].contains(&key));
                url.map(|url| {
                    index.insert("url".into(), url.into());
                    Value::Table(index)
                })
            }
            _ => None,
        })
    }

    /// Returns an index's URL for the sandbox. `name` is what uv calls the index.
    fn add_registry(
        &mut self,
        url: &str,
        name: Option<&str>,
        setting: &str,
    ) -> Result<Option<String>> {
        let Some(mut url) = self.registries.add_registry(url, setting)? else { return Ok(None) };
        let named = |half| self.host.get(&format!("UV_INDEX_{}_{half}", variable_name(name?)));
        let login = match (named("USERNAME"), named("PASSWORD")) {
            (None, None) => netrc_login(&self.netrc, url.host_str().unwrap_or_default()),
            (user, password) => Some((user.unwrap_or_default(), password.unwrap_or_default())),
        };
        if let Some((user, password)) = login.filter(|_| url.username().is_empty()) {
            self.registries.log_in(&mut url, user, password)?;
        }
        Ok(Some(url.into()))
    }
}

/// Reads a `pip.conf` by section and key. A line that is indented deeper continues a value.
fn pip_settings(text: &str) -> BTreeMap<(String, String), String> {
    let mut settings: Vec<((String, String), String)> = Vec::new();
    let (mut section, mut key_indent) = ("", usize::MAX);
    for line in text.lines() {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        if let Some((_, value)) = settings.last_mut().filter(|_| indent > key_indent) {
            value.extend([" ", content]);
        } else if let Some(header) = content.strip_prefix('[') {
            (section, key_indent) = (header.split(']').next().unwrap_or_default(), usize::MAX);
        } else if let Some((key, value)) = content.split_once(['=', ':']) {
            let key = key.trim().to_lowercase().replace('_', "-");
            settings.push(((section.to_owned(), key), value.to_owned()));
            key_indent = indent;
        }
    }
    settings.into_iter().collect()
}

/// Returns the login of the entry that names `host`. The `default` entry is for no host.
fn netrc_login<'a>(netrc: &'a str, host: &str) -> Option<(&'a str, &'a str)> {
    let lines = netrc.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(str::split_whitespace).map(unquoted);
    let (mut is_its_entry, mut user, mut password) = (false, "", None);
    while let Some(word) = words.next() {
        match word {
            "machine" | "default" if is_its_entry => break,
            "machine" => is_its_entry = words.next()?.eq_ignore_ascii_case(host),
            "login" if is_its_entry => user = words.next()?,
            "password" if is_its_entry => password = words.next(),
            _ => {}
        }
    }
    Some((user, password?))
}
