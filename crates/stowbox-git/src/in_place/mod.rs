//! Lets an agent work in the user's own folder without reaching its `.git`.
//!
//! A private git directory is mounted over the real one, and borrows its objects read-only. At the
//! end, the agent's commits are checked and pushed to the real repository like to any remote.

mod filtered;
mod ignored;
mod owner;
mod survey;
mod tracked;

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::owner::Owner;
pub use self::survey::Survey;
use crate::checkout::WORKING_CONFIG;
use crate::error::At;
use crate::gitdir::{self, quoted};
use crate::ledger::{Lender, Progress, Setup};
use crate::names::Format;
use crate::process::Job;
use crate::refs::Refs;
use crate::text::{records, terminated};
use crate::{
    BranchName, Delivery, Enclosure, Error, HostGit, Identity, Layout, Oid, Policy, Remote, Rescue,
    Result, RunRepo, Source,
};

/// The settings that decide whether a file counts as changed. None names a program or a secret.
const COPIED_SETTINGS: &str =
    r"^core\.(autocrlf|eol|filemode|ignorecase|symlinks|sparsecheckout|sparsecheckoutcone)$";
/// Git itself follows no more.
const MAX_OBJECT_STORES: usize = 6;

/// A bind mount of a file or a folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// The path on the host.
    pub source: PathBuf,
    /// The path inside. One in the project exists already.
    pub target: PathBuf,
    /// Whether the sandbox may write there.
    pub writable: bool,
}

/// What a sandbox needs in place of the real `.git`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Cover {
    mounts: Vec<Mount>,
    /// The private git directory's path inside.
    git_dir: PathBuf,
}

impl Cover {
    /// Returns the private git directory's path inside, if the run is in place.
    pub(crate) fn git_dir(&self) -> Option<&Path> {
        Some(self.git_dir.as_path()).filter(|_| !self.mounts.is_empty())
    }
}

/// A run in a folder that has a `.git`.
#[derive(Clone)]
pub struct InPlace {
    repo: RunRepo,
}

impl InPlace {
    /// Prepares a private git directory under `dir`, on `branch` at the user's `HEAD` and index.
    ///
    /// Returns `None` for a folder with no `.git`. Nothing in the folder is changed.
    pub fn create(
        git: &HostGit,
        dir: &Path,
        folder: &Path,
        branch: BranchName,
        layout: &Layout,
    ) -> Result<Option<Self>> {
        let Some(real) = Real::find(git, folder)? else { return Ok(None) };
        let ask = |args: &[&str]| git.local(&real.git_dir).args(args).attempt(io::empty());
        let head = Oid::parse(ask(&["rev-parse", "--quiet", "--verify", "HEAD"])?.stdout);
        if ask(&["symbolic-ref", "--quiet", "HEAD"])?.stdout.trim_ascii()
            == branch.to_ref().as_bytes()
        {
            let reason = "it is checked out in the folder, whose HEAD must not move";
            return Err(Error::InvalidBranch { name: branch.to_string(), reason });
        }
        let list = ["for-each-ref", Refs::FORMAT, "refs/heads", "refs/tags", "refs/remotes"];
        let refs = Refs::parse(&ask(&list)?.success()?);
        branch.check_room_for_sides()?;
        crate::repo::check_no_clash(&refs, &branch)?;

        let private = dir.join("private");
        let mut private_refs = refs.clone();
        private_refs.0.remove(&branch.to_ref());
        private_refs.0.extend(head.clone().map(|head| (branch.to_ref(), head)));
        real.copy_to(git, &private, &branch, &private_refs)?;

        let remote = Remote::local(&real.common_dir)?;
        let setup = Setup {
            source: Source {
                remote,
                base_branch: None,
                base_commit: head,
                branch,
                continued_from: None,
            },
            cover: real.cover(dir, &private, layout)?,
            lender: Lender::Folder(real.common_dir.clone()),
            format: real.format,
            default_branch: None,
            identity: Identity::default(),
            depth: None,
            place: None,
        };
        let progress =
            Progress { inherited: refs.0.values().cloned().collect(), ..Progress::default() };
        let repo = RunRepo::assemble(git, dir, setup, progress)?;
        repo.set_refs(&refs)?;
        // The filters that only the user's own attributes name hold for the agent's commits too.
        gitdir::copy_if_present(&private, dir, "info/attributes")?;
        real.remember_filtered_files(&repo, &private)?;
        repo.save(&repo.progress())?;
        Ok(Some(Self { repo }))
    }

