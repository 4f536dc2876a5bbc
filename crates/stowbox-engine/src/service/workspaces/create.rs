//! New workspaces: empty, imported or forked.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use stowbox_files::import::{ImportLimits, Source};
use stowbox_files::{Root, git_credentials, remove_tree};
use stowbox_snapshot::Checkpoint;

use super::held::{Held, Need};
use super::list::Summary;
use super::{Moment, Workspaces};
use crate::config::host_paths;
use crate::model::error::{Cannot, Error, ErrorKind, Result};
use crate::model::names::WorkspaceName;
use crate::model::request::SandboxSpec;
use crate::run::history::unknown_in_outage;
use crate::run::workspace::Workspace;
use crate::state::home::make_folder;

/// What a new workspace's project is filled from.
pub enum Seed<'a> {
    /// Nothing.
    Empty,
    /// A folder of this machine, or a tar, tar.gz or zip file, or an export.
    Path(&'a Path),
    /// Such a file as it arrives, with its length if that is known.
    Upload(&'a mut dyn Read, Option<u64>),
}

impl<'a> From<Option<&'a Path>> for Seed<'a> {
    fn from(path: Option<&'a Path>) -> Self {
        path.map_or(Self::Empty, Self::Path)
    }
}

impl Workspaces<'_> {
    /// Makes a workspace, with a first checkpoint.
    ///
    /// `from` is a folder or a tar, tar.gz or zip file that becomes its project, or an export.
    pub fn create(&self, name: &WorkspaceName, from: Option<&Path>) -> Result<Summary> {
        self.create_in(None, name, from.into(), false)
    }

    /// Makes a workspace that belongs to `project`, or else to the caller's.
    ///
    /// With `upload_ignored`, its checkpoints hold what a folder's git ignores too.
    pub fn create_in(
        &self,
        project: Option<&str>,
        name: &WorkspaceName,
        seed: Seed,
        upload_ignored: bool,
    ) -> Result<Summary> {
        let project =
            self.engine.projects().resolve(project)?.or(self.engine.defaults()?.sandbox.project);
        let host_folder = match &seed {
            Seed::Path(path) if !upload_ignored => Some(self.engine.cwd.join(path)),
            _ => None,
        };
        let is_upload = matches!(seed, Seed::Upload(..));
        let path = if let Seed::Path(path) = &seed { Some(*path) } else { None };
        let source = self.open_seed(name, seed)?;
        // Setup reads this message, on any machine, to know whether it may trust the files.
        let message = match self.is_from_a_job(source.as_ref(), path)? {
            true => "imported from a job's files",
            false => "created",
        };
        let mut held = self.claim(name)?;
        held.row.project = project;
        let workspace = held.history.workspace.clone();

        // It takes its name only when whole. A sweep removes what a killed import leaves.
        let staged = workspace.staged(&self.engine.home);
        remove_tree(staged.path())?;
        let created = self.import(source.as_ref(), &staged).and_then(|()| {
            let mut history = held.history.clone();
            history.workspace = staged.clone();
            if is_upload {
                history.adopt_uploaded_list()?;
            } else if let Some(folder) = host_folder.filter(|path| path.is_dir()) {
                history.note_ignored(&folder)?;
                self.tell_of_ignored(&history.ignored()?);
            }
            held.save_row()?;
            move_into_place(staged.path(), workspace.path())
                .cannot(format_args!("make the workspace {name}"))
        });
        created.and(remove_tree(staged.path()).map_err(Error::from))?;

        held.checkpoint(message.into(), false)?;
        held.publish()?;
        self.describe(&self.hold(name, Need::Look)?)
    }

    /// Starts the workspace `new` from a moment of another, and copies no file until it is used.
    pub fn fork(&self, source: &Moment, new: &WorkspaceName) -> Result<Checkpoint> {
        // Both names are checked before the source gets a checkpoint.
        drop(self.hold(&source.workspace, Need::Look)?);
        drop(self.claim(new)?);
        let (id, row) = self.with_checkpoint(source, &format!("fork to {new}"), |held, id| {
            let mut row = held.row.clone();
            // A run that is not done has not pushed all of its work yet.
            row.has_unpushed_work |= held.history.store.is_unpushed(row.name.as_str(), Some(id))?
                || (row.repo.is_some() && !held.unfinished_runs()?.is_empty());
            Ok((id.to_owned(), row))
        })?;
        let mut held = self.claim(new)?;
        // The source's packs may be only in its bucket.
        held.history = self.history_of(held.history.workspace.clone(), row.store.as_deref())?;
        held.history.record_pending_upload()?;
        let first = held.history.store.fork(row.name.as_str(), Some(&id), new.as_str())?;
        (held.row.repo, held.row.forked_from) = (row.repo, Some(row.name));
        (held.row.project, held.row.exposed) = (row.project, row.exposed);
        held.row.has_unpushed_work = row.has_unpushed_work;
        held.save_row()?;
        held.publish()?;
        Ok(first)
    }

    /// Fetches the `fork` in which a conflict left the work of `run` on `original`, and gives it
    /// that workspace's project, repository and secrets.
    pub(crate) fn adopt_fork(
        &self,
        original: &WorkspaceName,
        fork: &WorkspaceName,
        sandbox: &SandboxSpec,
    ) -> Result<()> {
        self.engine.principal.check_may_write()?;
        let mut held = self.hold_anyones(fork, Need::Look)?;
        held.history = self.history_of(held.history.workspace.clone(), sandbox.store.as_deref())?;
        held.catch_up()?;
        let mut held = held.existing()?;
        if let Some(source) = held.database.workspace(original)? {
            let row = &mut held.row;
            row.project = row.project.take().or(source.project);
            row.repo = row.repo.take().or(source.repo);
            row.exposed = row.exposed.take().or(source.exposed);
            row.forked_from = Some(source.name);
        }
        held.save_row()
    }

    fn open_seed(&self, name: &WorkspaceName, seed: Seed) -> Result<Option<Source>> {
        let limits = ImportLimits::default();
        Ok(match seed {
            Seed::Empty => None,
            Seed::Path(path) => {
                let path = self.engine.cwd.join(path);
                self.engine.authorizer().check_host_path(&path)?;
                self.engine.host().resolve_path(&path)?;
                Some(Source::open(&path, limits)?)
            }
            Seed::Upload(archive, announced) => {
                // A name that is taken is told before the archive is waited for.
                drop(self.claim(name)?);
                let mut spool = self.spool(announced)?;
                spool.add(archive, "the upload")?;
                Some(Source::of_file(spool.into_file()?, "the upload", limits)?)
            }
        })
    }

    /// Says whether a job can have written what is imported: an export, or a path that a sandbox had.
    fn is_from_a_job(&self, source: Option<&Source>, path: Option<&Path>) -> Result<bool> {
        if source.map_or(Ok(false), Source::is_export)? {
            return Ok(true);
        }
        let Some(path) = path else { return Ok(false) };
        host_paths::has_had_job(&self.engine.home, &self.engine.host().resolve_path(path)?, |_| {
            false
        })
    }

    /// Holds a name that no workspace has.
    fn claim(&self, name: &WorkspaceName) -> Result<Held<'_>> {
        self.engine.principal.check_may_write()?;
        let held = self.hold_anyones(name, Need::Look)?;
        let store = &held.history.store;
        let is_in_bucket = || match store.check_bucket().and_then(|()| store.exists(name.as_str()))
        {
            Err(error) if error.is_temporary() && self.has_random_names => Ok(false),
            Err(error) if error.is_temporary() => Err(unknown_in_outage(name, &error.into())),
            other => Ok(other?),
        };
        if held.exists()? || held.history.workspace.exists() || is_in_bucket()? {
            let message = format!("the workspace {name} already exists");
            return Err(Error::new(ErrorKind::Conflict, message).with_hint(format_args!(
                "Choose another name, or run `stowbox workspace rm {name}`."
            )));
        }
        Ok(held)
    }

    fn import(&self, source: Option<&Source>, staged: &Workspace) -> Result<()> {
        let Some(source) = source else { return staged.make() };
        let (is_export, progress) = (source.is_export()?, self.meter("importing"));
        if is_export {
            // An export brings its own `/data`.
            let data = staged.folder(Root::Data);
            make_folder(&data).cannot(format_args!("make {}", data.display()))?;
        }
        staged.make()?;
        let [project, home, data] = Root::ALL.map(|root| staged.open(root));
        let project = project?;
        let report = match is_export {
            true => source.import_export([&project, &home?, &data?], progress)?,
            false => source.import(&project, progress)?,
        };
        for skipped in &report.skipped {
            (self.warnings)(&format!(
                "not imported: {} ({})",
                skipped.path.display(),
                skipped.reason
            ));
        }
        for path in report.linked_worktrees.iter().filter(|_| !is_export) {
            project.remove(path, false)?;
            let path = path.display();
            (self.warnings)(&format!("not imported: {path} (it points at a repository outside)"));
        }
        Root::ALL.into_iter().try_for_each(|root| self.remove_git_credentials(staged, root))
    }

    fn remove_git_credentials(&self, staged: &Workspace, root: Root) -> Result<()> {
        let folder = staged.open(root)?;
        for (path, cleaned) in git_credentials::find(&staged.folder(root), &BTreeSet::new())?.files
        {
            match cleaned.content.is_empty() {
                true => folder.remove(&path, false)?,
                false => drop(folder.put(&path, &cleaned.content[..])?),
            }
            (self.notes)(&format!("Left out the git credentials in {}", path.display()));
        }
        Ok(())
    }

    fn tell_of_ignored(&self, ignored: &BTreeSet<PathBuf>) {
        let Some(first) = ignored.first() else { return };
        (self.notes)(&format!(
            "What git ignores, such as {}, reaches no store, fork or export; \
             --upload-ignored lets it",
            first.display()
        ));
    }
}

fn move_into_place(staged: &Path, place: &Path) -> std::io::Result<()> {
    let parent = place.parent().unwrap_or(place);
    make_folder(parent)?;
    fs::rename(staged, place)?;
    File::open(parent)?.sync_all()
}
