//! The engine of stowbox: state, the keeper, the lifecycle and the sweeper.
//!
//! Every front end makes an [`Engine`] and calls its methods; none holds a rule of its own. The
//! engine never prints, and knows the environment only as the [`Variables`] that it is given.

#![forbid(unsafe_code)]

mod agent_settings;
mod agents;
mod attempts;
mod byproducts;
mod cluster;
mod conversations;
mod crash;
mod credentials;
mod doctor;
pub mod duration;
mod enclosure;
mod error;
mod exposed;
mod finisher;
mod follow_up;
mod git_credentials;
mod history;
mod home;
mod host_paths;
pub mod http;
pub mod images;
mod injection;
pub mod inside;
mod keeper;
pub mod learnings;
pub mod leases;
pub mod limits;
pub mod living;
mod log;
mod log_view;
pub mod mail;
mod names;
mod operations;
mod order;
mod origin;
mod page;
mod ports;
mod progress;
pub mod projects;
mod protocol;
mod record;
mod relay;
mod request;
mod run;
mod seal;
pub mod secrets;
pub mod serving;
mod session;
pub mod settings;
mod setup;
mod state;
mod sweep;
mod template;
mod variables;
mod versioned_file;
mod withheld;
mod workspace;
pub mod workspaces;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use agent_settings::AgentSettings;
pub use attempts::{Attempts, Variant};
pub use cluster::pod::run_pod_process;
pub use conversations::Conversation;
pub use doctor::{Check, Verdict};
pub use duration::parse_duration;
pub use error::{Attempt, Error, ErrorKind, Result};
pub use finisher::Notes;
pub use log::{LogContent, LogEntry, Stream, event_json};
pub use log_view::{JsonLines, Log, TextDecoder};
pub use names::{RunId, WorkspaceName};
pub use order::{Listener, Order, Outcome};
pub use page::{Page, Paging};
pub use ports::{Publish, Published};
pub use protocol::{Attachment, Control, Headway};
pub use record::{
    CheckOutcome, EXIT_TIMED_OUT, EXIT_UNDELIVERED, Ending, ExecResult, Record, State,
};
pub use request::{
    Allowance, ExecRequest, Lineage, Mount, Resume, RunOptions, RunRequest, Terminal, Upload, User,
};
pub use session::{Session, Steering, Tether, Update};
pub use setup::Setup;
pub use state::{DatabaseKind, Moved};
pub use stowbox_agents::{AgentKind, Event, Listing as AgentListing};
pub use stowbox_egress::HostRule;
pub use stowbox_git::forge::ForgeKind;
pub use stowbox_git::{BranchName, RepoPath};
pub use stowbox_sandbox::WindowSize;
pub use sweep::Sweep;
pub use template::Template;
pub use variables::Variables;

use home::Home;

const KEEPER_ARGUMENT: &str = "__keeper";
const ADOPTER_ARGUMENT: &str = "__adopter";
const CELL_ARGUMENT: &str = "__cell";
const GUEST_ARGUMENT: &str = "__guest";
const SWEEPER_ARGUMENT: &str = "__sweeper";

/// One installation of stowbox, as one caller sees it.
#[derive(Clone)]
pub struct Engine {
    home: Home,
    variables: Variables,
    cwd: PathBuf,
    /// The project's settings file, if the caller named one.
    config: Option<PathBuf>,
    serving: Option<serving::Serving>,
}

impl Engine {
    /// Opens the state directory that `variables` name. Relative paths in requests start at `cwd`.
    pub fn open(mut variables: Variables, cwd: PathBuf) -> Result<Self> {
        let home = Home::open(&variables)?;
        host_paths::clean_search_path(&home, &mut variables, &[]);
        host_paths::check_cwd(&home, &cwd, &variables)?;
        Ok(Self { home, variables, cwd, config: None, serving: None })
    }

    /// Takes the project's settings from this file, in place of a trusted `stowbox.toml`.
    pub fn with_config(self, config: Option<PathBuf>) -> Self {
        Self { config, ..self }
    }

    /// Does `work`, unless any process of this installation is at the chore of that name already.
    pub fn alone<T>(&self, chore: &str, work: impl FnOnce() -> T) -> Result<Option<T>> {
        Ok(self.home.try_lock(home::Lock::Chore(chore))?.map(|_guard| work()))
    }

    /// Returns the variables for a process of ours that starts in another directory.
    fn variables_for_child(&self) -> Variables {
        let mut variables = self.variables.clone();
        variables.0.insert("STOWBOX_HOME".into(), self.home.path().to_string_lossy().into_owned());
        variables
    }
}

/// The engine starts its keepers, guests and sweepers by running its own program again. Call this
/// first thing in `main`, with the first argument: in such a process it never returns.
pub fn run_internal_process(argument: &OsStr) {
    let main = match argument.to_str() {
        Some(GUEST_ARGUMENT) => stowbox_sandbox::guest_main(),
        Some(CELL_ARGUMENT) => stowbox_sandbox::cell_main(std::env::args_os().skip(2)),
        Some(KEEPER_ARGUMENT) => keeper::keeper_main,
        Some(ADOPTER_ARGUMENT) => keeper::adopter_main,
        Some(SWEEPER_ARGUMENT) => sweep::sweeper_main,
        _ => return,
    };
    stowbox_sandbox::detach_from_caller();
    std::process::exit(main().is_err().into());
}

/// Locks state that every update leaves consistent.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