    /// Opens what an earlier process made in `dir`, or returns `None` if it did not get that far.
    pub fn open(git: &HostGit, dir: &Path) -> Result<Option<Self>> {
        Ok(RunRepo::open(git, dir)?.map(|repo| Self { repo }))
    }

    /// Returns the run's own repository, whose remote is the folder's.
    pub fn repo(&self) -> &RunRepo {
        &self.repo
    }

    /// Returns the mounts to make, in order, after the project's: in the sandbox, and again in the
    /// enclosure for [`Self::collect`].
    pub fn mounts(&self) -> &[Mount] {
        &self.repo.setup.cover.mounts
    }

    /// Brings the agent's commits, if any, into the real repository as the run's branch.
    ///
    /// Uncommitted files stay as they are, as do the user's `HEAD`, index and configuration. It can
    /// be repeated.
    pub fn collect(
        &self,
        enclosure: &dyn Enclosure,
        policy: &Policy,
    ) -> Result<(Rescue, Delivery)> {
        // No CI runs on a branch in the user's own repository.
        let policy = Policy { allow_ci_changes: true, ..policy.clone() };
        let gathered = self.repo.gather_commits(enclosure, &policy)?;
        let delivery = self.repo.push(&gathered);
        if gathered.has_commits() {
            self.repo.hand_over()?;
        }
        Ok((gathered, delivery?))
    }
}

/// The user's repository.
struct Real {
    folder: PathBuf,
    /// `.git` is a file that names the git directory, as in a linked worktree.
    is_linked: bool,
    git_dir: PathBuf,
    common_dir: PathBuf,
    format: Format,
}

impl Real {
    fn find(git: &HostGit, folder: &Path) -> Result<Option<Self>> {
        let folder = folder.canonicalize().at(folder)?;
        let path = folder.join(".git");
        let Some(entry) = gitdir::if_present(path.symlink_metadata()).at(&path)? else {
            return Ok(None);
        };
        if !entry.is_dir() && !entry.is_file() {
            return Err(Error::Unprotectable { path, reason: "it is a link or a special file" });
        }
        let ask = [
            "rev-parse",
            "--show-object-format",
            "--path-format=absolute",
            "--git-dir",
            "--git-common-dir",
        ];
        let answer = git.local(&path).args(ask).attempt(io::empty())?.stdout;
        let answer = String::from_utf8_lossy(&answer);
        let [format, git_dir, common_dir] = answer.lines().collect::<Vec<_>>()[..] else {
            return Err(Error::Unprotectable { path, reason: "git cannot read it" });
        };
        Ok(Some(Self {
            folder,
            is_linked: entry.is_file(),
            git_dir: git_dir.into(),
            common_dir: common_dir.into(),
            format: if format == "sha256" { Format::Sha256 } else { Format::Sha1 },
        }))
    }

    fn copy_to(
        &self,
        git: &HostGit,
        private: &Path,
        branch: &BranchName,
        refs: &Refs,
    ) -> Result<()> {
        let ask = git.configured(&self.git_dir).args(["config", "--get-regexp", COPIED_SETTINGS]);
        let settings = ask.attempt(io::empty())?.stdout;
        let mut config = WORKING_CONFIG.to_owned();
        for line in String::from_utf8_lossy(&settings).lines() {
            let (key, value) = line.split_once(' ').unwrap_or((line, "true"));
            config += &format!("\t{} = {}\n", key.trim_start_matches("core."), quoted(value));
        }
        gitdir::remove_tree(private)?;
        gitdir::create(private, self.format, branch.as_str(), &config)?;
        gitdir::replace(&private.join("packed-refs"), refs.to_text())?;
        for name in ["shallow", "info/exclude", "info/attributes"] {
            gitdir::copy_if_present(&self.common_dir, private, name)?;
        }
        gitdir::copy_if_present(&self.git_dir, private, "info/sparse-checkout")?;
        for file in self.index_files()? {
            copy_with_time(&file, &private.join(file.file_name().unwrap_or_default())).at(&file)?;
        }
        self.hide_submodules(git, private)
    }

