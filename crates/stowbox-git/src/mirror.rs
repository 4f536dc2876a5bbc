//! One bare mirror for each remote, shared by all runs.
//!
//! Reads and fetches take a shared lock on the mirror's folder, and the sweeper takes an exclusive
//! one. A second lock serialises fetches. A run's repository borrows the mirror's objects for
//! longer than any process lives, so it leaves a symlink in `borrowers/`. No object is deleted
//! while such a link has a target.

use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_util::if_present;

use crate::error::At;
use crate::gitdir::{self, entries};
use crate::host::{HostCommand, transport_error};
use crate::names::Format;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::{BranchName, Error, HostGit, Oid, Remote, Result};

/// The subfolder for mirrors with this layout. A release with another layout uses its own, so none
/// deletes objects whose borrowers it cannot see.
const VERSION: &str = "v1";
/// The file that lists the refs after the last fetch. It is absent during a fetch, and so after a
/// killed one.
const FETCHED: &str = "fetched-refs";
/// The ref that holds the remote's `HEAD` when that is detached.
pub(crate) const DETACHED_HEAD: &str = "refs/stowbox/HEAD";
const MAX_PACKS: usize = 20;

/// The folder that holds the mirrors.
#[derive(Debug, Clone)]
pub struct Mirrors {
    root: PathBuf,
}

/// What [`Mirrors::sweep`] did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct MirrorSweep {
    /// Mirrors that were removed.
    pub removed: usize,
    /// Mirrors whose garbage was collected.
    pub repacked: usize,
}

impl Mirrors {
    /// Uses the absolute path `root`, which is made when it is first needed.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into().join(VERSION) }
    }

    /// Removes the mirrors that no run borrows from or has used for `keep`, and repacks those with
    /// many packs. It never waits for a mirror that is in use.
    ///
    /// A failure on one mirror does not stop the sweep of the others.
    pub fn sweep(&self, git: &HostGit, keep: Duration) -> Result<MirrorSweep> {
        let mut swept = MirrorSweep::default();
        let mut sweep = |dir: PathBuf| {
            let Some(lock) = if_present(File::open(&dir)).at(&dir)? else { return Ok(()) };
            match lock.try_lock() {
                Ok(()) if is_at(&lock, &dir) => Mirror { dir }.sweep(git, keep, &mut swept),
                Ok(()) | Err(TryLockError::WouldBlock) => Ok(()),
                Err(TryLockError::Error(error)) => Err(error).at(&dir),
            }
        };
        let mut outcome = Ok(());
        for dir in entries(&self.root)? {
            outcome = outcome.and(sweep(dir));
        }
        outcome.map(|()| swept)
    }

    pub(crate) fn of(&self, remote: &Remote) -> Mirror {
        Mirror { dir: self.root.join(digest(remote.as_str().as_bytes())).with_extension("git") }
    }
}

/// A remote's refs and default branch, from `git ls-remote`.
#[derive(Clone)]
pub(crate) struct RemoteListing {
    pub(crate) refs: Refs,
    pub(crate) default_branch: Option<BranchName>,
}

impl RemoteListing {
    /// Lists the remote, which also proves that the user may read it.
    pub(crate) fn of(git: &HostGit, remote: &Remote) -> Result<Self> {
        let call = git.transport(Path::new("/dev/null"), remote)?;
        let output =
            call.args(["ls-remote", "--symref", "--", remote.as_str()]).run_remote(remote)?;
        if output.code != 0 {
            return Err(transport_error(remote, &output));
        }
        let mut refs = Refs::parse(&output.stdout);
        refs.0.retain(|name, _| name.starts_with("refs/heads/") || name.starts_with("refs/tags/"));
        let text = String::from_utf8_lossy(&output.stdout);
        let head = text.lines().find_map(|line| line.strip_suffix("\tHEAD")).unwrap_or_default();
        refs.0.extend(Oid::parse(head).map(|oid| (DETACHED_HEAD.to_owned(), oid)));
        let default_branch = head.strip_prefix("ref: refs/heads/").and_then(|n| n.parse().ok());
        Ok(Self { refs, default_branch })
    }

