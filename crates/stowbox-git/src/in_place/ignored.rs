//! Asks git what it ignores in a host folder.
//!
//! A sandbox may have written a nested repository's settings, and those can name programs. So git
//! runs in a scratch git directory, which links only to the index, the objects and the ignore
//! rules.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::user_repo::UserRepo;
use crate::error::At;
use crate::names::Format;
use crate::process::Runnable;
use crate::text::records;
use crate::{HostGit, Result, gitdir};

/// Paths relative to a working tree.
#[derive(Default)]
struct Status {
    ignored: BTreeSet<PathBuf>,
    tracked: BTreeSet<PathBuf>,
}

impl HostGit {
    /// Lists the files and folders in `folder` that its repository, a nested one or one around it
    /// ignores. With no repository, its `.gitignore` files count all the same.
    ///
    /// Each path in `earlier` stays listed until git tracks it, so emptying a `.gitignore` exposes
    /// nothing. A copy of a listed file is listed too; `original_of` recognises one by its name.
    /// `scratch` is an empty folder.
    pub fn ignored_paths(
        &self,
        folder: &Path,
        earlier: &BTreeSet<PathBuf>,
        original_of: impl Fn(&Path) -> Option<PathBuf>,
        scratch: &Path,
    ) -> Result<BTreeSet<PathBuf>> {
        let folder = folder.canonicalize().at(folder)?;
        let top = folder.ancestors().find(|dir| dir.join(".git").exists()).unwrap_or(&folder);
        let mut all = list(self, top, &folder, scratch)?;
        if all.ignored.contains(Path::new("")) {
            // An outer repository, such as one of dotfiles, ignores the whole folder, so disregard
            // it.
            all = list(self, &folder, &folder, scratch)?;
        }
        let (mut pending, mut copies) = (vec![PathBuf::new()], Vec::new());
        while let Some(parent) = pending.pop() {
            for entry in fs::read_dir(folder.join(&parent)).into_iter().flatten().flatten() {
                let path = parent.join(entry.file_name());
                copies.extend(original_of(&path).map(|original| (original, path.clone())));
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                if !is_folder || path.ends_with(".git") || all.ignored.contains(&path) {
                    continue;
                }
                if entry.path().join(".git").exists() {
                    let nested = list(self, &entry.path(), &entry.path(), scratch)?;
                    all.ignored.extend(nested.ignored.iter().map(|inner| path.join(inner)));
                    all.tracked.extend(nested.tracked.iter().map(|inner| path.join(inner)));
                }
                pending.push(path);
            }
        }
        let is_tracked = |path: &PathBuf| {
            all.tracked.range(path.clone()..).next().is_some_and(|next| next.starts_with(path))
        };
        all.ignored.extend(earlier.iter().filter(|path| !is_tracked(path)).cloned());
        copies.retain(|(original, copy)| all.ignored.contains(original) && !is_tracked(copy));
        all.ignored.extend(copies.into_iter().map(|(_, copy)| copy));
        Ok(all.ignored)
    }
}

/// Lists `folder`, which is the working tree `top` or lies in it.
fn list(git: &HostGit, top: &Path, folder: &Path, scratch: &Path) -> Result<Status> {
    // Without a repository's index more counts as ignored, which is the safe side.
    let user_repo = UserRepo::find(git, top).ok().flatten();
    let status = match status(git, user_repo.as_ref(), top, folder, scratch) {
        Err(_) if user_repo.is_some() => status(git, None, top, folder, scratch),
        other => other,
    }?;
    let (mut listing, below) = (Status::default(), folder.strip_prefix(top).unwrap_or(folder));
    for (code, path) in records(&status).filter_map(|record| record.split_at_checked(3)) {
        let path: PathBuf = Path::new(OsStr::from_bytes(path)).components().collect();
        let path =
            path.strip_prefix(below).ok().or(below.starts_with(&path).then_some("".as_ref()));
        match code {
            b"!! " => listing.ignored.extend(path.map(PathBuf::from)),
            b"?? " => {}
            _ => listing.tracked.extend(path.map(PathBuf::from)),
        }
    }
    Ok(listing)
}

/// Runs `git status` with an unborn `HEAD`, so that it lists the whole index.
fn status(
    git: &HostGit,
    user_repo: Option<&UserRepo>,
    top: &Path,
    folder: &Path,
    scratch: &Path,
) -> Result<Vec<u8>> {
    let scratch_git = scratch.join("git");
    let ask = ["config", "--type=path", "core.excludesFile"];
    gitdir::remove_tree(&scratch_git)?;
    gitdir::create(
        &scratch_git,
        user_repo.map_or(Format::Sha1, |user_repo| user_repo.format),
        "none",
        "",
    )?;
    let settings = user_repo.map_or(&scratch_git, |user_repo| &user_repo.git_dir);
    let excludes = git.configured(settings).args(ask).output(io::empty())?.stdout;
    if let Some(file) = String::from_utf8_lossy(&excludes).lines().next() {
        let setting =
            format!("\texcludesFile = {}\n", gitdir::quoted(&top.join(file).to_string_lossy()));
        gitdir::create(
            &scratch_git,
            user_repo.map_or(Format::Sha1, |user_repo| user_repo.format),
            "none",
            &setting,
        )?;
    }
    if let Some(user_repo) = user_repo {
        gitdir::borrow(&scratch_git, &[user_repo.common_dir.join("objects")])?;
        let mut borrowed =
            vec![(user_repo.common_dir.join("info/exclude"), scratch_git.join("info/exclude"))];
        let indexes = user_repo.index_files()?.into_iter();
        borrowed
            .extend(indexes.map(|file| {
                (file.clone(), scratch_git.join(file.file_name().unwrap_or_default()))
            }));
        for (file, link) in borrowed.iter().filter(|(file, _)| file.is_file()) {
            std::os::unix::fs::symlink(file, link).at(link)?;
        }
    }
    let options = ["--porcelain", "-z", "-uall", "--ignored=matching", "--ignore-submodules=all"];
    let call = git.local(&scratch_git).env("GIT_WORK_TREE", top).env("GIT_LITERAL_PATHSPECS", "1");
    call.args(["status", "--no-renames"])
        .args(options)
        .args([OsStr::new("--"), folder.as_os_str()])
        .run()
}
