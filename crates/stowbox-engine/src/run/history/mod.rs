//! A workspace's checkpoints, as the engine uses them: which store, which folders, what is left out.
//!
//! Invariant: folders are rewritten only once all that they hold is in a checkpoint.
//!
//! Nothing here takes the workspace's lock unless it says so. Callers hold that lock, or are the
//! run that occupies the workspace.

mod catch_up;
mod cleanup;
mod ignored;
mod left_out;
mod pending;
mod rewind;
mod runs;
pub(crate) mod sync;
mod unpushed;

use std::path::PathBuf;

use stowbox_agents::AgentKind;
use stowbox_files::Root;
use stowbox_git::HostGit;
use stowbox_snapshot::{
    Bucket, CheckpointOptions, CheckpointOutcome, Folder, Note, Progress, Store,
};

pub(crate) use cleanup::delete_packs_later;
pub use ignored::ignored_in;
pub use left_out::IGNORED_LIST;
pub(crate) use pending::{free_packs, free_unneeded, has_removal_due, reclaim};
pub(crate) use rewind::CONVERSATION;
pub(crate) use runs::{
    RUN_LABEL, bring_up_to_date, checkpoint, note_of, sync, unknown_in_outage, upload,
};

use super::git_credentials;
use super::handle::Run;
use super::workspace::Workspace;
use crate::model::error::Result;
use crate::model::notes::Notes;
use crate::model::progress::Injected;
use crate::model::variables::Variables;
use crate::state::home::Home;
use pending::Access;

/// Under HOME, for any program.
const CACHE_PATHS: &[&str] = &[".cache", ".npm"];

pub(crate) fn open_store(home: &Home, url: Option<&str>, variables: &Variables) -> Result<Store> {
    let remote = url.map(|url| Bucket::open(url, &variables.0)).transpose()?;
    Ok(Store::open(home.store(), remote))
}

/// Returns the name that a checkpoint knows `root` by.
pub(crate) fn stored_as(root: Root) -> stowbox_snapshot::Root {
    match root {
        Root::Project => stowbox_snapshot::Root::Project,
        Root::Home => stowbox_snapshot::Root::Home,
        Root::Data => stowbox_snapshot::Root::Data,
    }
}

fn is_project(folder: &Folder) -> bool {
    folder.root == stored_as(Root::Project)
}

/// A workspace's folders together with its checkpoints. Making one reads nothing.
#[derive(Clone)]
pub(crate) struct History {
    home: Home,
    pub(crate) workspace: Workspace,
    pub(crate) store: Store,
    access: Option<Access>,
    /// Says what a host folder ignores.
    git: HostGit,
}

impl History {
    /// Leaves out the bucket.
    pub(crate) fn local(home: &Home, workspace: Workspace) -> Self {
        let (store, git) = (Store::open(home.store(), None), HostGit::new(&Default::default()));
        Self { home: home.clone(), workspace, store, access: None, git }
    }

    pub(crate) fn of(run: &Run) -> Result<Self> {
        let bucket = run.request.sandbox.store.as_deref().filter(|_| run.seal_fault.is_none());
        let history = Self::local(&run.home, run.workspace.clone())
            .with_git(run.local_git())
            .with_bucket(bucket, &run.credentials.variables)?;
        Ok(match run.on_progress.get().cloned() {
            Some(report) => history.with_progress(move |progress| report(progress)),
            None => history,
        })
    }

    pub(crate) fn with_bucket(self, url: Option<&str>, variables: &Variables) -> Result<Self> {
        let store = open_store(&self.home, url, variables)?;
        Ok(Self { store, access: url.map(|url| Access::new(url, variables)), ..self })
    }

    pub(crate) fn with_git(self, git: HostGit) -> Self {
        Self { git, ..self }
    }

