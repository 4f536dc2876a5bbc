//! Each project's package cache, and what is remembered of its setup outside the sandbox.
//!
//! A project has one folder in `caches/`, and all its runs read `packages/` in it. They take no
//! lock of ours, as the package managers guard their own caches.
//!
//! Invariant: only a setup that no job could have influenced writes to `packages/`. All else writes to
//! a layer over it, which belongs to one workspace or one host folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use stowbox_files::{Folder, Root, remove_tree};
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_model::process_kind::GUEST_ARGUMENT;
use stowbox_model::request::RunRequest;
use stowbox_sandbox::{Bind, Launcher, Sandbox, USER_HOME};

use super::tool::Tool;
use crate::run::workspace::Workspace;
use crate::state::home::{Home, Lock, make_folder};
use crate::state::trace::OrWarn;
use crate::state::versioned_file::VersionedFile;

/// Where the layer is, until it is laid over the shared cache.
const LAYER_MOUNT_POINT: &str = "/var/cache/stowbox-layer";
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
    /// Holds the layer's `files`, and overlayfs's `work`.
    layer: PathBuf,
    mode: CacheMode,
}

/// How a run uses the shared `packages/`.
#[derive(Clone, Copy, PartialEq)]
enum CacheMode {
    /// Several runs can have one host folder at once, and overlayfs does not share a layer.
    /// A pod has no other run to share with.
    Private,
    /// There is nothing in it, so the layer alone is mounted.
    Empty,
    Reads,
    Fills,
}

impl Cache {
    /// Opens the cache of the request's project, if it has one, and keeps it from expiring during the run.
    pub(crate) fn open(
        home: &Home,
        request: &RunRequest,
        workspace: &Workspace,
    ) -> Result<Option<Self>> {
        let Some(folder) = Self::folder_of(home, request) else { return Ok(None) };
        let layer = match &request.sandbox.dir {
            Some(dir) => folder.join(format!("folder-{}", short_hash(&format!("{dir:?}")))),
            None => workspace.path().join("cache"),
        };
        let _lock = home.lock(Lock::Caches)?;
        let now = SystemTime::now();
        let claim = || {
            make_folder(&folder)?;
            File::create(folder.join(USED))?
                .set_modified(now.checked_add(request.sandbox.timeout).unwrap_or(now))
        };
        claim().cannot("make the package cache")?;

        let mut cache = Self { folder, layer, mode: CacheMode::Reads };
        if request.sandbox.dir.is_some() || !home.capabilities().is_durable {
            cache.mode = CacheMode::Private;
        } else if !fs::read_dir(cache.packages()).is_ok_and(|mut all| all.next().is_some()) {
            cache.mode = CacheMode::Empty;
            if cache.layer.join("work").exists() {
                // It holds only the differences from a cache that has expired.
                remove_tree(&cache.layer)?;
            }
        }
        Ok(Some(cache))
    }

    /// Returns the [folder](Self::folder) of the request's project, which need not exist.
    fn folder_of(home: &Home, request: &RunRequest) -> Option<PathBuf> {
        Some(caches(home).join(short_hash(&Self::key(request)?)))
    }

    pub(super) fn key(request: &RunRequest) -> Option<String> {
        (request.sandbox.project.as_ref().map(|name| format!("project {name}")))
            .or_else(|| request.git.repo.as_ref().map(|repo| format!("repository {repo}")))
            .or_else(|| request.sandbox.dir.as_ref().map(|dir| format!("folder {dir:?}")))
    }

