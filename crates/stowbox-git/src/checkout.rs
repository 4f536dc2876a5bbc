//! Clones into an empty project folder with the host's git, before any agent has run.
//!
//! The project is built in a temporary folder and renamed into place. A kill therefore leaves it
//! empty or complete, and a partial checkout is never read as the agent's deletions.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

use stowbox_util::if_present;

use crate::error::At;
use crate::gitdir::{self, quoted};
use crate::names::Format;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::state_file::{Alternate, PendingState};
use crate::submodule::Submodule;
use crate::{Error, Oid, Result, RunRepo};

pub(crate) const WORKING_CONFIG: &str = "\tbare = false\n\tlogallrefupdates = true\n";

/// What [`RunRepo::check_out`] found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Checkout {
    /// The project is on the run's branch.
    Done,
    /// The project holds files, and was left alone. Call [`RunRepo::resume`].
    Occupied,
}

/// Gives `project` an empty repository unless it has a `.git`. Starts no process.
///
/// No sandbox may be running on the project.
pub fn init_project(project: &Path) -> Result<()> {
    let git_dir = project.join(".git");
    if if_present(git_dir.symlink_metadata()).at(&git_dir)?.is_some() {
        return Ok(());
    }
    let temp = temp_beside(project)?;
    gitdir::create(&temp, Format::Sha1, "main", WORKING_CONFIG)?;
    fs::rename(&temp, &git_dir).at(&git_dir)
}

fn temp_beside(project: &Path) -> Result<PathBuf> {
    let temp = project.with_added_extension("checkout");
    gitdir::remove_tree(&temp)?;
    Ok(temp)
}

/// Returns the relative path from the folder `from` to `to`, which is valid wherever the project is
/// mounted.
fn relative(from: &Path, to: &Path) -> String {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    PathBuf::from_iter(up.chain(to.iter().skip(shared))).to_string_lossy().into_owned()
}

impl RunRepo {
    /// Clones into `project` if that is empty or missing, sharing no inode with the mirror.
    ///
    /// The folder is replaced by another, so call this before opening or mounting it.
    pub fn check_out(&self, project: &Path) -> Result<Checkout> {
        if !gitdir::entries(project)?.is_empty() {
            return Ok(Checkout::Occupied);
        }
        // Sync the state file first: a sync after the copy would wait for the copy to reach the
        // disk.
        let state = PendingState::write(&self.dir, &self.spec, &self.progress())?;
        let temp = temp_beside(project)?;
        let built = self.build(&temp).and_then(|warnings| {
            self.progress().warnings = warnings;
            if let Ok(folder) = project.metadata() {
                fs::set_permissions(&temp, folder.permissions()).at(&temp)?;
            }
            fs::rename(&temp, project).at(project)
        });
        if built.is_err() {
            gitdir::remove_tree(&temp)?;
        }
        built?;
        state.publish()?;
        Ok(Checkout::Done)
    }

    /// Makes the whole project, and returns warnings.
    fn build(&self, project: &Path) -> Result<Vec<String>> {
        let git_dir = project.join(".git");
        self.clone_into(project, &git_dir, "")?;
        let has_submodules = project.join(".gitmodules").symlink_metadata().is_ok();
        let mut warnings = if has_submodules { self.fetch_submodules()? } else { Vec::new() };
        warnings.extend(self.complete(project, &git_dir)?);
        Ok(warnings)
    }

    /// Adds LFS content and submodules to a clone, and returns warnings.
    fn complete(&self, project: &Path, git_dir: &Path) -> Result<Vec<String>> {
        let mut warnings = Vec::from_iter(self.checkout_lfs_files(project, git_dir)?);
        for submodule in self.submodules()? {
            let Submodule { entry, repo } = &submodule;
            let (folder, own) =
                (project.join(&entry.path), git_dir.join("modules").join(&entry.name));
            // A crafted tree, or a case-insensitive file system, can put a symlink in the path.
            let is_plain = |folder: &Path| folder.symlink_metadata().is_ok_and(|f| f.is_dir());
            if !folder.ancestors().take_while(|above| *above != project).all(is_plain) {
                warnings.push(format!("the submodule {} has a symlink in its path", entry.path));
                continue;
            }
            let worktree = format!("\tworktree = {}\n", quoted(&relative(&own, &folder)));
            match repo.clone_into(&folder, &own, &worktree) {
                Err(Error::Failed { detail, .. }) => {
                    [&own, &folder].into_iter().try_for_each(|dir| gitdir::remove_tree(dir))?;
                    fs::create_dir(&folder).at(&folder)?;
                    warnings
                        .push(format!("the submodule {} is not checked out: {detail}", entry.path));
                    continue;
                }
                other => other?,
            }
            let link = folder.join(".git");
            fs::write(&link, format!("gitdir: {}\n", relative(&folder, &own))).at(&link)?;
            let config = git_dir.join("config");
            let settings = fs::read_to_string(&config).at(&config)?;
            gitdir::replace(&config, settings + &submodule.registration())?;
            let more = repo.complete(&folder, &own)?;
            warnings.extend(more.iter().map(|more| format!("in {}, {more}", entry.path)));
        }
        Ok(warnings)
    }

