//! Finds the user's repository, and builds the private git directory that is mounted over it.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stowbox_util::if_present;

use crate::checkout::WORKING_CONFIG;
use crate::error::At;
use crate::gitdir::{self, quoted};
use crate::host::HostCommand;
use crate::names::Format;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::state_file::PrivateGitDir;
use crate::text::{records, terminated};
use crate::{BranchName, Error, HostGit, Layout, Mount, Result};

/// The settings that decide whether a file counts as changed. None names a program or a secret.
const COPIED_SETTINGS: &str =
    r"^core\.(autocrlf|eol|filemode|ignorecase|symlinks|sparsecheckout|sparsecheckoutcone)$";
/// Git's own limit on the depth of alternates.
const MAX_OBJECT_STORES: usize = 6;

/// The user's repository.
pub(super) struct UserRepo {
    pub(super) folder: PathBuf,
    /// `.git` is a file that names the git directory, as in a linked worktree.
    is_linked: bool,
    pub(super) git_dir: PathBuf,
    pub(super) common_dir: PathBuf,
    pub(super) format: Format,
}

impl UserRepo {
    pub(super) fn find(git: &HostGit, folder: &Path) -> Result<Option<Self>> {
        let folder = folder.canonicalize().at(folder)?;
        let path = folder.join(".git");
        let Some(entry) = if_present(path.symlink_metadata()).at(&path)? else {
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
        let answer = git.local(&path).args(ask).output(io::empty())?.stdout;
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

    pub(super) fn copy_to(
        &self,
        git: &HostGit,
        private: &Path,
        branch: &BranchName,
        refs: &Refs,
    ) -> Result<()> {
        let ask = git.configured(&self.git_dir).args(["config", "--get-regexp", COPIED_SETTINGS]);
        let settings = ask.output(io::empty())?.stdout;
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

    /// Returns a git for the folder and the private git directory, which no job may have had yet.
    pub(super) fn private_git(&self, git: &HostGit, private: &Path) -> HostCommand {
        let call = git.local(private).env("GIT_OBJECT_DIRECTORY", self.common_dir.join("objects"));
        call.env("GIT_WORK_TREE", &self.folder)
    }

    pub(super) fn index_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = gitdir::entries(&self.git_dir)?;
        files.retain(|file| {
            let name = file.file_name().unwrap_or_default();
            name == "index" || name.as_bytes().starts_with(b"sharedindex.")
        });
        Ok(files)
    }

    /// Marks submodules as unchanged. Their git directories are hidden too, which would make `git
    /// status` fail.
    pub(super) fn hide_submodules(&self, git: &HostGit, private: &Path) -> Result<()> {
        if !self.git_dir.join("modules").exists() {
            return Ok(());
        }
        let call = |args: &[&str]| self.private_git(git, private).args(args);
        let index = call(&["ls-files", "--stage", "-z"]).run()?;
        let gitlinks = records(&index).filter(|line| line.starts_with(b"160000"));
        let paths = gitlinks.filter_map(|line| Some(&line[memchr::memchr(b'\t', line)? + 1..]));
        call(&["update-index", "--assume-unchanged", "-z", "--stdin"])
            .run_with(terminated(paths))
            .map(drop)
    }

    pub(super) fn private_git_dir(
        &self,
        dir: &Path,
        private: &Path,
        layout: &Layout,
    ) -> Result<PrivateGitDir> {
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
            // The store's own alternates are host paths, which do not exist in the sandbox.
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
        Ok(PrivateGitDir { mounts, git_dir })
    }
}

/// Copies a file with its mtime, from which git decides which index entries to trust.
fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    let modified = from.metadata()?.modified()?;
    fs::copy(from, to)?;
    fs::File::open(to)?.set_modified(modified)
}
