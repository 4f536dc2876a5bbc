//! Each project's package cache, and what is remembered of its setup outside the sandbox.
//!
//! A project has one folder in `caches/`. Its sandboxes see `packages/` in it and nothing else.
//! Runs share that without a lock of ours, as the package managers guard their own caches.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use stowbox_egress::HostRule;
use stowbox_files::{Folder, Root, remove_tree};
use stowbox_sandbox::{Bind, USER_HOME};

use super::Plan;
use super::ledger::VersionedFile;
use super::tool::Tool;
use crate::error::{Attempt, Result};
use crate::home::{Home, Lock, make_folder};
use crate::names::RunId;
use crate::request::RunRequest;

const MOUNT_POINT: &str = "/var/cache/stowbox";
const LIFETIME: Duration = Duration::from_secs(14 * 24 * 3600);
/// Its modification time is the last moment at which a run may have used the cache.
const USED: &str = "used";

const FOLDER_VARIABLES: &[(&str, &str)] = &[
    ("npm_config_cache", "npm"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    // Cargo has no variable for its cache alone.
    ("CARGO_HOME", "cargo"),
];

pub(crate) struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// Names the cache of the request's project, if it has one. The disk is not touched.
    pub(crate) fn of(home: &Home, request: &RunRequest) -> Option<Self> {
        Some(Self { folder: caches(home).join(short_hash(&Self::key(request)?)) })
    }

    pub(super) fn key(request: &RunRequest) -> Option<String> {
        (request.project.as_ref().map(|name| format!("project {name}")))
            .or_else(|| request.repo.as_ref().map(|repo| format!("repository {repo}")))
            .or_else(|| request.dir.as_ref().map(|dir| format!("folder {dir:?}")))
    }

    /// Makes the cache if it is missing, and keeps it from expiring for a run of this length.
    pub(crate) fn mount(&self, home: &Home, timeout: Duration) -> Result<Bind> {
        let _lock = home.lock(Lock::Caches)?;
        let now = SystemTime::now();
        let claim = || {
            make_folder(&self.packages())?;
            File::create(self.folder.join(USED))?
                .set_modified(now.checked_add(timeout).unwrap_or(now))
        };
        claim().cannot("make the package cache")?;
        Ok(Bind::new(self.packages(), MOUNT_POINT, true))
    }

    /// The project's folder, which no sandbox sees.
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns the name there for the ledger of a host folder, which outlives any one workspace.
    pub(crate) fn ledger_name(dir: &Path) -> String {
        format!("setup-{}.json", short_hash(&format!("{dir:?}")))
    }

    /// Says whether the step with this fingerprint has filled this very cache.
    pub(crate) fn was_filled_by(&self, fingerprint: &str) -> bool {
        Folder::open(&self.packages(), Root::Data)
            .is_ok_and(|packages| packages.read(mark(fingerprint)).is_ok())
    }

    pub(crate) fn mark_filled_by(&self, fingerprint: &str) {
        // Without the mark, the step only runs again.
        let _ = Folder::open(&self.packages(), Root::Data)
            .and_then(|packages| packages.put(mark(fingerprint), io::empty()));
    }

    /// Returns the variables that point the tools at `cache`, or else at a folder in HOME.
    pub(crate) fn variables(cache: Option<&Self>, plan: &Plan) -> BTreeMap<String, String> {
        let mut folders = if cache.is_some() { FOLDER_VARIABLES.to_vec() } else { Vec::new() };
        // Each of these would upset another tool: npm warns of settings that it does not know,
        // and Yarn 2 would move a cache that the project has committed.
        for tool in &plan.tools {
            folders.extend_from_slice(match tool {
                // Left alone, pnpm puts its store into the project, to be on the same mount.
                Tool::Pnpm => {
                    &[("npm_config_store_dir", "pnpm"), ("pnpm_config_store_dir", "pnpm")]
                }
                Tool::ClassicYarn => &[("YARN_CACHE_FOLDER", "yarn-1")],
                Tool::ModernYarn if cache.is_some() => &[("YARN_GLOBAL_FOLDER", "yarn")],
                _ => &[],
            });
        }
        let root = cache.map_or(format!("{USER_HOME}/.cache"), |_| MOUNT_POINT.into());
        let mut variables: BTreeMap<_, _> = folders
            .iter()
            .map(|(name, folder)| (name.to_string(), format!("{root}/{folder}")))
            .collect();
        // No hard link crosses from the cache's mount to the project's.
        variables.insert("UV_LINK_MODE".into(), "copy".into());
        // Programs belong to the workspace, where they are on PATH.
        variables.insert("CARGO_INSTALL_ROOT".into(), format!("{USER_HOME}/.local"));
        variables
    }

    fn packages(&self) -> PathBuf {
        self.folder.join("packages")
    }
}

/// The hosts that a project's setup has reached. The list only grows, because a setup that finds
/// its packages in the cache reaches nothing.
pub(crate) struct ReachedHosts(VersionedFile);

impl ReachedHosts {
    /// `folder` must be out of every sandbox's sight.
    pub(crate) fn in_folder(folder: &Path) -> Result<Self> {
        VersionedFile::new(folder, "registries.json").map(Self)
    }

    /// Returns `None` if setup has never run on this machine.
    pub(crate) fn read(&self) -> Result<Option<BTreeSet<HostRule>>> {
        self.0.read()
    }

    pub(crate) fn add(&self, home: &Home, hosts: Vec<HostRule>) -> Result<()> {
        let _lock = home.lock(Lock::Caches)?;
        let mut all = self.read()?.unwrap_or_default();
        all.extend(hosts);
        self.0.write(&all)
    }
}

/// Deletes the caches that no run has used for 14 days.
pub(crate) fn expire_caches(home: &Home) -> Result<()> {
    for entry in fs::read_dir(caches(home)).into_iter().flatten().flatten() {
        let (folder, lock) = (entry.path(), home.lock(Lock::Caches)?);
        let used = fs::metadata(folder.join(USED)).or_else(|_| entry.metadata());
        let idle = used.and_then(|used| used.modified()).ok().and_then(|time| time.elapsed().ok());
        if idle > Some(LIFETIME) {
            let trash = home.trash().join(RunId::random()?.as_str());
            (make_folder(&home.trash()).and_then(|()| fs::rename(&folder, &trash)))
                .cannot(format_args!("delete the package cache {}", folder.display()))?;
            drop(lock);
            remove_tree(&trash)?;
        }
    }
    Ok(())
}

fn caches(home: &Home) -> PathBuf {
    home.path().join("caches")
}

fn mark(fingerprint: &str) -> String {
    format!("filled/{fingerprint}")
}

fn short_hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].to_owned()
}
