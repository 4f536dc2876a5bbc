//! The keeper's side of [`crate::living`].

mod files;
mod processes;
mod samples;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use stowbox_egress::{Secret, SecretScope, Transport};
use stowbox_sandbox::{Bind, Command, GeneratedFile, Process, Spec, USER_HOME};
use stowbox_util::lock;

use super::client::Client;
use super::start::Live;
use super::{Happening, Keeper};
use crate::model::duration::{after, until};
use crate::model::error::Result;
use crate::model::protocol::Reply;
use crate::model::record::Ending;
use crate::model::sandbox_api::fault::{Fault, FaultKind, Outcome};
use crate::model::sandbox_api::{Ask, Loan, NetworkRules};
use crate::run::handle::Run;

/// Holds a process's `PATH` a second time, since many images' `/etc/profile` replaces that.
const LOGIN_PATH: &str = "STOWBOX_LOGIN_PATH";

/// What lives in a sandbox on behalf of callers that come and go.
#[derive(Default)]
pub(super) struct Residents {
    processes: processes::Table,
    watchers: files::Watchers,
    samples: samples::Series,
    /// Held while the sandbox is frozen or thawed, or its deadline moved.
    turn: Mutex<()>,
}

/// Gives a run that is a lease's its volumes, and login shells that keep their `PATH`.
pub(super) fn furnish(run: &Run, spec: &mut Spec) {
    let volumes = run.request.internal.e2b.iter().flat_map(|duties| &duties.volumes);
    spec.binds.extend(volumes.map(|(folder, target)| Bind::new(folder, target, true)));
    if run.request.internal.e2b.is_some() && run.request.sandbox.has_image() {
        let script = format!("PATH=${{{LOGIN_PATH}:-$PATH}}\n");
        spec.files.push(GeneratedFile::new("/etc/profile.d/00-stowbox.sh", script));
    }
}

/// Takes up the duties of a run that is a lease's, before anything can run in it.
pub(super) fn start(keeper: &Arc<Keeper>, live: &Live) -> Result<()> {
    let request = &keeper.run.request;
    let Some(duties) = &request.internal.e2b else { return Ok(()) };
    keeper.spawn(|keeper| samples::keep_taking(&keeper));
    let (addresses, headers) = (duties.addresses.clone(), duties.headers.clone());
    let rules = NetworkRules { allow: request.sandbox.allow.clone(), addresses, headers };
    replace_network(live, rules)
}

fn replace_network(live: &Live, rules: NetworkRules) -> Result<()> {
    let ends_tls = !rules.headers.is_empty();
    live.network.replace(&live.sandbox, rules)?;
    if ends_tls { trust_proxy(live) } else { Ok(()) }
}

fn lend(keeper: &Keeper, live: &Live, loan: Loan) -> Result<String> {
    let hosts = vec![keeper.run.request.internal.narrow(loan.host)];
    // The name keeps it from replacing one of the run's own secrets.
    let secret = Secret {
        transport: if loan.is_plain { Transport::Http } else { Transport::Https },
        ..Secret::new(format!("lent {}", loan.name), hosts, loan.value.into())?
    };
    let placeholder = secret.placeholder.clone();
    if loan.is_model_key {
        // The lender runs the agent, and keeps its own budget.
        live.network.add_model(
            &live.sandbox,
            Secret { scope: SecretScope::Model, ..secret },
            u64::MAX,
        )?;
    } else {
        live.network.add_secret(&live.sandbox, secret)?;
    }
    trust_proxy(live).map(|()| placeholder)
}

/// The first secret or fixed header makes the CA, which later processes must trust.
fn trust_proxy(live: &Live) -> Result<()> {
    let proxy = live.network.inside();
    live.sandbox.place(
        proxy.files.into_iter().map(|(path, text)| GeneratedFile::new(path, text)).collect(),
    )?;
    lock(&live.own_env).extend(proxy.variables);
    Ok(())
}

pub(super) fn serve(keeper: &Arc<Keeper>, client: Client, ask: Ask) {
    let client = Arc::new(client);
    let served = keeper.ready().map_err(Fault::from);
    if let Err(fault) = served.and_then(|live| answer(keeper, &live, &client, ask)) {
        reply(&client, Err::<(), _>(fault));
    }
}

