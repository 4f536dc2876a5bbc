//! An agent at work in a sandbox: its install, its brokered key, and its turns.

use std::io::Write;
use std::sync::Arc;
use std::thread;

use stowbox_agents::{AgentSetup, Credential, Event, Injection, Layout, Plan, Turn};
use stowbox_egress::{HostRule, Scope, Secret, Transport};
use stowbox_files::Root;
use stowbox_sandbox::{Bind, File, Spec};

use super::Keeper;
use super::job::JobEnd;
use super::start::Live;
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::log::Stream;
use crate::protocol::Reply;
use crate::relay::relay;
use crate::run::Run;
use crate::{agents, http, injection, lock};

/// As much of an agent's stderr as can explain its failure.
const STDERR_TAIL_BYTES: usize = 8 << 10;

pub(super) struct Agent {
    pub(super) plan: Plan,
    pub(super) secret: Secret,
}

impl Agent {
    pub(super) fn prepare(keeper: &Keeper, credential: Credential) -> Result<Self> {
        let run = &keeper.run;
        let kind = run.request.agent.ok_or_else(|| Error::invalid("the run has no agent"))?;
        let (version, variables) =
            (run.request.agent_settings.version_of(kind), run.credentials.marked(&run.id));
        let installed = agents::install(&run.home, kind, version, &variables, &|note| {
            keeper.client.note(note)
        })?;
        let injection = Injection {
            context: context(run),
            home_is_users: run.request.home.is_some(),
            ..Injection::default()
        };
        let setup = AgentSetup { installed: &installed, credential: &credential, hook: &[] };
        let plan = Plan::new(&injection, &Layout::default(), Some(setup))?;
        Ok(Self { plan, secret: broker(run, credential)? })
    }

    /// Adds the agent's program and read-only files to a sandbox.
    pub(super) fn furnish(&self, spec: &mut Spec) {
        spec.binds.extend(
            self.plan.mounts.iter().map(|mount| Bind::new(&mount.source, &mount.target, false)),
        );
        spec.files.extend(self.plan.files.iter().map(|file| File {
            path: file.path.clone(),
            content: file.bytes.clone(),
            executable: file.mode & 0o100 != 0,
        }));
    }

    pub(super) fn work(&self, keeper: &Keeper, live: &Live) -> Result<JobEnd> {
        let run = &keeper.run;
        let turn =
            Turn { prompt: run.request.task.as_deref().unwrap_or_default(), ..Turn::default() };
        let mut launch = self.plan.launch(&turn, &injection::open(run, Root::Home)?)?;
        let mut command = live.command(launch.argv, None);
        command.env.extend(launch.env);
        let mut process = keeper.spawn_job(live, command)?;
        if let Some(mut stdin) = process.stdin.take() {
            // An agent that does not read its prompt fails by itself.
            thread::spawn(move || stdin.write_all(&launch.stdin));
        }

        let mut stderr = Vec::new();
        let exit = relay(process, &live.masker, |stream, bytes| match stream {
            Stream::Stdout => {
                launch.events.push(bytes).into_iter().for_each(|event| keeper.event(event))
            }
            Stream::Stderr => {
                stderr.extend(bytes);
                stderr.drain(..stderr.len().saturating_sub(STDERR_TAIL_BYTES));
                lock(&keeper.log).output(stream, bytes);
            }
        });
        let (events, outcome) =
            launch.events.finish(exit.code(), &String::from_utf8_lossy(&stderr));
        events.into_iter().for_each(|event| keeper.event(event));
        run.amend(|entry| entry.record.last_words = outcome.last_words);

        let error = outcome.error.map(|cause| Error::new(ErrorKind::Failed, cause));
        let exit_code = match exit {
            stowbox_sandbox::Exit::Code(_) => i32::from(error.is_some()),
            signal => signal.code(),
        };
        Ok(JobEnd { exit_code: Some(exit_code), error, ..JobEnd::of(exit) })
    }
}

impl Keeper {
    fn event(&self, event: Event) {
        lock(&self.log).event(&event);
        self.client.send(&Reply::Event(event));
    }
}

/// What the agent is told about this run before it starts.
fn context(run: &Run) -> String {
    match run.read(|entry| entry.record.branch.clone()) {
        Some(branch) if run.request.repo.is_some() => {
            format!(
                "Your branch is `{branch}`. Commit to it; it is the only branch that you can push.\n"
            )
        }
        Some(branch) => {
            format!("What you commit is handed to the user as the branch `{branch}`.\n")
        }
        None => String::new(),
    }
}

/// Has the proxy add the model's key, which stays outside.
fn broker(run: &Run, credential: Credential) -> Result<Secret> {
    let endpoint = credential.endpoint();
    let is_plain = credential.endpoint_is_users() && endpoint.scheme() == "http";
    let variables = run.credentials.variables.clone();
    Ok(Secret {
        name: credential.description().to_owned(),
        placeholder: credential.placeholder().to_owned(),
        hosts: vec![HostRule::for_url(endpoint).cannot("use the model's base URL")?],
        transport: if is_plain { Transport::Http } else { Transport::Https },
        scope: Scope::Model,
        value: Arc::new(move || {
            Ok(credential.current(|| Ok(http::client(&variables)?)).map_err(Error::from)?)
        }),
    })
}
