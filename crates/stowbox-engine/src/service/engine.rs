//! The entry point for front ends.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use stowbox_model::error::Result;
use stowbox_model::request::RunRequest;
use stowbox_model::server::settings::ServerSettings;
use stowbox_model::variables::Variables;

use super::principal::Principal;
use crate::config::host_paths;
use crate::config::settings::Settings;
use crate::placement::{Placement, select};
use crate::state::database::{self, Database, DatabaseKind, Moved};
use crate::state::home::{Home, Lock};
use crate::state::trace;

/// One installation of stowbox, as one principal sees it. The operations are on its handles, such
/// as [`Engine::runs`], and each keeps within what the principal may do.
#[derive(Clone)]
pub struct Engine {
    pub(crate) home: Home,
    pub(crate) placement: Arc<dyn Placement>,
    pub(crate) variables: Variables,
    pub(crate) cwd: PathBuf,
    /// The project's settings file, if the caller named one.
    pub(crate) config: Option<PathBuf>,
    pub(crate) principal: Principal,
    /// The defaults, unless the engine is a server's.
    pub(crate) server_settings: Arc<ServerSettings>,
}

impl Engine {
    /// Opens the state directory that `variables` name. Relative paths in requests start at `cwd`.
    pub fn open(mut variables: Variables, cwd: PathBuf, principal: Principal) -> Result<Self> {
        let placement = select::open(&mut variables)?;
        let home = placement.home().clone();
        host_paths::check_cwd(&home, &cwd, &variables)?;
        let server_settings = Arc::default();
        Ok(Self { home, placement, variables, cwd, config: None, principal, server_settings })
    }

    /// Has this process's warnings that belong to no run go to `stowbox.log` in the state
    /// directory.
    pub fn keep_warnings(&self) {
        trace::set_home(&self.home);
    }

    /// Returns who this engine acts for.
    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    /// Returns the settings as this caller has them.
    pub fn settings(&self) -> Settings<'_> {
        let Self { home, variables, cwd, config, .. } = self;
        Settings { home, variables, cwd, config: config.as_deref() }
    }

    /// Returns what the settings ask of every run.
    pub fn defaults(&self) -> Result<RunRequest> {
        self.settings().defaults()
    }

    /// Starts to answer keepers that run on other machines, if any do. `api` is the server's
    /// address.
    pub fn serve_keepers(&self, api: SocketAddr) -> Result<()> {
        self.placement.serve_keepers(api)
    }

    /// Copies all state into the database `to` from the other one, which stays as it is. With
    /// `replace`, what `to` holds is dropped. After an error, nothing has changed.
    pub fn move_database(&self, to: DatabaseKind, replace: bool) -> Result<Vec<Moved>> {
        database::move_database(&self.home, to, replace)
    }

    /// Takes the project's settings from this file, in place of a trusted `stowbox.toml`.
    pub fn with_config(self, config: Option<PathBuf>) -> Self {
        Self { config, ..self }
    }

    /// Runs `work` under the lock of a background job, unless any process already holds that lock.
    pub fn try_exclusive<T>(&self, job: &str, work: impl FnOnce() -> T) -> Result<Option<T>> {
        Ok(self.home.try_lock(Lock::Named(job))?.map(|_guard| work()))
    }

    /// Returns the variables for a process of ours that starts in another directory.
    pub(crate) fn variables_for_child(&self) -> Variables {
        let mut variables = self.variables.clone();
        variables.0.insert("STOWBOX_HOME".into(), self.home.path().to_string_lossy().into_owned());
        variables
    }

    pub(crate) fn database(&self) -> Result<Database> {
        Database::open(&self.home)
    }
}

/// Defines a handle, which borrows the engine, and the method of [`Engine`] that returns it.
macro_rules! handle {
    ($(#[$doc:meta])* $vis:vis fn $accessor:ident() -> $name:ident) => {
        $(#[$doc])*
        $vis struct $name<'a> {
            pub(super) engine: &'a $crate::Engine,
        }

        impl $crate::Engine {
            $(#[$doc])*
            $vis fn $accessor(&self) -> $name<'_> {
                $name { engine: self }
            }
        }
    };
}
pub(crate) use handle;
