//! A linked worktree's name and folder.

use std::path::{Component, Path, PathBuf};

/// A linked worktree, as the project's git directory lists it.
pub(super) struct Worktree {
    pub(super) name: String,
    /// The worktree's folder, by its path in the job's sandbox.
    pub(super) folder: PathBuf,
    /// The folders whose `.git` file points to this worktree.
    pub(super) found_at: Vec<PathBuf>,
}

impl Worktree {
    /// `link` is the path of its `.git` file, which may be relative to its entry in `git_dir`.
    pub(super) fn new(git_dir: &str, name: &str, link: &str) -> Self {
        let mut folder = PathBuf::new();
        for part in Path::new(git_dir).join("worktrees").join(name).join(link).components() {
            match part {
                Component::ParentDir => drop(folder.pop()),
                part => folder.push(part),
            }
        }
        folder.pop();
        Self { name: name.to_owned(), folder, found_at: Vec::new() }
    }

    /// Returns the worktree's current folder, which differs if it was moved without git.
    pub(super) fn current_folder(&self) -> &Path {
        self.found_at
            .first()
            .filter(|_| !self.found_at.contains(&self.folder))
            .unwrap_or(&self.folder)
    }
}
