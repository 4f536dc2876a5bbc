//! Fills an empty project folder, with the host's git, before any agent has seen it.
//!
//! The project is built beside its place and renamed into it. A kill therefore leaves it empty or
//! whole, and half a checkout is never read as the agent's deletions.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

use crate::error::At;
use crate::gitdir::{self, Refs, quoted};
use crate::ledger::{Draft, Lender};
use crate::names::Format;
use crate::process::Job;
use crate::{Result, RunRepo};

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
    if gitdir::absent_is_none(git_dir.symlink_metadata()).at(&git_dir)?.is_some() {
        return Ok(());
    }
    let draft = draft_beside(project)?;
    gitdir::create(&draft, Format::Sha1, "main", WORKING_CONFIG)?;
    fs::rename(&draft, &git_dir).at(&git_dir)
}

fn draft_beside(project: &Path) -> Result<PathBuf> {
    let draft = project.with_added_extension("checkout");
    gitdir::remove_tree(&draft)?;
    Ok(draft)
}

impl RunRepo {
    /// Clones into `project` if that is empty or missing, sharing no inode with the mirror.
    ///
    /// The folder is replaced by another, so call this before opening or mounting it.
    pub fn check_out(&self, project: &Path) -> Result<Checkout> {
        if !gitdir::entries(project)?.is_empty() {
            return Ok(Checkout::Occupied);
        }
        // A sync after the copy would wait for the copy to reach the disk.
        let ledger = Draft::write(&self.dir, &self.setup, &self.progress())?;
        let draft = draft_beside(project)?;
        let built = self.clone_into(&draft).and_then(|()| {
            if let Ok(folder) = project.metadata() {
                fs::set_permissions(&draft, folder.permissions()).at(&draft)?;
            }
            fs::rename(&draft, project).at(project)
        });
        if built.is_err() {
            gitdir::remove_tree(&draft)?;
        }
        built?;
        ledger.publish()?;
        Ok(Checkout::Done)
    }

    fn clone_into(&self, project: &Path) -> Result<()> {
        let source = self.source();
        let git_dir = project.join(".git");
        let config = format!("{WORKING_CONFIG}{}", self.origin_config());
        gitdir::create(&git_dir, self.setup.format, source.branch.as_str(), &config)?;

        let offered = self.offered(self.refs()?, self.setup.depth.is_some());
        let mut refs = offered.as_cloned();
        refs.0.extend(source.start().map(|start| (source.branch.to_ref(), start.clone())));
        if let Some(default) =
            self.setup.default_branch.as_ref().filter(|b| offered.branch(b).is_some())
        {
            let origin = git_dir.join("refs/remotes/origin");
            fs::create_dir_all(&origin).at(&origin)?;
            gitdir::replace(&origin.join("HEAD"), format!("ref: refs/remotes/origin/{default}\n"))?;
        }

        // The files are read from the run's repository, so they need not wait for the objects.
        thread::scope(|scope| {
            let files = scope.spawn(|| self.write_files(project));
            self.copy_objects(&git_dir, &refs)?;
            gitdir::replace(&git_dir.join("packed-refs"), refs.to_text())?;
            files.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The refs that a project gets: all, or for a shallow one only the base and the run's branch.
    pub(crate) fn offered(&self, mut refs: Refs, shallow: bool) -> Refs {
        let source = self.source();
        let kept: Vec<_> =
            source.base_branch.iter().chain([&source.branch]).map(|b| b.to_ref()).collect();
        refs.0.retain(|name, _| !shallow || kept.contains(name));
        refs
    }

    pub(crate) fn origin_config(&self) -> String {
        let source = self.source();
        let patterns = match self.setup.depth {
            None => vec!["*".to_owned()],
            // A pattern, unlike a name, may match nothing yet.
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

    fn write_files(&self, project: &Path) -> Result<()> {
        self.git(&["read-tree", "--reset", "-u"])
            .args(self.source().start().map(|start| start.as_str()))
            .env("GIT_WORK_TREE", project)
            .env("GIT_INDEX_FILE", project.join(".git/index"))
            .config("checkout.workers", "0")
            .run()
            .map(drop)
    }

    fn copy_objects(&self, git_dir: &Path, refs: &Refs) -> Result<()> {
        if let Some(depth) = self.setup.depth {
            let fetch =
                ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--update-shallow"];
            let call = self.host.local(git_dir).args(fetch).arg(format!("--depth={depth}"));
            return call
                .arg(&self.dir)
                .args(refs.0.values().map(|oid| oid.as_str()))
                .run()
                .map(drop);
        }
        let Lender::Mirror(mirror) = &self.setup.lender else { return Ok(()) };
        let _held = mirror.hold()?;
        for index in mirror.pack_indexes()? {
            for file in [index.with_extension("pack"), index] {
                let copy = git_dir.join("objects/pack").join(file.file_name().unwrap_or_default());
                fs::copy(&file, &copy).at(&copy)?;
            }
        }
        gitdir::copy_if_present(&mirror.dir, git_dir, "shallow")
    }
}
