//! Writes a first `stowbox.toml` that fits its folder.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use stowbox_git::Remote;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};

use super::caller::Settings;
use super::search::PROJECT_FILE;
use super::trust::{Proposal, read_plain_file};

/// What shows that a folder has dependencies, and how its tests are usually run.
const STACKS: &[(&str, &str)] = &[
    ("Cargo.lock", "cargo test"),
    ("pnpm-lock.yaml", "pnpm test"),
    ("yarn.lock", "yarn test"),
    ("package-lock.json", "npm test"),
    ("uv.lock", "uv run pytest"),
    ("requirements.txt", "pytest"),
];

impl Settings<'_> {
    /// Writes the project's file, unless there is one, and trusts it.
    pub fn init(&self) -> Result<Proposal> {
        let path =
            self.project_file_in(&self.cwd.join(self.config.unwrap_or(PROJECT_FILE.as_ref())))?;
        let folder = path.parent().unwrap_or(&path);
        let text = first_settings(folder);
        let proposal = self.proposal(&path, &text)?;
        let write = || -> io::Result<()> {
            let usual = Permissions::from_mode(0o666);
            let mut file = tempfile::Builder::new().permissions(usual).tempfile_in(folder)?;
            file.write_all(text.as_bytes())?;
            Ok(file.persist_noclobber(&path).map(drop)?)
        };
        match write() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(Error::new(
                ErrorKind::Conflict,
                format_args!("{} exists already", path.display()),
            )
            .with_hint("To use it as it is, run `stowbox trust`.")),
            written => written.cannot(format_args!("write {}", path.display())),
        }?;
        self.trust(&proposal)?;
        Ok(proposal)
    }
}

fn first_settings(folder: &Path) -> String {
    let name = project_name(&folder.file_name().unwrap_or_default().to_string_lossy());
    let repo = match origin(folder) {
        Some(remote) => format!("repo = {}", toml::Value::from(remote.as_str())),
        None if folder.join(".git").exists() => r#"repo = ".""#.to_owned(),
        None => format!(r#"# repo = "https://example.com/team/{name}""#),
    };
    let stack = STACKS.iter().find(|(file, _)| folder.join(file).exists());
    let (setup, check) = match stack {
        Some((_, check)) => (r#"setup = "auto""#, *check),
        None => (r#"# setup = ["make deps"]"#, "make test"),
    };
    format!(
        r#"# Settings for stowbox. After each change, run `stowbox trust`.

# The project's name scopes its secrets and learnings.
name = "{name}"
{repo}
# timeout = "1h"

# What installs the dependencies, and what must pass at the end.
{setup}
# check = "{check}"

# A sandbox reaches its model, these hosts and its secrets' hosts.
# allow = ["api.example.com"]
# secrets = ["EXAMPLE_KEY"]

[agent]
# name = "claude"
# model = "sonnet"

[env]
# CI = true
"#
    )
}

fn project_name(folder: &str) -> String {
    let words = folder.split(|next: char| !next.is_ascii_alphanumeric() && !"._".contains(next));
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    match name.trim_start_matches(['.', '_', '-']) {
        "" => format!("project-{}", &blake3::hash(folder.as_bytes()).to_hex()[..6]),
        name => name.chars().take(100).collect(),
    }
}

/// Returns the folder's `origin`, less any login. git is not asked, as an agent may have had this `.git`.
fn origin(folder: &Path) -> Option<Remote> {
    let dot_git = folder.join(".git");
    let shared = match read_plain_file(&dot_git) {
        Ok(link) => {
            let own = folder.join(link.strip_prefix("gitdir:")?.trim());
            own.join(read_plain_file(&own.join("commondir")).unwrap_or_default().trim())
        }
        Err(_) => dot_git,
    };
    let config = read_plain_file(&shared.join("config")).ok()?;
    let (_, section) = config.split_once("[remote \"origin\"]")?;
    let lines = section.lines().map(str::trim).take_while(|line| !line.starts_with('['));
    let (_, url) =
        lines.filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "url")?;
    Remote::parse(url.trim().trim_matches('"'), folder).ok().map(|(remote, _login)| remote)
}
