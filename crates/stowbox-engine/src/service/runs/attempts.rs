//! Several tries at one task: set up once, fork, run them all at once, and deliver the best.
//!
//! Each attempt is an ordinary run that ends `undelivered` until it is chosen or rejected. So if
//! this process dies, every attempt's work is kept and shown, and `deliver` chooses one.

use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_agents::AgentKind;
use stowbox_model::duration::after;
use stowbox_model::error::{Error, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::notes::Notes;
use stowbox_model::protocol::Attachment;
use stowbox_model::record::{Ending, Record};
use stowbox_model::request::RunRequest;

use super::Runs;
use crate::config::credentials::Credentials;
use crate::placement::Redelivery;
use crate::service::session::{SessionControl, Update};
use crate::service::workspaces::WorkspaceRef;
use crate::state::database::WorkspaceRow;

const MOST_ATTEMPTS: usize = 16;

/// How one attempt differs from the request.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Variant {
    /// Another agent.
    pub agent: Option<AgentKind>,
    /// Another model.
    pub model: Option<String>,
}

impl Variant {
    /// Returns one for each attempt, taking the agents and models in turn, or none for a plain run.
    /// Without `attempts`, there are as many as it takes to use them all.
    pub fn plan(
        agents: &[AgentKind],
        models: &[String],
        attempts: Option<u8>,
    ) -> Result<Vec<Self>> {
        let listed = agents.len().max(models.len());
        let count = attempts.map_or(listed, usize::from);
        if attempts == Some(0) || count < listed {
            return Err(Error::invalid(
                "--attempts must be at least 1 and cover every agent and model",
            ));
        }
        let (mut agents, mut models) = (agents.iter().cycle(), models.iter().cycle());
        let variant = |_| Self { agent: agents.next().copied(), model: models.next().cloned() };
        Ok(if count > 1 { (0..count).map(variant).collect() } else { Vec::new() })
    }
}

/// The chosen attempt's record, with all of them beside it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attempts {
    /// The one that was delivered.
    #[serde(flatten)]
    pub chosen: Record,
    /// Every attempt, in order.
    pub attempts: Vec<Record>,
}

impl Runs<'_> {
    /// Runs `request` once for each variant. `on_update` gets the number of the attempt, counting
    /// from 1, or 0 for what they share.
    pub fn attempts(
        &self,
        request: RunRequest,
        variants: Vec<Variant>,
        control: &SessionControl,
        on_update: &(dyn Fn(usize, Update) + Sync),
    ) -> Result<Attempts> {
        let requests = self.plan_attempts(request, variants)?;
        let run = |number: usize, request| {
            self.start(request, Attachment::Pipes)?
                .controlled_by(control)
                .wait(|update| on_update(number, update))
        };

        let mut shared = requests[0].clone();
        (shared.git.no_push, shared.job.on_finish, shared.sandbox.rm) = (true, None, false);
        shared.run_command(vec!["true".into()]);
        let shared = run(0, shared)?;
        if shared.status() != 0 {
            return Ok(Attempts { chosen: shared, attempts: Vec::new() });
        }
        let notes = |note: &str| on_update(0, Update::Note(note.into()));
        let source = WorkspaceRef { workspace: shared.workspace, checkpoint: None };
        for fork in requests[1..].iter().filter_map(|request| request.sandbox.workspace.as_ref()) {
            let workspaces = self.engine.workspaces().with_notes(&notes, &notes);
            workspaces.with_random_names().fork(&source, fork)?;
            self.let_expire(fork, requests[0].sandbox.keep)?;
        }

        let ended: Vec<Result<Record>> = thread::scope(|scope| {
            let spawn = |(number, request)| {
                let span = tracing::Span::current();
                scope.spawn(move || span.in_scope(|| run(number, request)))
            };
            let runs: Vec<_> = (1..).zip(requests).map(spawn).collect();
            runs.into_iter()
                .map(|run| run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        if let Some(Err(error)) = ended.first().filter(|_| ended.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let tell = |error: &Error| notes(&format!("An attempt could not start: {error}"));
        let ended: Vec<_> =
            ended.into_iter().filter_map(|result| result.inspect_err(tell).ok()).collect();
        let best = (0..ended.len()).min_by_key(|index| rank(&ended[*index])).unwrap_or(0);
        let decide = |index: usize| self.decide(&ended[index].id, index == best, &notes);
        let attempts = (0..ended.len()).map(decide).collect::<Result<Vec<_>>>()?;
        Ok(Attempts { chosen: attempts[best].clone(), attempts })
    }

    /// Returns a validated request for each attempt.
    fn plan_attempts(
        &self,
        mut request: RunRequest,
        variants: Vec<Variant>,
    ) -> Result<Vec<RunRequest>> {
        if variants.is_empty() {
            return Err(Error::invalid("a single attempt is a plain run"));
        }
        if variants.len() > MOST_ATTEMPTS {
            return Err(Error::invalid(format_args!(
                "--attempts takes a number from 1 to {MOST_ATTEMPTS}"
            )));
        }
        let RunRequest { git, sandbox, .. } = &request;
        if git.repo.is_none() || sandbox.workspace.is_some() || sandbox.home.is_some() {
            return Err(Error::invalid(
                "--attempts needs --repo, and makes its own workspaces and homes",
            ));
        }
        let group = RunId::random()?;
        let branch = request.new_branch(&group, str::to_owned);
        request.git.branch.get_or_insert(branch);
        request.internal.lineage.is_attempt = true;
        request.internal.lineage.is_workspace_unnamed = true;
        let plan = |(number, variant): (usize, Variant)| {
            let mut attempt = request.clone();
            attempt.sandbox.workspace = Some(format!("{}-{number}", &group.as_str()[..8]).parse()?);
            attempt.sandbox.env.insert("STOWBOX_ATTEMPT".into(), number.to_string());
            (attempt.job.agent, attempt.job.model) =
                (variant.agent.or(attempt.job.agent), variant.model.or(attempt.job.model));
            attempt.check(false)?;
            crate::run::agents::credential_for(&self.engine.home, &attempt, &self.engine.variables)
                .map(|_| attempt)
        };
        (1..).zip(variants).map(plan).collect()
    }

    /// A fork is the user's to keep, but one for an attempt that never starts should not stay for
    /// ever.
    fn let_expire(&self, name: &WorkspaceName, keep: Duration) -> Result<()> {
        let (database, expires_at) = (self.engine.database()?, Some(after(Timestamp::now(), keep)));
        let row = database.workspace(name)?;
        row.into_iter().try_for_each(|row| {
            let expires_at = expires_at.filter(|_| !row.has_unpushed_work);
            database.save_workspace(&WorkspaceRow { is_named: false, expires_at, ..row })
        })
    }

    fn decide(&self, id: &RunId, is_chosen: bool, notes: Notes) -> Result<Record> {
        let update_credentials =
            &|sealed: &mut Credentials| sealed.variables = self.engine.variables_for_child();
        self.engine.placement.deliver(id, Redelivery { is_chosen, update_credentials }, notes)
    }
}

/// Lower is better: one that passed and changed something, with the smallest change and the fewest
/// tokens.
fn rank(record: &Record) -> impl Ord + use<> {
    let has_passed = record.ending == Some(Ending::Exited) && record.exit_code == Some(0);
    let size = record.changes.map(|size| size.insertions + size.deletions);
    (size.is_none(), !has_passed, size, record.usage.map(|usage| usage.counted()))
}
