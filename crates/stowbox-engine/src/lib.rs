//! The engine of stowbox: state, the keeper, the lifecycle and the sweeper.
//!
//! Every front end makes an [`Engine`] and calls its methods; none holds a rule of its own. The
//! engine never prints, and knows the environment only as the [`Variables`] that it is given.

#![forbid(unsafe_code)]

mod config;
mod features;
mod keeper;
mod placement;
mod run;
mod service;
mod state;

use std::ffi::OsStr;
use std::io;

use stowbox_model::process_kind::{
    GUEST_ARGUMENT, KEEPER_ARGUMENT, LANDLOCK_ARGUMENT, POD_KEEPER_ARGUMENT, SWEEPER_ARGUMENT,
};
use stowbox_sandbox::Channel;

pub use config::{http, settings};
pub use features::{e2b, mail};
pub use keeper::inside;
pub use placement::sweep::Sweep;
pub use run::conversations::Conversation;
pub use service::agents::Agents;
pub use service::engine::Engine;
pub use service::forges::{Forges, UnknownForge};
pub use service::host::Host;
pub use service::host::check::{Check, Verdict};
pub use service::principal::Principal;
pub use service::requests::Requests;
pub use service::review::Review;
pub use service::runs::Runs;
pub use service::runs::attempts::{Attempts, Variant};
pub use service::runs::launch::{LaunchRequest, LaunchResult, OnUpdate};
pub use service::runs::logs::{JsonLines, Log};
pub use service::runs::metrics::{Measurement, MetricsCursor};
pub use service::runs::template::SandboxTemplate;
pub use service::session::{SandboxGuard, Session, SessionControl, Update};
pub use service::sweeper::Sweeper;
pub use service::{images, learnings, projects, sandbox, secrets, server, workspaces};
pub use state::database::{DatabaseKind, Moved};
pub use state::log::{LogContent, LogEntry, Stream, event_json};
pub use state::trace::{Console, LEVEL_VARIABLE as LOG_VARIABLE, TraceEntry, init as init_log};
pub use stowbox_agents::{AgentKind, AgentListing, Event};
pub use stowbox_egress::HostRule;
pub use stowbox_git::forge::ForgeKind;
pub use stowbox_git::{BranchName, RepoPath, Switched};
pub use stowbox_model::agent_settings::AgentSettings;
pub use stowbox_model::duration::{self, parse_duration};
pub use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
pub use stowbox_model::limits;
pub use stowbox_model::names::{RunId, WorkspaceName};
pub use stowbox_model::notes::Notes;
pub use stowbox_model::page::{Page, Paging};
pub use stowbox_model::ports::{Publish, Published};
pub use stowbox_model::protocol::{Attachment, Control, StageProgress};
pub use stowbox_model::record::{
    CheckOutcome, EXIT_TIMED_OUT, EXIT_UNDELIVERED, Ending, ExecResult, Record, State,
};
pub use stowbox_model::request::setup::Setup;
pub use stowbox_model::request::{
    AllowRule, ExecRequest, GitSpec, Internal, JobSpec, Lineage, Mount, Resume, RunOptions,
    RunRequest, SandboxSpec, Terminal, Upload, User,
};
pub use stowbox_model::trigger::Trigger;
pub use stowbox_model::variables::Variables;
pub use stowbox_sandbox::WindowSize;

use placement::kubernetes::pod::{self, keeper_process};

/// The engine starts its keepers, guests and sweepers by running its own program again. Call this
/// first thing in `main`, with the first argument: in such a process it never returns.
pub fn run_internal_process(argument: &OsStr, pod_console: Console) {
    let main: &dyn Fn() -> Result<()> = match argument.to_str() {
        Some(GUEST_ARGUMENT) => stowbox_sandbox::guest_main(),
        Some(LANDLOCK_ARGUMENT) => stowbox_sandbox::landlock_main(std::env::args_os().skip(2)),
        Some(KEEPER_ARGUMENT) => &placement::local::process::keeper_main,
        Some(POD_KEEPER_ARGUMENT) => &|| keeper_process::main(pod_console),
        Some(SWEEPER_ARGUMENT) => &service::sweeper::sweeper_main,
        _ => return,
    };
    stowbox_sandbox::detach_from_caller();
    let outcome = main().inspect_err(|error| tracing::error!(%error, "the process failed"));
    std::process::exit(outcome.is_err().into());
}

/// Runs one of a pod's processes, if `argument` names one. Call it first thing in `main`.
pub fn run_pod_process(
    argument: &OsStr,
    variables: impl FnOnce() -> Variables,
    console: Console,
) -> Option<Result<()>> {
    fn serve_files(variables: Variables, id: &RunId, channel: &Channel) -> io::Result<()> {
        let engine =
            Engine::open(variables, "/".into(), Principal::User).map_err(io::Error::other)?;
        workspaces::remote::serve(&engine, id, channel)
    }
    pod::run_process(argument, variables, serve_files, console)
}