    pub(crate) fn with_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { store: self.store.with_progress(report), ..self }
    }

    pub(crate) fn name(&self) -> &str {
        self.workspace.name.as_str()
    }

    pub(crate) fn bucket_url(&self) -> Option<&str> {
        self.access.as_ref().map(|access| access.url.as_str())
    }

    /// Says whether this machine has a checkpoint of it.
    pub(crate) fn has_checkpoints(&self) -> Result<bool> {
        Ok(self.store.local().exists(self.name())?)
    }

    /// Says whether the newest checkpoint, and not the folders, is the workspace's present.
    pub(crate) fn is_ahead_of_folders(&self) -> Result<bool> {
        Ok(self.store.needs_restore(self.name())?
            || self.is_project_stale()
            || (!self.workspace.exists() && self.has_checkpoints()?))
    }

    /// The folders that a checkpoint covers.
    pub(crate) fn folders(&self, injected: &Injected) -> Result<Vec<Folder>> {
        self.without_ignored(self.whole_folders(injected)?)
    }

    fn without_ignored(&self, mut folders: Vec<Folder>) -> Result<Vec<Folder>> {
        if let Some(project) = folders.iter_mut().find(|folder| is_project(folder)) {
            project.excluded.extend(self.ignored()?);
        }
        Ok(folders)
    }

    /// The folders with their ignored files. A user's own HOME is never among them.
    fn whole_folders(&self, injected: &Injected) -> Result<Vec<Folder>> {
        let is_covered = |root: &Root| match self.workspace.host_folder(*root) {
            Some(folder) => *root == Root::Project && folder.exists(),
            None => true,
        };
        let describe = |root| {
            let mut folder = Folder::new(stored_as(root), self.workspace.folder(root));
            folder.excluded = injected.paths(root);
            folder.excluded.extend(self.home.path().strip_prefix(&folder.path).map(PathBuf::from));
            if self.workspace.host_folder(root).is_some() {
                folder.keep_git = true;
                self.note_ignored(&folder.path)?;
                git_credentials::leave_out_of(&mut folder)?;
            } else if root == Root::Project {
                self.refresh_ignored()?;
            }
            if root == Root::Home {
                let caches = AgentKind::ALL.into_iter().flat_map(AgentKind::cache_paths);
                folder.excluded.extend(caches.chain(CACHE_PATHS).map(PathBuf::from));
            }
            Ok(folder)
        };
        Root::ALL.into_iter().filter(is_covered).map(describe).collect()
    }

    /// Takes a checkpoint of a workspace on which nothing runs.
    pub(crate) fn save(&self, note: Note, only_if_changed: bool) -> Result<CheckpointOutcome> {
        self.take(&Injected::default(), CheckpointOptions { note, only_if_changed, watcher: None })
    }

    /// Takes a checkpoint, after saving the ignored files that it leaves out.
    fn take(&self, injected: &Injected, mut take: CheckpointOptions) -> Result<CheckpointOutcome> {
        let folders = self.whole_folders(injected)?;
        let project = folders.iter().find(|folder| is_project(folder));
        let ignored = project.map(|project| self.save_ignored(project)).transpose()?.flatten();
        if let Some(ignored) = &ignored {
            take.note.labels.insert(ignored::LABEL.into(), ignored.checkpoint.id.clone());
            take.only_if_changed &= !ignored.changed;
        }
        let mut taken =
            self.store.checkpoint(self.name(), &self.without_ignored(folders)?, take)?;
        if let Some(ignored) = ignored {
            if taken.checkpoint.labels.get(ignored::LABEL) == Some(&ignored.checkpoint.id) {
                self.record_left_out(&taken.checkpoint, &self.ignored()?)?;
            }
            taken.skipped.extend(ignored.skipped);
        }
        Ok(taken)
    }

    /// Sends the bucket what it lacks.
    pub(crate) fn upload(&self, tell: Notes) -> Result<()> {
        let name = self.name();
        if !self.store.is_upload_pending(name)? {
            return Ok(());
        }
        let uploaded = self.store.upload(name)?;
        if let Some(fork) = uploaded.fork {
            tell(&format!(
                "another machine wrote {name} first; this work is kept as the workspace {fork}"
            ));
        }
        for id in uploaded.left_out {
            tell(&format!("the checkpoint {id} is damaged, and was not uploaded"));
        }
        Ok(())
    }
}