    /// Clones into `project`. `core` is appended to the clone's `[core]` section.
    fn clone_into(&self, project: &Path, git_dir: &Path, core: &str) -> Result<()> {
        let source = self.source();
        let config = format!("{WORKING_CONFIG}{core}{}", self.origin_config());
        gitdir::create(git_dir, self.spec.format, source.branch.as_str(), &config)?;

        let project_refs = self.project_refs(self.refs()?, self.spec.depth.is_some());
        let mut refs = project_refs.as_cloned();
        match source.start() {
            Some(start) if self.spec.submodule.is_some() => {
                gitdir::replace(&git_dir.join("HEAD"), format!("{start}\n"))?;
            }
            start => refs.0.extend(start.map(|start| (source.branch.to_ref(), start.clone()))),
        }
        if let Some(default) =
            self.spec.default_branch.as_ref().filter(|b| project_refs.branch(b).is_some())
        {
            let origin = git_dir.join("refs/remotes/origin");
            fs::create_dir_all(&origin).at(&origin)?;
            gitdir::replace(&origin.join("HEAD"), format!("ref: refs/remotes/origin/{default}\n"))?;
        }

        // The files are read from the run's repository, so they need not wait for the objects.
        thread::scope(|scope| {
            let files = scope.spawn(|| self.write_files(project, git_dir));
            self.copy_objects(git_dir, &refs)?;
            gitdir::replace(&git_dir.join("packed-refs"), refs.to_text())?;
            files.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Returns the refs that a project gets: all, or if it is shallow, only the base and the run's
    /// branch.
    pub(crate) fn project_refs(&self, mut refs: Refs, shallow: bool) -> Refs {
        let source = self.source();
        let kept: Vec<_> =
            source.base_branch.iter().chain([&source.branch]).map(|b| b.to_ref()).collect();
        refs.0.retain(|name, _| !shallow || kept.contains(name));
        refs
    }

    pub(crate) fn origin_config(&self) -> String {
        let source = self.source();
        let patterns = match self.spec.depth.filter(|_| self.spec.submodule.is_none()) {
            None => vec!["*".to_owned()],
            // A refspec with a pattern may match nothing, whereas a missing name fails the fetch.
            Some(_) => (source.base_branch.iter().map(ToString::to_string))
                .chain([format!("{}*", source.branch)])
                .collect(),
        };
        let mut config =
            format!("[remote \"origin\"]\n\turl = {}\n", quoted(source.remote.as_str()));
        for pattern in patterns {
            let refspec = format!("+refs/heads/{pattern}:refs/remotes/origin/{pattern}");
            config += &format!("\tfetch = {}\n", quoted(&refspec));
        }
        if source.continued_from.is_some() {
            let (name, upstream) =
                (quoted(source.branch.as_str()), quoted(&source.branch.to_ref()));
            config += &format!("[branch {name}]\n\tremote = origin\n\tmerge = {upstream}\n");
        }
        config
    }

    fn write_files(&self, project: &Path, git_dir: &Path) -> Result<()> {
        self.git(&["read-tree", "--reset", "-u"])
            .args(self.source().start().map(|start| start.as_str()))
            .env("GIT_WORK_TREE", project)
            .env("GIT_INDEX_FILE", git_dir.join("index"))
            .config("checkout.workers", "0")
            .run()
            .map(drop)
    }

    fn copy_objects(&self, git_dir: &Path, refs: &Refs) -> Result<()> {
        if let Some(depth) = self.spec.depth {
            let fetch =
                ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--update-shallow"];
            let call = self.host.local(git_dir).args(fetch).arg(format!("--depth={depth}"));
            return call
                .arg(&self.dir)
                .args(refs.0.values().chain(self.source().start()).map(Oid::as_str))
                .run()
                .map(drop);
        }
        let Alternate::Mirror(mirror) = &self.spec.alternate else { return Ok(()) };
        let _lock = mirror.lock_shared()?;
        for index in mirror.pack_indexes()? {
            for file in [index.with_extension("pack"), index] {
                let copy = git_dir.join("objects/pack").join(file.file_name().unwrap_or_default());
                fs::copy(&file, &copy).at(&copy)?;
            }
        }
        gitdir::copy_if_present(&mirror.dir, git_dir, "shallow")
    }
}
