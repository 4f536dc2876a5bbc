//! The request that continues an earlier run: its branch, its workspace, its conversation.

use stowbox_git::Remote;
use stowbox_model::error::{Error, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::record::{Ending, Record, State};
use stowbox_model::request::{Lineage, Resume, RunRequest};

use super::Requests;
use crate::run::thread;

impl Requests<'_> {
    /// Returns a request that continues an ended run with its options, workspace, branch and
    /// conversation. Variables come from the present settings, whose hosts and secrets are added.
    /// So does the check, unless an option gave it.
    pub(crate) fn continuation(&self, id: &str, is_for_agent: bool) -> Result<RunRequest> {
        let named = self.engine.runs().get(id)?;
        if named.ending.is_none() && (named.keeper_pid.is_some() || named.state == State::Queued) {
            let id = named.id;
            let hint = format!("Give it a task with `--in {id}`, or `stowbox stop {id}` first.");
            return Err(Error::conflict(format_args!("{id} is still running")).with_hint(hint));
        }
        let named = self.engine.runs().stop(named.id.as_str(), &|_| {})?;
        let database = self.engine.database()?;

        // Continuing any run of a thread means continuing its last.
        let runs = database.runs_of_thread(&named.thread)?;
        let started = runs.iter().find(|run| run.record.ending != Some(Ending::StartFailed));
        let mut last = started.map_or(named, |run| run.record.clone());
        if last.state == State::Undelivered {
            // Its commits are in the workspace, so the new run delivers them if this fails too.
            last = self.engine.runs().deliver(last.id.as_str(), &|_| {})?;
        }

        let (mut earlier, _) = database.request(&last.id)?;
        let present =
            self.engine.projects().defaults_in(None, earlier.sandbox.project.as_deref())?;
        // The settings' check is for agents. A command keeps a check only if the branch has one.
        if earlier.job.is_check_from_settings
            && (is_for_agent || earlier.job.check.is_some())
            && self.are_about_same_project(&present, &earlier)
        {
            earlier.job.check = present.job.check.clone().or(earlier.job.check);
        }
        earlier.sandbox.allow.retain(|rule| !present.sandbox.allow.contains(rule));
        earlier.sandbox.allow.extend(present.sandbox.allow);
        earlier.sandbox.secrets.extend(present.sandbox.secrets);
        earlier.sandbox.setup_secrets = present.sandbox.setup_secrets;
        let own = std::mem::replace(&mut earlier.git.commits, present.git.commits);
        if !self.engine.principal.is_served() {
            // A variable may have set these, and a branch that is half signed passes no rule.
            let commits = &mut earlier.git.commits;
            commits.signoff |= own.signoff;
            commits.signing_key = commits.signing_key.take().or(own.signing_key);
            commits.co_author = commits.co_author.take().or(own.co_author);
        }
        if earlier.git.read_only {
            // That implied `no_push` for the one run, and the thread keeps what it had before.
            let mut runs = database.runs_of_thread(&last.thread)?.into_iter();
            let writer = runs.find(|entry| !entry.record.read_only);
            let request = writer.map(|entry| database.request(&entry.record.id)).transpose()?;
            earlier.git.no_push = request.is_some_and(|(request, _)| request.git.no_push);
        }
        earlier.git.pr = present.git.pr;
        if let Some(fork) = &last.fork {
            self.engine.workspaces().adopt_fork(&last.workspace, fork, &earlier.sandbox)?;
        }
        let workspace = workspace_with_work(&last).clone();
        let is_named = database.workspace(&workspace)?.is_some_and(|row| row.is_named);
        let RunRequest { job, git, sandbox, internal } = &mut earlier;
        (job.command, job.task, job.attach) = (Vec::new(), None, Vec::new());
        job.resume = Some(last.conversation_id.map_or(Resume::Latest, Resume::Session));
        git.branch = thread::branch_of(&database.entry(&last.id)?).cloned().or(git.branch.take());
        (sandbox.workspace, sandbox.publish) = (Some(workspace), Vec::new());
        sandbox.env = present.sandbox.env;
        (internal.e2b, internal.trigger) = (None, None);
        let (continues, is_workspace_unnamed) = (Some(last.id), !is_named);
        internal.lineage = Lineage { continues, is_workspace_unnamed, ..Lineage::default() };
        Ok(earlier)
    }

    /// The settings are those of the present folder, which may be another project's.
    fn are_about_same_project(&self, present: &RunRequest, earlier: &RunRequest) -> bool {
        let cwd = &self.engine.cwd;
        let is_same = |(present, earlier)| {
            Remote::parse(earlier, cwd).is_ok_and(|(remote, _)| remote.is_named_by(present, cwd))
        };
        let repos = present.git.repo.as_deref().zip(earlier.git.repo.as_deref());
        present.sandbox.project == earlier.sandbox.project && repos.is_none_or(is_same)
    }
}

fn workspace_with_work(record: &Record) -> &WorkspaceName {
    record.fork.as_ref().unwrap_or(&record.workspace)
}