    fn index_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = gitdir::entries(&self.git_dir)?;
        files.retain(|file| {
            let name = file.file_name().unwrap_or_default();
            name == "index" || name.as_bytes().starts_with(b"sharedindex.")
        });
        Ok(files)
    }

    /// A submodule's git directory is hidden with the rest, and `git status` would die of that.
    fn hide_submodules(&self, git: &HostGit, private: &Path) -> Result<()> {
        if !self.git_dir.join("modules").exists() {
            return Ok(());
        }
        let call = |args: &[&str]| {
            let call =
                git.local(private).env("GIT_OBJECT_DIRECTORY", self.common_dir.join("objects"));
            call.env("GIT_WORK_TREE", &self.folder).args(args)
        };
        let index = call(&["ls-files", "--stage", "-z"]).run()?;
        let gitlinks = records(&index).filter(|line| line.starts_with(b"160000"));
        let paths = gitlinks.filter_map(|line| Some(&line[memchr::memchr(b'\t', line)? + 1..]));
        call(&["update-index", "--assume-unchanged", "-z", "--stdin"])
            .feed(terminated(paths))
            .map(drop)
    }

    fn cover(&self, dir: &Path, private: &Path, layout: &Layout) -> Result<Cover> {
        let dot_git = layout.project.join(".git");
        let git_dir =
            if self.is_linked { layout.borrowed.join("private") } else { dot_git.clone() };
        let mut mounts =
            vec![Mount { source: private.to_owned(), target: git_dir.clone(), writable: true }];
        let mut mount = |source: &Path, target| {
            mounts.push(Mount { source: source.to_owned(), target, writable: false })
        };
        let (empty_file, empty_folder) = (dir.join("empty-file"), dir.join("empty-folder"));
        gitdir::replace(&empty_file, "")?;
        fs::create_dir_all(&empty_folder).at(&empty_folder)?;

        if self.is_linked {
            let pointer = dir.join("pointer");
            gitdir::replace(&pointer, format!("gitdir: {}\n", git_dir.display()))?;
            mount(&pointer, dot_git);
            if let Ok(within) = self.common_dir.strip_prefix(&self.folder) {
                mount(&empty_folder, layout.project.join(within));
            }
        }

        let mut stores = vec![self.common_dir.join("objects")];
        let mut targets = Vec::new();
        while let Some(store) =
            stores.get(targets.len()).filter(|_| targets.len() < MAX_OBJECT_STORES).cloned()
        {
            let target = layout.borrowed.join(format!("objects-{}", targets.len()));
            mount(&store, target.clone());
            // What the store itself borrows is listed by paths that mean nothing inside.
            if let Some(list) = gitdir::read_if_present(&store.join("info/alternates"))? {
                mount(&empty_file, target.join("info/alternates"));
                let list = String::from_utf8_lossy(&list);
                let others =
                    list.lines().filter(|line| !line.is_empty()).map(|line| store.join(line));
                stores.extend(others.filter_map(|other| other.canonicalize().ok()));
            }
            targets.push(target);
        }
        // Git LFS looks for content beside the objects that a repository borrows.
        let content = self.common_dir.join("lfs/objects");
        if content.is_dir() {
            mount(&content, layout.borrowed.join("lfs/objects"));
        }
        gitdir::borrow(private, &targets)?;
        Ok(Cover { mounts, git_dir })
    }
}

/// An index's time tells git which of its entries it can trust.
fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    let modified = from.metadata()?.modified()?;
    fs::copy(from, to)?;
    fs::File::open(to)?.set_modified(modified)
}
