//! The logins that Docker and Podman have stored, in their files or behind a credential helper.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;
use stowbox_util::if_reachable;
use stowbox_util::text::decode;

use crate::error::{Error, IoContext, Result};
use crate::reference::{DOCKER_HUB, canonical_registry};

/// The name under which Docker keeps its own registry's login.
const DOCKER_HUB_ENTRY: &str = "https://index.docker.io/v1/";

/// Where to look for logins, which is done only when a registry asks for one. The default has none.
#[derive(Default)]
pub struct Logins {
    variables: BTreeMap<String, String>,
}

pub(super) enum RegistryLogin {
    /// `USER:PASSWORD`.
    Password(String),
    RefreshToken(String),
}

impl RegistryLogin {
    pub(super) fn basic(&self) -> String {
        let (Self::Password(secret) | Self::RefreshToken(secret)) = self;
        format!("Basic {}", BASE64_STANDARD.encode(secret))
    }
}

impl Logins {
    /// Uses the logins of the user whose environment is `variables`.
    pub fn of(variables: BTreeMap<String, String>) -> Self {
        Self { variables }
    }

    pub(super) fn find(&self, registry: &str) -> Result<Option<RegistryLogin>> {
        let path =
            |name: &str| self.variables.get(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let docker = path("DOCKER_CONFIG").or_else(|| Some(path("HOME")?.join(".docker")));
        let files = [
            path("REGISTRY_AUTH_FILE"),
            docker.map(|folder| folder.join("config.json")),
            path("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        ];
        let mut found = files.iter().flatten().map(|file| self.find_in(file, registry));
        found.find_map(Result::transpose).transpose()
    }

    fn find_in(&self, file: &Path, registry: &str) -> Result<Option<RegistryLogin>> {
        let action = format!("read {}", file.display());
        let bytes = if_reachable(fs::read(file)).cannot(&action)?.unwrap_or_default();
        let settings: Value = match decode(&bytes).cannot(&action)?.trim() {
            "" => return Ok(None),
            text => serde_json::from_str(text).map_err(|it| Error::invalid(file.display(), it))?,
        };
        let entry = |table: &str| {
            let mut entries = settings[table].as_object()?.iter();
            entries.find(|(name, _)| registry_of(name) == registry).map(|(_, entry)| entry)
        };
        let helper = entry("credHelpers").unwrap_or(&settings["credsStore"]).as_str();
        let helped = helper.and_then(|helper| self.ask_helper(helper, registry));
        Ok(helped.or_else(|| written_login(entry("auths")?)))
    }

    /// Asks a credential helper. One that is missing or has no answer must not stop the pull of a
    /// public image.
    fn ask_helper(&self, helper: &str, registry: &str) -> Option<RegistryLogin> {
        let mut command = Command::new(format!("docker-credential-{helper}"));
        command.arg("get").env_clear().envs(&self.variables).current_dir("/");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let server = if registry == DOCKER_HUB { DOCKER_HUB_ENTRY } else { registry };
        // A helper that does not read its stdin may still answer.
        let _ = child.stdin.take()?.write_all(server.as_bytes());
        let answer: Value = serde_json::from_slice(&child.wait_with_output().ok()?.stdout).ok()?;
        match (answer["Username"].as_str()?, answer["Secret"].as_str()?) {
            (_, "") => None,
            ("<token>", token) => Some(RegistryLogin::RefreshToken(token.into())),
            (user, password) => Some(RegistryLogin::Password(format!("{user}:{password}"))),
        }
    }
}

fn written_login(entry: &Value) -> Option<RegistryLogin> {
    let field = |name: &str| entry[name].as_str().filter(|text| !text.is_empty());
    if let Some(token) = field("identitytoken") {
        return Some(RegistryLogin::RefreshToken(token.into()));
    }
    let encoded = field("auth").and_then(|text| BASE64_STANDARD.decode(text.trim()).ok());
    let pair = encoded.and_then(|bytes| String::from_utf8(bytes).ok());
    pair.or_else(|| Some(format!("{}:{}", field("username")?, field("password")?)))
        .map(RegistryLogin::Password)
}

/// An entry is named by a host or by a URL.
fn registry_of(entry: &str) -> String {
    let rest = entry.split_once("://").map_or(entry, |(_, rest)| rest);
    canonical_registry(rest.split('/').next().unwrap_or_default())
}
