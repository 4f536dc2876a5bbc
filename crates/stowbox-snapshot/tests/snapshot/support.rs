//! A machine with a store and working folders, and an independent reader of folders.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Gid, Uid};
use stowbox_snapshot::{
    Bucket, CheckpointOptions, CheckpointOutcome, Error, Folder, Prune, Retention, Root, Store,
    Watcher,
};
use tempfile::TempDir;

pub(crate) struct Machine {
    pub(crate) store: Store,
    pub(crate) scratch: TempDir,
}

impl Machine {
    pub(crate) fn new() -> Self {
        Self::with(None)
    }

    pub(crate) fn with(bucket: Option<Bucket>) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        Self { store: Store::open(scratch.path().join("store"), bucket), scratch }
    }

    /// Returns the folder that holds a workspace's roots.
    pub(crate) fn top(&self, workspace: &str) -> PathBuf {
        self.scratch.path().join("folders").join(workspace)
    }

    /// Returns a path in a workspace's project.
    pub(crate) fn path(&self, workspace: &str, path: impl AsRef<Path>) -> PathBuf {
        self.folders(workspace)[0].path.join(path)
    }

    pub(crate) fn folders(&self, workspace: &str) -> [Folder; 3] {
        [Root::Project, Root::Home, Root::Data].map(|root| {
            let path = self.top(workspace).join(root.name());
            fs::create_dir_all(&path).unwrap();
            Folder::new(root, path)
        })
    }

    pub(crate) fn write(&self, workspace: &str, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(workspace, path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub(crate) fn read(&self, workspace: &str, path: &str) -> String {
        fs::read_to_string(self.path(workspace, path)).unwrap()
    }

    pub(crate) fn take(&self, workspace: &str, watcher: Option<&mut Watcher>) -> CheckpointOutcome {
        let take = CheckpointOptions { watcher, ..CheckpointOptions::from("test") };
        self.store.checkpoint(workspace, &self.folders(workspace), take).unwrap()
    }

    /// Takes a checkpoint, and returns its id.
    pub(crate) fn save(&self, workspace: &str) -> String {
        self.take(workspace, None).checkpoint.id
    }

    /// Writes one file and takes a checkpoint.
    pub(crate) fn save_file(&self, workspace: &str, path: &str, bytes: impl AsRef<[u8]>) -> String {
        self.write(workspace, path, bytes);
        self.save(workspace)
    }

    pub(crate) fn restore(&self, workspace: &str) -> Result<(), Error> {
        self.store.restore(workspace, &self.folders(workspace)).map(drop)
    }

    pub(crate) fn rewind(&self, workspace: &str, id: &str) {
        self.store.rewind(workspace, id, &self.folders(workspace), "rewind".into()).unwrap();
    }

    /// Reads a project file from the newest checkpoint.
    pub(crate) fn saved(&self, workspace: &str, path: impl AsRef<Path>) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.store.snapshot(workspace, None)?.read(&Root::Project.join(path), &mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn ids(&self, workspace: &str) -> Vec<String> {
        self.store.history(workspace).unwrap().into_iter().map(|found| found.id).collect()
    }

    pub(crate) fn state(&self, workspace: &str) -> State {
        state_of(&self.top(workspace))
    }

    /// Returns what a restore of the newest checkpoint gives.
    pub(crate) fn saved_state(&self, workspace: &str) -> State {
        self.store.fork(workspace, None, "probe").unwrap();
        self.restore("probe").unwrap();
        let state = self.state("probe");
        self.store.remove("probe").unwrap();
        fs::remove_dir_all(self.top("probe")).unwrap();
        state
    }

    /// Largest first.
    pub(crate) fn packs(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.scratch.path().join("store/packs")).into_iter().flatten();
        let mut packs: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        packs.sort_by_key(|pack| std::cmp::Reverse(pack.metadata().unwrap().len()));
        packs
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        self.packs().iter().map(|pack| pack.metadata().unwrap().len()).sum()
    }
}

/// Keeps the newest checkpoint alone, and gives packs in a bucket no grace.
pub(crate) fn all_but_the_newest() -> Prune<'static> {
    Prune { workspace: None, retention: Some(Retention::last(1)), grace: Duration::ZERO }
}

pub(crate) type State = BTreeMap<PathBuf, Item>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    /// With the bits that give the kind.
    pub(crate) mode: u32,
    pub(crate) modified: (i64, i64),
    pub(crate) content: blake3::Hash,
}

/// Describes the files, folders and links beneath the roots in `top`.
pub(crate) fn state_of(top: &Path) -> State {
    let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut pending: Vec<_> = list(top).flat_map(|root| list(&root)).collect();
    let mut state = State::new();
    while let Some(path) = pending.pop() {
        let meta = path.symlink_metadata().unwrap();
        let content = if meta.is_dir() {
            pending.extend(list(&path));
            Vec::new()
        } else if meta.is_symlink() {
            path.read_link().unwrap().into_os_string().into_encoded_bytes()
        } else if meta.is_file() {
            fs::read(&path).unwrap()
        } else {
            continue;
        };
        let (modified, content) = ((meta.mtime(), meta.mtime_nsec()), blake3::hash(&content));
        let item = Item { mode: meta.mode(), modified, content };
        state.insert(path.strip_prefix(top).unwrap().into(), item);
    }
    state
}

/// Returns bytes that do not compress.
pub(crate) fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

pub(crate) fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// Changes a file's bytes in place and puts its modification time back.
pub(crate) fn edit_unseen(path: &Path, bytes: &[u8]) {
    let modified = path.metadata().unwrap().modified().unwrap();
    fs::write(path, bytes).unwrap();
    File::open(path).unwrap().set_modified(modified).unwrap();
}

pub(crate) fn flip_byte(path: &Path, position: impl Fn(usize) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let position = position(bytes.len());
    bytes[position] ^= 1;
    fs::write(path, bytes).unwrap();
}

pub(crate) fn make_fifo(path: &Path) {
    rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU).unwrap();
}

/// Waits until what has been written is older than the file system's clock tick.
pub(crate) fn let_the_clock_tick() {
    std::thread::sleep(Duration::from_millis(25));
}

/// Runs a test without root's power over modes. Threads that it starts lack it too.
pub(crate) fn as_ordinary_user(test: impl FnOnce() + Send) {
    const NOBODY: u32 = 65534;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            if rustix::process::geteuid().is_root() {
                rustix::thread::set_thread_gid(Gid::from_raw(NOBODY)).unwrap();
                rustix::thread::set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
            }
            test();
        });
    });
}
