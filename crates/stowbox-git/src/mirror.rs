//! One bare mirror a remote, shared by all runs.
//!
//! Whoever reads or fetches holds the mirror's folder locked shared; the sweeper needs it
//! exclusively. Fetches take turns on a second lock. A run's repository borrows the mirror's
//! objects for longer than any process lives, so it leaves a link in `borrowers/`, and no object
//! is deleted while such a link leads anywhere.

use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::gitdir::{self, entries, if_present};
use crate::host::{Call, transport_error};
use crate::names::Format;
use crate::process::Job;
use crate::refs::Refs;
use crate::{BranchName, Error, HostGit, Oid, Remote, Result};

/// The folder of the mirrors that have this layout. A release with another keeps its own apart, so
/// none deletes objects whose borrowers it cannot see.
const VERSION: &str = "v1";
/// The refs after the last fetch. It is absent while one runs, and so after one that was killed.
const FETCHED: &str = "fetched-refs";
/// Stands for the remote's `HEAD` where that is on no branch.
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

    /// Removes the mirrors that no run borrows from or has used for `keep`, and repacks those that
    /// have grown untidy. It never waits for a mirror that is in use.
    ///
    /// One that fails does not keep the others from being swept.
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

/// What a remote holds.
pub(crate) struct Listing {
    pub(crate) refs: Refs,
    pub(crate) default_branch: Option<BranchName>,
}

impl Listing {
    /// Asks the remote, which proves that the user may read it.
    pub(crate) fn of(git: &HostGit, remote: &Remote) -> Result<Self> {
        let call = git.transport(Path::new("/dev/null"), remote)?;
        let output =
            call.args(["ls-remote", "--symref", "--", remote.as_str()]).exchange(remote)?;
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

    /// Keeps the sweeper away until the result is dropped.
    pub(crate) fn hold(&self) -> Result<File> {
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

    /// Keeps every object for as long as the folder `borrower` exists.
    pub(crate) fn lend_to(&self, borrower: &Path) -> Result<()> {
        let _held = self.hold()?;
        let links = self.dir.join("borrowers");
        let link = links.join(digest(borrower.as_os_str().as_bytes()));
        fs::create_dir_all(&links).at(&links)?;
        if_present(fs::remove_file(&link)).and_then(|_| symlink(borrower, &link)).at(&link)
    }

    /// Brings the mirror up to `listing`, or past it, and returns the refs that it then holds.
    pub(crate) fn catch_up(
        &self,
        git: &HostGit,
        remote: &Remote,
        listing: &Listing,
    ) -> Result<Refs> {
        let _held = self.hold()?;
        let record = self.dir.join(FETCHED);
        let fetched = || Ok::<_, Error>(gitdir::read_if_present(&record)?.map(|t| Refs::parse(&t)));
        if let Some(refs) = fetched()?.filter(|refs| *refs == listing.refs) {
            return Ok(refs);
        }
        let _turn = self.take_turn()?;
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

    /// Asks for a commit that no branch or tag holds, and tells whether the remote gave it.
    pub(crate) fn fetch_commit(
        &self,
        git: &HostGit,
        remote: &Remote,
        commit: &Oid,
    ) -> Result<bool> {
        let (_held, _turn) = (self.hold()?, self.take_turn()?);
        Ok(self.fetcher(git, remote)?.arg(commit.as_str()).exchange(remote)?.code == 0)
    }

    fn take_turn(&self) -> Result<File> {
        let turn = File::create(self.dir.join("fetch-turn")).at(&self.dir)?;
        turn.lock().at(&self.dir).map(|()| turn)
    }

    fn fetcher(&self, git: &HostGit, remote: &Remote) -> Result<Call> {
        Ok(git
            .transport(&self.dir, remote)?
            // With every object in a pack, a checkout is a copy of a few files.
            .config("fetch.unpackLimit", "1")
            .args(["fetch", "--progress", "--prune", "--no-tags", "--update-shallow"])
            .args(["--no-recurse-submodules", "--no-write-fetch-head", "--", remote.as_str()]))
    }

    fn fetch(&self, git: &HostGit, remote: &Remote, detached: bool) -> Result<Refs> {
        let output = (self.fetcher(git, remote)?)
            .args(["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])
            .args(detached.then(|| format!("+HEAD:{DETACHED_HEAD}")))
            .exchange(remote)?;
        if output.code != 0 {
            return Err(transport_error(remote, &output));
        }
        let list =
            git.local(&self.dir).args(["for-each-ref", Refs::FORMAT, "refs/heads", "refs/tags"]);
        Ok(Refs::parse(&list.args(detached.then_some(DETACHED_HEAD)).run()?))
    }

    /// The index of each complete pack. Git names an index only once its pack is in place.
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
            // A half-removed mirror must never be taken for a whole one.
            let doomed = self.dir.with_extension("removed");
            gitdir::remove_tree(&doomed)?;
            fs::rename(&self.dir, &doomed).at(&self.dir)?;
            swept.removed += 1;
            return gitdir::remove_tree(&doomed);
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

/// Tells whether `path` still names the open `file`.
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
