//! New workspaces: empty, imported or forked.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use stowbox_files::import::{ImportLimits, Source};
use stowbox_files::{Root, git_credentials, remove_tree};
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::request::SandboxSpec;
use stowbox_snapshot::Checkpoint;

use super::list::Summary;
use super::locked::{Intent, LockedWorkspace};
use super::{WorkspaceRef, Workspaces};
use crate::config::host_paths;
use crate::run::history::unknown_in_outage;
use crate::run::workspace::Workspace;
use crate::state::home::make_folder;

/// What a new workspace's project is filled from.
pub enum ImportSource<'a> {
    /// Nothing.
    Empty,
    /// A folder of this machine, or a tar, tar.gz or zip file, or an export.
    Path(&'a Path),
    /// Such a file as it arrives, with its length if that is known.
    Upload(&'a mut dyn Read, Option<u64>),
}

impl<'a> From<Option<&'a Path>> for ImportSource<'a> {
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
        seed: ImportSource,
        upload_ignored: bool,
    ) -> Result<Summary> {
        let project =
            self.engine.projects().resolve(project)?.or(self.engine.defaults()?.sandbox.project);
        let is_upload = matches!(seed, ImportSource::Upload(..));
        let path = if let ImportSource::Path(path) = &seed { Some(*path) } else { None };
        let host_folder = path.filter(|_| !upload_ignored).map(|path| self.engine.cwd.join(path));
        let source = self.open_source(name, seed)?;
        // Setup reads this message, on any machine, to know whether it may trust the files.
        let message = match self.is_from_a_job(source.as_ref(), path)? {
            true => "imported from a job's files",
            false => "created",
        };
        let mut locked = self.claim(name)?;
        locked.row.project = project;
        let workspace = locked.history.workspace.clone();

        // It takes its name only when whole. A sweep removes what a killed import leaves.
        let staged = workspace.staged(&self.engine.home);
        remove_tree(staged.path())?;
        let created = self.import(source.as_ref(), &staged).and_then(|()| {
            let mut history = locked.history.clone();
            history.workspace = staged.clone();
            if is_upload {
                history.adopt_uploaded_list()?;
            } else if let Some(folder) = host_folder.filter(|path| path.is_dir()) {
                history.note_ignored(&folder)?;
                self.report_ignored(&history.ignored()?);
            }
            locked.save_row()?;
            move_into_place(staged.path(), workspace.path())
                .cannot(format_args!("make the workspace {name}"))
        });
        created.and(remove_tree(staged.path()).map_err(Error::from))?;

        locked.checkpoint(message.into(), false)?;
        locked.publish()?;
        self.describe(&self.lock(name, Intent::Read)?)
    }

    /// Starts the workspace `new` from a checkpoint of another, and copies no file until it is
    /// used.
    pub fn fork(&self, source: &WorkspaceRef, new: &WorkspaceName) -> Result<Checkpoint> {
        // Both names are checked before the source gets a checkpoint.
        drop(self.lock(&source.workspace, Intent::Read)?);
        drop(self.claim(new)?);
        let (id, row) = self.with_checkpoint(source, &format!("fork to {new}"), |locked, id| {
            let mut row = locked.row.clone();
            // A run that is not done has not pushed all of its work yet.
            row.has_unpushed_work |=
                locked.history.store.is_unpushed(row.name.as_str(), Some(id))?
                    || (row.repo.is_some() && !locked.unfinished_runs()?.is_empty());
            Ok((id.to_owned(), row))
        })?;
        let mut locked = self.claim(new)?;
        // The source's packs may be only in its bucket.
        locked.history = self.history_of(locked.history.workspace.clone(), row.store.as_deref())?;
        locked.history.record_pending_upload()?;
        let first = locked.history.store.fork(row.name.as_str(), Some(&id), new.as_str())?;
        (locked.row.repo, locked.row.forked_from) = (row.repo, Some(row.name));
        (locked.row.project, locked.row.exposed) = (row.project, row.exposed);
        locked.row.has_unpushed_work = row.has_unpushed_work;
        locked.save_row()?;
        locked.publish()?;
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
        let mut locked = self.lock_any(fork, Intent::Read)?;
        locked.history =
            self.history_of(locked.history.workspace.clone(), sandbox.store.as_deref())?;
        locked.catch_up()?;
        let mut locked = locked.existing()?;
        if let Some(source) = locked.database.workspace(original)? {
            let row = &mut locked.row;
            row.project = row.project.take().or(source.project);
            row.repo = row.repo.take().or(source.repo);
            row.exposed = row.exposed.take().or(source.exposed);
            row.forked_from = Some(source.name);
        }
        locked.save_row()
    }

    fn open_source(&self, name: &WorkspaceName, seed: ImportSource) -> Result<Option<Source>> {
        let limits = ImportLimits::default();
        Ok(match seed {
            ImportSource::Empty => None,
            ImportSource::Path(path) => {
                let path = self.engine.cwd.join(path);
                self.engine.authorizer().check_host_path(&path)?;
                self.engine.host().resolve_path(&path)?;
                Some(Source::open(&path, limits)?)
            }
            ImportSource::Upload(archive, announced) => {
                // Refuse a name that is taken before waiting for the archive.
                drop(self.claim(name)?);
                let mut spool = self.spool(announced)?;
                spool.add(archive, "the upload")?;
                Some(Source::of_file(spool.into_file()?, "the upload", limits)?)
            }
        })
    }

    /// Says whether a job can have written what is imported: an export, or a path that a sandbox
    /// had.
    fn is_from_a_job(&self, source: Option<&Source>, path: Option<&Path>) -> Result<bool> {
        if source.map_or(Ok(false), Source::is_export)? {
            return Ok(true);
        }
        let Some(path) = path else { return Ok(false) };
        let real = self.engine.host().resolve_path(path)?;
        host_paths::has_had_job(&self.engine.home, &real, |_| false)
    }

    /// Locks a name that no workspace has.
    fn claim(&self, name: &WorkspaceName) -> Result<LockedWorkspace<'_>> {
        self.engine.principal.check_may_write()?;
        let locked = self.lock_any(name, Intent::Read)?;
        let store = &locked.history.store;
        let is_in_bucket = || match store.check_bucket().and_then(|()| store.exists(name.as_str()))
        {
            Err(error) if error.is_temporary() && self.has_random_names => Ok(false),
            Err(error) if error.is_temporary() => Err(unknown_in_outage(name, &error.into())),
            other => Ok(other?),
        };
        if locked.exists()? || locked.history.workspace.exists() || is_in_bucket()? {
            let message = format!("the workspace {name} already exists");
            return Err(Error::conflict(message).with_hint(format_args!(
                "Choose another name, or run `stowbox workspace rm {name}`."
            )));
        }
        Ok(locked)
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
            let path = skipped.path.display();
            (self.warnings)(&format!("not imported: {path} ({})", skipped.reason));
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

    fn report_ignored(&self, ignored: &BTreeSet<PathBuf>) {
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
