//! The secret values that a workspace's sandboxes have seen, and that its files may therefore hold.
//!
//! They are sealed in the workspace's row, so that a sweeper, a later run and a fork know them too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use stowbox_egress::{Masker, encodings};
use stowbox_git::secrets::{Kind, Scanner, secrets_in_file, secrets_in_variable};

use crate::model::error::Result;
use crate::model::names::WorkspaceName;
use crate::model::request::{Mount, RunRequest};
use crate::state::database::{Database, WorkspaceRow};
use crate::state::home::Home;
use crate::state::seal::Seal;

const LABEL: &str = "a workspace's exposed secrets";
/// Of the given values, a workspace remembers this many of the latest.
const MAX_GIVEN: usize = 2000;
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
pub(crate) struct Given {
    pub(crate) name: String,
    pub(crate) value: String,
}

impl Given {
    pub(crate) fn as_secret(&self) -> (&str, &str, Kind) {
        (&self.name, &self.value, Kind::Given(self.name.clone()))
    }

    pub(crate) fn in_variables(variables: &BTreeMap<String, String>) -> Vec<Self> {
        let secrets = variables.iter().flat_map(|(name, value)| {
            let given = |value| Self { name: name.clone(), value };
            secrets_in_variable(name, value).into_iter().map(given)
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
        secrets.map(|(name, value)| Self { name, value }).take(MAX_GIVEN / 2).collect()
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
#[derive(Default)]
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

/// What a workspace's row remembers.
#[derive(Default)]
pub(crate) struct Pool {
    /// The values of stored secrets.
    pub(crate) stored: BTreeSet<String>,
    /// Oldest first.
    pub(crate) given: Vec<Given>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    Stored(String),
    Given(Given),
}

impl Pool {
    pub(crate) fn of(home: &Home, row: &WorkspaceRow) -> Result<Self> {
        let mut pool = Self::default();
        let Some(sealed) = &row.exposed else { return Ok(pool) };
        for entry in Seal::open(home)?.reveal_json::<Vec<Entry>>(LABEL, sealed)? {
            match entry {
                Entry::Stored(value) => drop(pool.stored.insert(value)),
                Entry::Given(given) => pool.given.push(given),
            }
        }
        Ok(pool)
    }

    /// Adds `given` to the pool of a workspace. Call it within a transaction.
    pub(crate) fn record(
        home: &Home,
        database: &Database,
        workspace: &WorkspaceName,
        given: &[Given],
    ) -> Result<()> {
        let Some(mut row) = database.workspace(workspace)? else { return Ok(()) };
        let mut pool = Self::of(home, &row)?;
        pool.add(given);
        pool.save(home, &mut row)?;
        database.save_workspace(&row)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &String> {
        self.stored.iter().chain(self.given.iter().map(|given| &given.value))
    }

    pub(crate) fn add(&mut self, given: &[Given]) {
        let mut values = BTreeSet::new();
        let latest_first = given.iter().rev().chain(self.given.iter().rev());
        let distinct = latest_first.filter(|it| values.insert(&it.value));
        self.given = distinct.take(MAX_GIVEN).cloned().collect();
        self.given.reverse();
    }

    pub(crate) fn save(&self, home: &Home, row: &mut WorkspaceRow) -> Result<()> {
        let stored = self.stored.iter().cloned().map(Entry::Stored);
        let entries: Vec<_> = stored.chain(self.given.iter().cloned().map(Entry::Given)).collect();
        if !entries.is_empty() {
            row.exposed = Some(Seal::open(home)?.close_json(LABEL, &entries)?);
        }
        Ok(())
    }
}
