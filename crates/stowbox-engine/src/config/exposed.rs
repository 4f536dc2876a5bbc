//! The secret values that a workspace's sandboxes have seen, and that its files may therefore hold.
//!
//! They are sealed in the workspace's row, so that a sweeper, a later run and a fork know them too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use stowbox_egress::{Masker, encodings};
use stowbox_git::secrets::{Kind, Scanner, secrets_in_file, secrets_in_variable};
use stowbox_model::error::Result;
use stowbox_model::names::WorkspaceName;
use stowbox_model::request::{Mount, RunRequest};

use crate::state::database::{Database, WorkspaceRow};
use crate::state::home::Home;
use crate::state::seal::Seal;

const LABEL: &str = "a workspace's exposed secrets";
/// A workspace remembers this many of the latest detected values.
const MAX_DETECTED: usize = 2000;
/// The most that is read of one attachment or mount, which may be a data set: entries, and bytes.
const MAX_ENTRIES: usize = 20_000;
const MAX_BYTES: u64 = 32 << 20;
/// A larger file is seldom a key or a file of settings, so it is read last.
const SMALL_FILE_BYTES: u64 = 256 << 10;
/// These hold packages, compressed objects and the kernel's files, reading which may block.
const SKIPPED_FOLDERS: [&str; 5] =
    ["node_modules", "site-packages", ".git/objects", "/proc", "/sys"];

/// A value that looks secret, from a variable or an attached or mounted file.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DetectedSecret {
    pub(crate) name: String,
    pub(crate) value: String,
}

impl DetectedSecret {
    pub(crate) fn as_secret(&self) -> (&str, &str, Kind) {
        (&self.name, &self.value, Kind::Given(self.name.clone()))
    }

    pub(crate) fn in_variables(variables: &BTreeMap<String, String>) -> Vec<Self> {
        let secrets = variables.iter().flat_map(|(name, value)| {
            let detected = |value| Self { name: name.clone(), value };
            secrets_in_variable(name, value).into_iter().map(detected)
        });
        secrets.collect()
    }

    /// Returns those in a request's attachments. A mail's are a stranger's, and are left out.
    pub(crate) fn in_attachments(home: &Home, request: &RunRequest) -> Vec<Self> {
        let files = request.job.attach.iter().flat_map(|path| read_files(home, path));
        let uploaded = request.job.attachments.iter().filter_map(|upload| {
            let bytes = upload.bytes().ok().filter(|it| it.len() as u64 <= MAX_BYTES)?;
            Some((upload.filename.clone(), bytes))
        });
        Self::in_files(files.chain(uploaded))
    }

    /// Returns those in the host's files that a request mounts.
    pub(crate) fn in_mounts(home: &Home, request: &RunRequest) -> Vec<Self> {
        let paths = request.sandbox.mounts.iter().filter_map(Mount::host_path);
        Self::in_files(paths.flat_map(|path| read_files(home, path)))
    }

    fn in_files(files: impl Iterator<Item = (String, Vec<u8>)>) -> Vec<Self> {
        let secrets = files.flat_map(|(name, content)| secrets_in_file(&name, &content));
        secrets.map(|(name, value)| Self { name, value }).take(MAX_DETECTED / 2).collect()
    }
}

/// Returns the names and contents of the files at `top`, nearest first, as far as the limits go. It
/// follows no link below `top`. What cannot be read here cannot be read in the sandbox either.
pub(crate) fn read_files(
    home: &Home,
    top: &Path,
) -> impl Iterator<Item = (String, Vec<u8>)> + use<> {
    let mut entries = Vec::from_iter(fs::metadata(top).map(|found| (top.to_owned(), found)));
    let mut next = 0;
    while let Some((path, found)) = entries.get(next) {
        let is_skipped = path == home.path()
            || (next > 0 && SKIPPED_FOLDERS.iter().any(|name| path.ends_with(name)));
        if found.is_dir() && !is_skipped {
            let below = fs::read_dir(path).into_iter().flatten().flatten();
            let below = below.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
            entries.extend(below.take(MAX_ENTRIES - entries.len()));
        }
        next += 1;
    }
    entries.retain(|(_, found)| found.is_file() && found.len() > 0);
    entries.sort_by_key(|(_, found)| found.len() > SMALL_FILE_BYTES);
    let mut room = MAX_BYTES;
    entries.into_iter().filter_map(move |(path, found)| {
        room = room.checked_sub(found.len())?;
        Some((path.file_name()?.to_string_lossy().into_owned(), fs::read(&path).ok()?))
    })
}

/// Hides a run's secrets: in its output, and from the forge. Clones of either part stay current.
#[derive(Clone, Default)]
pub(crate) struct Filters {
    pub(crate) masker: Masker,
    pub(crate) scanner: Scanner,
}

impl Filters {
    /// Takes each secret's name, value and kind.
    pub(crate) fn add<'a>(
        &self,
        secrets: impl Iterator<Item = (&'a str, &'a str, Kind)>,
    ) -> Result<()> {
        let secrets =
            secrets.inspect(|(_, value, kind)| self.scanner.add(kind, encodings(value.trim())));
        Ok(self.masker.add(secrets.map(|(name, value, _)| (name, value)))?)
    }
}

/// The secret values that are sealed in a workspace's row.
#[derive(Default)]
pub(crate) struct ExposedSecrets {
    /// The values of stored secrets.
    pub(crate) stored: BTreeSet<String>,
    /// Oldest first.
    pub(crate) detected: Vec<DetectedSecret>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum SealedValue {
    Stored(String),
    Detected(DetectedSecret),
}

impl ExposedSecrets {
    pub(crate) fn of(home: &Home, row: &WorkspaceRow) -> Result<Self> {
        let mut exposed = Self::default();
        let Some(sealed) = &row.exposed else { return Ok(exposed) };
        for entry in Seal::open(home)?.reveal_json::<Vec<SealedValue>>(LABEL, sealed)? {
            match entry {
                SealedValue::Stored(value) => drop(exposed.stored.insert(value)),
                SealedValue::Detected(detected) => exposed.detected.push(detected),
            }
        }
        Ok(exposed)
    }

    /// Adds `detected` to a workspace's row. Call it within a transaction.
    pub(crate) fn record(
        home: &Home,
        database: &Database,
        workspace: &WorkspaceName,
        detected: &[DetectedSecret],
    ) -> Result<()> {
        let Some(mut row) = database.workspace(workspace)? else { return Ok(()) };
        let mut exposed = Self::of(home, &row)?;
        exposed.add(detected);
        exposed.save(home, &mut row)?;
        database.save_workspace(&row)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &String> {
        self.stored.iter().chain(self.detected.iter().map(|detected| &detected.value))
    }

    pub(crate) fn add(&mut self, detected: &[DetectedSecret]) {
        let mut values = BTreeSet::new();
        let latest_first = detected.iter().rev().chain(self.detected.iter().rev());
        let distinct = latest_first.filter(|it| values.insert(&it.value));
        self.detected = distinct.take(MAX_DETECTED).cloned().collect();
        self.detected.reverse();
    }

    pub(crate) fn save(&self, home: &Home, row: &mut WorkspaceRow) -> Result<()> {
        let stored = self.stored.iter().cloned().map(SealedValue::Stored);
        let entries: Vec<_> =
            stored.chain(self.detected.iter().cloned().map(SealedValue::Detected)).collect();
        if !entries.is_empty() {
            row.exposed = Some(Seal::open(home)?.close_json(LABEL, &entries)?);
        }
        Ok(())
    }
}