    pub(crate) fn format(&self) -> Format {
        self.refs.0.values().next().map(Format::of).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Mirror {
    pub(crate) dir: PathBuf,
}

impl Mirror {
    /// The mirror of `remote` in the folder that holds the mirror `other`.
    pub(crate) fn beside(other: &Path, remote: &Remote) -> Self {
        Mirrors { root: other.parent().unwrap_or(other).into() }.of(remote)
    }

    /// Takes the shared lock, which keeps the sweeper out until the file is dropped.
    pub(crate) fn lock_shared(&self) -> Result<File> {
        loop {
            fs::create_dir_all(&self.dir).at(&self.dir)?;
            if let Some(lock) = if_present(File::open(&self.dir)).at(&self.dir)? {
                lock.lock_shared().at(&self.dir)?;
                if is_at(&lock, &self.dir) {
                    return Ok(lock);
                }
            }
        }
    }

    /// Protects every object from the sweeper while the folder `borrower` exists.
    pub(crate) fn add_borrower(&self, borrower: &Path) -> Result<()> {
        let _lock = self.lock_shared()?;
        let links = self.dir.join("borrowers");
        let link = links.join(digest(borrower.as_os_str().as_bytes()));
        fs::create_dir_all(&links).at(&links)?;
        if_present(fs::remove_file(&link)).and_then(|_| symlink(borrower, &link)).at(&link)
    }

    /// Fetches unless the mirror matches `listing`, and returns its refs, which may be newer.
    pub(crate) fn update(
        &self,
        git: &HostGit,
        remote: &Remote,
        listing: &RemoteListing,
    ) -> Result<Refs> {
        let _lock = self.lock_shared()?;
        let record = self.dir.join(FETCHED);
        let fetched = || Ok::<_, Error>(gitdir::read_if_present(&record)?.map(|t| Refs::parse(&t)));
        if let Some(refs) = fetched()?.filter(|refs| *refs == listing.refs) {
            return Ok(refs);
        }
        let _fetch_lock = self.lock_fetch()?;
        match fetched()? {
            Some(refs) if refs == listing.refs => return Ok(refs),
            Some(_) => fs::remove_file(&record).at(&record)?,
            None => {
                gitdir::create(&self.dir, listing.format(), "stowbox-unborn", "\tbare = true\n")?;
                remove_leftovers(&self.dir)?;
            }
        }
        let refs = self.fetch(git, remote, listing.refs.0.contains_key(DETACHED_HEAD))?;
        gitdir::replace(&record, refs.to_text())?;
        Ok(refs)
    }

    /// Fetches a commit that no branch or tag reaches, and returns whether that succeeded.
    pub(crate) fn fetch_commit(
        &self,
        git: &HostGit,
        remote: &Remote,
        commit: &Oid,
    ) -> Result<bool> {
        let (_lock, _fetch_lock) = (self.lock_shared()?, self.lock_fetch()?);
        Ok(self.fetch_command(git, remote)?.arg(commit.as_str()).run_remote(remote)?.code == 0)
    }

    fn lock_fetch(&self) -> Result<File> {
        let lock = File::create(self.dir.join("fetch-turn")).at(&self.dir)?;
        lock.lock().at(&self.dir).map(|()| lock)
    }

    fn fetch_command(&self, git: &HostGit, remote: &Remote) -> Result<HostCommand> {
        Ok(git
            .transport(&self.dir, remote)?
            // With every object in a pack, a checkout is a copy of a few files.
            .config("fetch.unpackLimit", "1")
            .args(["fetch", "--progress", "--prune", "--no-tags", "--update-shallow"])
            .args(["--no-recurse-submodules", "--no-write-fetch-head", "--", remote.as_str()]))
    }

    fn fetch(&self, git: &HostGit, remote: &Remote, detached: bool) -> Result<Refs> {
        let output = (self.fetch_command(git, remote)?)
            .args(["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])
            .args(detached.then(|| format!("+HEAD:{DETACHED_HEAD}")))
            .run_remote(remote)?;
        if output.code != 0 {
            return Err(transport_error(remote, &output));
        }
        let list =
            git.local(&self.dir).args(["for-each-ref", Refs::FORMAT, "refs/heads", "refs/tags"]);
        Ok(Refs::parse(&list.args(detached.then_some(DETACHED_HEAD)).run()?))
    }

    /// Returns the index of each complete pack. Git renames an index into place only after its
    /// pack.
    pub(crate) fn pack_indexes(&self) -> Result<Vec<PathBuf>> {
        let mut files = entries(&self.dir.join("objects/pack"))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension == "idx"));
        Ok(files)
    }

    fn sweep(&self, git: &HostGit, keep: Duration, swept: &mut MirrorSweep) -> Result<()> {
        if self.dir.extension().is_some_and(|extension| extension == "removed") {
            return gitdir::remove_tree(&self.dir);
        }
        let links = self.dir.join("borrowers");
        let (live, stale): (Vec<_>, Vec<_>) =
            entries(&links)?.into_iter().partition(|link| link.try_exists().unwrap_or(true));
        let used = fs::metadata(&links).and_then(|links| links.modified()).ok();
        if live.is_empty() && used.is_none_or(|used| used.elapsed().unwrap_or_default() >= keep) {
            // Rename first, so that a half-removed mirror is never taken for a complete one.
            let trash = self.dir.with_extension("removed");
            gitdir::remove_tree(&trash)?;
            fs::rename(&self.dir, &trash).at(&self.dir)?;
            swept.removed += 1;
            return gitdir::remove_tree(&trash);
        }
        stale.iter().try_for_each(|link| fs::remove_file(link).at(link))?;
        if let Some(used) = used {
            File::open(&links).and_then(|links| links.set_modified(used)).at(&links)?;
        }
        if self.pack_indexes()?.len() > MAX_PACKS {
            remove_leftovers(&self.dir)?;
            git.local(&self.dir)
                .args(["repack", "-a", "-d", "-n", "--no-write-bitmap-index"])
                .args((!live.is_empty()).then_some("--keep-unreachable"))
                .run()?;
            git.local(&self.dir).args(["pack-refs", "--all"]).run()?;
            swept.repacked += 1;
        }
        Ok(())
    }
}

/// Returns whether `path` still names the open `file`.
fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(a), Ok(b)) if a.ino() == b.ino())
}

/// Removes the locks and partial packs of a git that was killed.
fn remove_leftovers(dir: &Path) -> Result<()> {
    for path in entries(dir)? {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let partial = dir.ends_with("objects/pack")
            && (name.starts_with(b"tmp_")
                || name.starts_with(b".tmp-")
                || name.ends_with(b".keep"));
        if path.is_dir() && !path.is_symlink() {
            remove_leftovers(&path)?;
        } else if partial || name.ends_with(b".lock") {
            if_present(fs::remove_file(&path)).at(&path)?;
        }
    }
    Ok(())
}

fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].to_owned()
}
