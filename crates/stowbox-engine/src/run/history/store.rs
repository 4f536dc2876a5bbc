//! Opens the store and the bucket that hold a workspace's checkpoints.

use serde::{Deserialize, Serialize};
use stowbox_files::Root;
use stowbox_git::HostGit;
use stowbox_model::error::Result;
use stowbox_model::variables::Variables;
use stowbox_snapshot::{Bucket, Folder, Progress, Store};

use crate::run::handle::Run;
use crate::run::workspace::Workspace;
use crate::state::home::Home;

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

pub(super) fn is_project(folder: &Folder) -> bool {
    folder.root == stored_as(Root::Project)
}

/// A bucket, and the variables that open it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BucketAccess {
    pub(super) url: String,
    pub(super) variables: Variables,
}

impl BucketAccess {
    pub(super) fn new(url: &str, variables: &Variables) -> Self {
        let mut variables = variables.clone();
        variables.0.retain(|name, _| Bucket::reads_variable(name));
        Self { url: url.into(), variables }
    }
}

/// A workspace's folders together with its checkpoints. Making one reads nothing.
#[derive(Clone)]
pub(crate) struct History {
    pub(super) home: Home,
    pub(crate) workspace: Workspace,
    pub(crate) store: Store,
    pub(super) access: Option<BucketAccess>,
    /// Lists a host folder's ignored files.
    pub(super) git: HostGit,
}

impl History {
    /// Opens the local store only.
    pub(crate) fn local(home: &Home, workspace: Workspace) -> Self {
        let (store, git) = (Store::open(home.store(), None), HostGit::new(&Default::default()));
        Self { home: home.clone(), workspace, store, access: None, git }
    }

    pub(crate) fn of(run: &Run) -> Result<Self> {
        let bucket = run.request.sandbox.store.as_deref().filter(|_| run.unseal_error.is_none());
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
        Ok(Self { store, access: url.map(|url| BucketAccess::new(url, variables)), ..self })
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

    /// Says whether the newest checkpoint is newer than the folders.
    pub(crate) fn is_ahead_of_folders(&self) -> Result<bool> {
        Ok(self.store.needs_restore(self.name())?
            || self.is_project_stale()
            || (!self.workspace.exists() && self.has_checkpoints()?))
    }
}