    /// Returns the mounts. The shared cache is writable through them until [`Self::protect`].
    pub(crate) fn mounts(&mut self, setup_may_fill: bool) -> Result<Vec<Bind>> {
        const MAKE: &str = "make the package cache";
        if setup_may_fill && self.mode != CacheMode::Private {
            self.mode = CacheMode::Fills;
        }
        make_folder(&self.layer.join("files")).cannot(MAKE)?;
        let layer = self.layer.canonicalize().cannot(MAKE)?;
        if !self.is_layered() {
            return Ok(vec![Bind::new(layer.join("files"), MOUNT_POINT, true).canonical()]);
        }
        // A volatile overlay refuses a work folder that has been used.
        let work = layer.join("work");
        remove_tree(&work)?;
        make_folder(&work).and_then(|()| make_folder(&self.packages())).cannot(MAKE)?;
        Ok(vec![
            Bind::new(self.packages(), MOUNT_POINT, true),
            Bind::new(layer, LAYER_MOUNT_POINT, true),
        ])
    }

    /// Sends the sandbox's writes to the layer from now on. No command may be running.
    pub(crate) fn protect(&self, sandbox: &Sandbox) -> Result<()> {
        if self.is_layered() {
            let launcher = Launcher::spawn(GUEST_ARGUMENT)?;
            sandbox.copy_on_write(launcher, MOUNT_POINT.into(), LAYER_MOUNT_POINT.into())?;
        }
        Ok(())
    }

    /// Returns the folder for the sandbox's own environments in a host folder.
    pub(crate) fn environments(&self) -> PathBuf {
        self.layer.join("environments")
    }

    /// The project's folder, which no sandbox sees.
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns the file for the record `name` of a project's files. It is in `/data`, but a host
    /// folder's is with its cache, since the folder outlives any one workspace.
    pub(crate) fn record_file(
        home: &Home,
        request: &RunRequest,
        workspace: &Workspace,
        name: &str,
    ) -> Result<VersionedFile> {
        let Some((folder, dir)) =
            Self::folder_of(home, request).zip(request.sandbox.dir.as_deref())
        else {
            return VersionedFile::new(&workspace.folder(Root::Data), &format!("{name}.json"));
        };
        make_folder(&folder).cannot("make the package cache")?;
        VersionedFile::new(&folder, &format!("{name}-{}.json", short_hash(&format!("{dir:?}"))))
    }

    /// Says whether the step with this fingerprint has filled this very cache.
    pub(crate) fn was_filled_by(&self, fingerprint: &str) -> bool {
        let has_mark = |folder: &Path| {
            Folder::open(folder, Root::Data).is_ok_and(|it| it.read(mark(fingerprint)).is_ok())
        };
        has_mark(&self.layer) || (self.is_layered() && has_mark(&self.packages()))
    }

    pub(crate) fn mark_filled_by(&self, fingerprint: &str) {
        let folder =
            if self.mode == CacheMode::Fills { self.packages() } else { self.layer.clone() };
        // Without the mark, the step only runs again.
        Folder::open(&folder, Root::Data)
            .and_then(|folder| folder.put(mark(fingerprint), io::empty()))
            .or_warn("mark a setup step as done");
    }

    /// Returns the variables that point the tools at `cache`, or else at a folder in HOME.
    pub(super) fn variables(cache: Option<&Self>, tools: &[Tool]) -> BTreeMap<String, String> {
        let mut folders = if cache.is_some() { FOLDER_VARIABLES.to_vec() } else { Vec::new() };
        // Each of these would upset another tool: npm warns of settings that it does not know,
        // and Yarn 2 would move a cache that the project has committed.
        for tool in tools {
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
        let in_root = |(name, folder): (&str, &str)| (name.to_owned(), format!("{root}/{folder}"));
        let mut variables: BTreeMap<_, _> = folders.into_iter().map(in_root).collect();
        // No hard link crosses from the cache's mount to the project's.
        variables.insert("UV_LINK_MODE".into(), "copy".into());
        // Programs belong to the workspace, where they are on PATH.
        variables.insert("CARGO_INSTALL_ROOT".into(), format!("{USER_HOME}/.local"));
        variables
    }

    fn is_layered(&self) -> bool {
        matches!(self.mode, CacheMode::Reads | CacheMode::Fills)
    }

    fn packages(&self) -> PathBuf {
        self.folder.join("packages")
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

pub(super) fn short_hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].to_owned()
}