fn answer(keeper: &Arc<Keeper>, live: &Arc<Live>, client: &Arc<Client>, ask: Ask) -> Outcome<()> {
    let Residents { processes, watchers, samples, .. } = &live.residents;
    match ask {
        Ask::Freeze(time) => reply(client, freeze(keeper, live, time)),
        Ask::Thaw(time) => reply(client, thaw(keeper, live, time)),
        Ask::Kill => {
            reply(client, Ok(()));
            keeper.tell(Happening::End(Ending::Stopped, None));
            keeper.tell(Happening::Hurry);
        }
        Ask::Samples => reply(client, samples.until_now(live)),
        Ask::ReplaceNetwork(rules) => reply(client, Ok(replace_network(live, rules)?)),
        Ask::Lend(loan) => reply(client, Ok(lend(keeper, live, loan)?)),
        _ if is_frozen(keeper) => return Err(Fault::gone()),
        Ask::SetTimeout { timeout, may_shorten } => {
            let _turn = lock(&live.residents.turn);
            if is_frozen(keeper) {
                return Err(Fault::gone());
            }
            let left = until(keeper.run.read(|entry| entry.record.deadline));
            let timeout = if may_shorten { timeout } else { timeout.max(left) };
            reply(client, set_deadline(keeper, timeout, None));
        }
        Ask::Start(request) => processes::start(keeper, live, client, request)?,
        Ask::Follow(process) => processes.find(&process)?.follow(client),
        Ask::Processes => reply(client, Ok(processes.list())),
        Ask::Feed(process) => {
            let input = client.hear_bytes().unwrap_or_default();
            reply(client, processes.find(&process)?.feed(&input));
        }
        Ask::CloseInput(process) => reply(client, processes.find(&process)?.close_input()),
        Ask::Resize(process, size) => reply(client, processes.find(&process)?.resize(size)),
        Ask::Signal(process, signal) => {
            processes.find(&process)?.remote.signal(signal);
            reply(client, Ok(()));
        }
        Ask::Files(user) => files::carry(keeper, live, client, user.as_deref())?,
        Ask::StartWatcher(user, watch) => {
            reply(client, watchers.start(live, user.as_deref(), watch));
        }
        Ask::PollWatcher(id) => reply(client, watchers.poll(&id)),
        Ask::RemoveWatcher(id) => reply(client, watchers.remove(&id)),
    }
    Ok(())
}

fn reply(client: &Client, outcome: Outcome<impl Serialize>) {
    client.send(&Reply::Value(serde_json::to_value(outcome).unwrap_or_default()));
}

/// Pauses a sandbox whose lease asks for that at its deadline. Says whether the sandbox goes on.
pub(super) fn freeze_at_deadline(keeper: &Keeper) -> bool {
    let duties = keeper.run.request.internal.e2b.as_ref();
    let Some(time) = duties.and_then(|duties| duties.frozen_at_deadline) else { return false };
    let has_started = keeper.run.read(|entry| entry.progress.has_run);
    has_started && keeper.live().is_ok_and(|live| matches!(freeze(keeper, &live, time), Ok(true)))
}

fn is_frozen(keeper: &Keeper) -> bool {
    keeper.run.read(|entry| entry.record.paused_at.is_some())
}

/// Says whether the sandbox was running.
fn freeze(keeper: &Keeper, live: &Live, time: Duration) -> Outcome<bool> {
    let _turn = lock(&live.residents.turn);
    if is_frozen(keeper) {
        return Ok(false);
    }
    set_deadline(keeper, time, Some(Timestamp::now()))?;
    live.residents.processes.dismiss_followers();
    live.sandbox.freeze(true).map_err(|_| Fault::gone())?;
    Ok(true)
}

fn thaw(keeper: &Keeper, live: &Live, time: Duration) -> Outcome<()> {
    let _turn = lock(&live.residents.turn);
    set_deadline(keeper, time, None)?;
    live.sandbox.freeze(false).map_err(|_| Fault::gone())
}

fn set_deadline(keeper: &Keeper, time: Duration, paused_at: Option<Timestamp>) -> Outcome<()> {
    keeper.run.update_with(|_, entry| {
        if entry.record.ending.is_some() {
            return Err(keeper.has_ended());
        }
        let (deadline, last) = (after(Timestamp::now(), time), entry.progress.last_deadline);
        // A pause that ends sooner only drops its memory sooner.
        let deadline = paused_at.and(last).map_or(deadline, |last| deadline.min(last));
        (entry.record.deadline, entry.record.paused_at) = (deadline, paused_at);
        entry.progress.check_deadline(deadline)
    })?;
    keeper.tell(Happening::Hurry);
    Ok(())
}

/// Describes `argv` as `user` runs it, starting in that user's home.
fn command_as(live: &Live, user: Option<&str>, argv: Vec<String>) -> Outcome<Command> {
    let unknown =
        |name: &str| Fault::new(FaultKind::UnknownUser, format_args!("there is no user {name:?}"));
    let user = user.map(|name| name.parse().map_err(|_| unknown(name))).transpose()?;
    let mut command = live.command_as(user, argv, None);
    command.cwd = PathBuf::from(USER_HOME);
    Ok(command)
}

fn spawn(live: &Live, command: Command) -> Outcome<Process> {
    use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    live.sandbox.spawn(command).map_err(|error| match &error {
        stowbox_sandbox::Error::Gone(_) => Fault::gone(),
        stowbox_sandbox::Error::Step { source, .. }
            if matches!(source.kind(), NotFound | NotADirectory | PermissionDenied) =>
        {
            Fault::invalid(crate::model::error::Error::from(error))
        }
        _ => crate::model::error::Error::from(error).into(),
    })
}
