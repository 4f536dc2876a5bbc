//! Answers the calls of the sandbox API, which E2B, MCP and the SDK use.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use stowbox_egress::{Secret, SecretScope, Transport};
use stowbox_model::duration::{after, until};
use stowbox_model::error::Result;
use stowbox_model::record::Ending;
use stowbox_model::sandbox_api::error::{OpError, OpResult};
use stowbox_model::sandbox_api::{NetworkRules, SandboxOp, TemporarySecret};
use stowbox_sandbox::{Bind, GeneratedFile, Spec};
use stowbox_util::lock;

use super::command::LOGIN_PATH;
use super::files::{self, Watchers};
use super::processes::ProcessTable;
use super::samples::SampleHistory;
use crate::keeper::client::Client;
use crate::keeper::event::{KeeperEvent, ending_error};
use crate::keeper::sandbox::RunningSandbox;
use crate::keeper::shared::Keeper;
use crate::run::handle::Run;

/// The API's state, which outlasts each caller's connection.
#[derive(Default)]
pub(crate) struct SandboxApi {
    processes: ProcessTable,
    watchers: Watchers,
    samples: SampleHistory,
    /// Held while the sandbox is frozen or thawed, or its deadline moved.
    deadline_lock: Mutex<()>,
}

impl SandboxApi {
    /// Gives an E2B sandbox its volumes, and login shells that keep their `PATH`.
    pub(crate) fn configure(run: &Run, spec: &mut Spec) {
        let volumes = run.request.internal.e2b.iter().flat_map(|config| &config.volumes);
        spec.binds.extend(volumes.map(|(folder, target)| Bind::new(folder, target, true)));
        if run.request.internal.e2b.is_some() && run.request.sandbox.has_image() {
            let script = format!("PATH=${{{LOGIN_PATH}:-$PATH}}\n");
            spec.files.push(GeneratedFile::new("/etc/profile.d/00-stowbox.sh", script));
        }
    }

    /// Applies an E2B sandbox's network rules and starts sampling, before anything can run in it.
    pub(crate) fn start(
        self: &Arc<Self>,
        keeper: &Arc<Keeper>,
        running: &RunningSandbox,
    ) -> Result<()> {
        let request = &keeper.run.request;
        let Some(config) = &request.internal.e2b else { return Ok(()) };
        let api = Arc::clone(self);
        keeper.spawn(move |keeper| api.samples.collect(&keeper));
        let (addresses, headers) = (config.addresses.clone(), config.headers.clone());
        let rules = NetworkRules { allow: request.sandbox.allow.clone(), addresses, headers };
        replace_network(running, rules)
    }

    pub(crate) fn serve(&self, keeper: &Arc<Keeper>, client: &Arc<Client>, ask: SandboxOp) {
        let served = keeper.ready().map_err(OpError::from);
        if let Err(fault) = served.and_then(|running| self.answer(keeper, &running, client, ask)) {
            client.reply(Err::<(), _>(fault));
        }
    }

    fn answer(
        &self,
        keeper: &Arc<Keeper>,
        running: &Arc<RunningSandbox>,
        client: &Arc<Client>,
        ask: SandboxOp,
    ) -> OpResult<()> {
        let Self { processes, watchers, samples, .. } = self;
        match ask {
            SandboxOp::Freeze(time) => client.reply(self.freeze(keeper, running, time)),
            SandboxOp::Thaw(time) => client.reply(self.thaw(keeper, running, time)),
            SandboxOp::Kill => {
                client.reply(Ok(()));
                keeper.notify(KeeperEvent::End(Ending::Stopped, None));
                keeper.notify(KeeperEvent::SkipGrace);
            }
            SandboxOp::Samples => client.reply(samples.until_now(running)),
            SandboxOp::ReplaceNetwork(rules) => client.reply(Ok(replace_network(running, rules)?)),
            SandboxOp::AddSecret(loan) => client.reply(Ok(broker_secret(keeper, running, loan)?)),
            _ if keeper.is_frozen() => return Err(OpError::gone()),
            SandboxOp::SetTimeout { timeout, may_shorten } => {
                let _guard = lock(&self.deadline_lock);
                if keeper.is_frozen() {
                    return Err(OpError::gone());
                }
                let left = until(keeper.run.read(|entry| entry.record.deadline));
                let timeout = if may_shorten { timeout } else { timeout.max(left) };
                client.reply(set_deadline(keeper, timeout, None));
            }
            SandboxOp::Start(request) => processes.start(keeper, running, client, request)?,
            SandboxOp::Follow(process) => processes.find(&process)?.follow(client),
            SandboxOp::Processes => client.reply(Ok(processes.list())),
            SandboxOp::WriteInput(process) => {
                let input = client.receive_bytes().unwrap_or_default();
                client.reply(processes.find(&process)?.write_input(&input));
            }
            SandboxOp::CloseInput(process) => client.reply(processes.find(&process)?.close_input()),
            SandboxOp::Resize(process, size) => {
                client.reply(processes.find(&process)?.resize(size))
            }
            SandboxOp::Signal(process, signal) => {
                processes.find(&process)?.signaller.signal(signal);
                client.reply(Ok(()));
            }
            SandboxOp::Files(user) => files::relay(keeper, running, client, user.as_deref())?,
            SandboxOp::StartWatcher(user, watch) => {
                client.reply(watchers.start(running, user.as_deref(), watch));
            }
            SandboxOp::PollWatcher(id) => client.reply(watchers.poll(&id)),
            SandboxOp::RemoveWatcher(id) => client.reply(watchers.remove(&id)),
        }
        Ok(())
    }

    /// Pauses an E2B sandbox that is set to pause at its deadline, and says whether it did.
    pub(crate) fn freeze_at_deadline(&self, keeper: &Keeper) -> bool {
        let config = keeper.run.request.internal.e2b.as_ref();
        let Some(time) = config.and_then(|config| config.frozen_at_deadline) else { return false };
        let has_started = keeper.run.read(|entry| entry.progress.has_run);
        has_started
            && keeper.running().is_ok_and(|it| matches!(self.freeze(keeper, &it, time), Ok(true)))
    }

    /// Says whether the sandbox was running.
    fn freeze(&self, keeper: &Keeper, running: &RunningSandbox, time: Duration) -> OpResult<bool> {
        let _guard = lock(&self.deadline_lock);
        if keeper.is_frozen() {
            return Ok(false);
        }
        set_deadline(keeper, time, Some(Timestamp::now()))?;
        self.processes.detach_followers();
        running.sandbox.freeze(true).map_err(|_| OpError::gone())?;
        Ok(true)
    }

    fn thaw(&self, keeper: &Keeper, running: &RunningSandbox, time: Duration) -> OpResult<()> {
        let _guard = lock(&self.deadline_lock);
        set_deadline(keeper, time, None)?;
        running.sandbox.freeze(false).map_err(|_| OpError::gone())
    }
}

fn replace_network(running: &RunningSandbox, rules: NetworkRules) -> Result<()> {
    let ends_tls = !rules.headers.is_empty();
    running.network.replace(&running.sandbox, rules)?;
    if ends_tls { trust_proxy(running) } else { Ok(()) }
}

fn broker_secret(
    keeper: &Keeper,
    running: &RunningSandbox,
    loan: TemporarySecret,
) -> Result<String> {
    let hosts = vec![keeper.run.request.internal.narrow(loan.host)];
    // The name keeps it from replacing one of the run's own secrets.
    let secret = Secret {
        transport: if loan.is_plain { Transport::Http } else { Transport::Https },
        ..Secret::new(format!("the caller's {}", loan.name), hosts, loan.value.into())?
    };
    let placeholder = secret.placeholder.clone();
    if loan.is_model_key {
        // The caller runs the agent, and keeps its own budget.
        let key = Secret { scope: SecretScope::Model, ..secret };
        running.network.add_model(&running.sandbox, key, u64::MAX)?;
    } else {
        running.network.add_secret(&running.sandbox, secret)?;
    }
    trust_proxy(running).map(|()| placeholder)
}

/// The first secret or fixed header makes the CA, which later processes must trust.
fn trust_proxy(running: &RunningSandbox) -> Result<()> {
    let proxy = running.network.inside();
    let files = proxy.files.into_iter().map(|(path, text)| GeneratedFile::new(path, text));
    running.sandbox.place(files.collect())?;
    lock(&running.own_env).extend(proxy.variables);
    Ok(())
}

fn set_deadline(keeper: &Keeper, time: Duration, paused_at: Option<Timestamp>) -> OpResult<()> {
    keeper.run.update_with(|_, entry| {
        if entry.record.ending.is_some() {
            return Err(ending_error(&keeper.run));
        }
        let (deadline, last) = (after(Timestamp::now(), time), entry.progress.last_deadline);
        // A pause that ends sooner only drops its memory sooner.
        let deadline = paused_at.and(last).map_or(deadline, |last| deadline.min(last));
        (entry.record.deadline, entry.record.paused_at) = (deadline, paused_at);
        entry.progress.check_deadline(deadline)
    })?;
    keeper.notify(KeeperEvent::DeadlineChanged);
    Ok(())
}
