//! Makes a request of the settings, an earlier run and a caller's options.

mod continuation;
mod pull_request;

use stowbox_git::Remote;
use stowbox_git::forge::PullRequestUrl;
use stowbox_model::error::{Error, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::request::{GitSpec, RunOptions, RunRequest};

use super::engine::handle;
use crate::run::conversations;
use crate::run::workspace::Workspace;
use crate::state::database::WorkspaceRow;

/// How many forks of forks are followed in search of their repository.
const MAX_ANCESTORS: usize = 32;

handle! {
    /// Builds run requests from the settings, an earlier run and a caller's options.
    pub fn requests() -> Requests
}

impl Requests<'_> {
    /// Returns the request for a run with these options. An agent's task in a workspace that holds
    /// a clone is for that repository.
    pub fn for_run(&self, options: RunOptions) -> Result<RunRequest> {
        let is_task = options.task.is_some() && options.command.is_empty();
        let base =
            self.base(&options, is_task && options.repo.is_none() && options.dir.is_none())?;
        self.with_job(options.apply_to(base)?)
    }

    /// Returns the request for a run that its workspace gives no repository, unless that is a fork:
    /// a run on a terminal, or for a mail.
    pub fn for_run_as_configured(&self, options: RunOptions) -> Result<RunRequest> {
        let base = self.base(&options, false)?;
        self.with_job(options.apply_to(base)?)
    }

    /// Returns the request for a sandbox with these options and no job.
    pub fn for_sandbox(&self, options: RunOptions) -> Result<RunRequest> {
        let RunOptions {
            agent, model, resume, continues, check, check_retries, max_tokens, ..
        } = &options;
        let for_a_job = [
            ("command", !options.command.is_empty()),
            ("agent", agent.is_some()),
            ("model", model.is_some()),
            ("resume", resume.is_some()),
            ("continue", continues.is_some()),
            ("check", check.is_some()),
            ("check_retries", check_retries.is_some()),
            ("max_tokens", max_tokens.is_some()),
            ("read_only", options.read_only),
        ];
        if let Some((name, _)) = for_a_job.iter().find(|(_, is_given)| *is_given) {
            return Err(Error::invalid(format_args!("a sandbox has no job, and so no `{name}`"))
                .with_hint("Start a run, or give the sandbox a task once it is up."));
        }
        let base = self.base(&options, false)?;
        options.apply_to(base)
    }

    /// Returns the request for a container of the Files API. Its `workspace` may be an earlier
    /// container's id, and is kept even if it stays empty, since files can be put there later.
    pub fn for_container(&self, mut options: RunOptions) -> Result<RunRequest> {
        if let Some(earlier) =
            options.workspace.take_if(|name| RunId::parse(name.as_str()).is_some())
        {
            let workspace = self.engine.runs().workspace_of(earlier.as_str())?;
            options.workspace = Some(self.engine.workspaces().summary(&workspace)?.name);
        }
        let mut request = self.for_sandbox(options)?;
        request.internal.lineage.keeps_empty_workspace = true;
        Ok(request)
    }

    /// Returns the request for a job in the running sandbox `id`.
    pub fn for_task(&self, id: &str, options: RunOptions) -> Result<RunRequest> {
        if options != options.job() {
            return Err(Error::invalid("--in takes only the options of the job")
                .with_hint("Give the others to `stowbox create`."));
        }
        let sandbox = self.engine.runs().get(id)?;
        let options = RunOptions { project: sandbox.project, ..options };
        let mut base = self.base(&options, false)?;
        base.sandbox.workspace = Some(sandbox.workspace);
        self.with_job(options.apply_to(base)?)
    }

    fn base(&self, options: &RunOptions, adopts_clone: bool) -> Result<RunRequest> {
        match &options.continues {
            Some(_) if options.workspace.is_some() => {
                Err(Error::invalid("a run that is continued has its workspace already"))
            }
            Some(name) => {
                let id = match PullRequestUrl::parse(name) {
                    Some(url) => match self.engine.review().run_of(&url)? {
                        Some(record) => record.id.to_string(),
                        None => return self.on_pull_request(&url, options),
                    },
                    None if name.contains('/') => {
                        return Err(Error::invalid(
                            "--continue takes a run's id or a pull request's URL",
                        ));
                    }
                    None => name.clone(),
                };
                self.continuation(&id, options.command.is_empty())
            }
            None => {
                let (project, workspace) = (options.project.as_deref(), options.workspace.as_ref());
                let usual = self.defaults(project, workspace, adopts_clone);
                usual.map(|usual| if options.bare { usual.bare() } else { usual })
            }
        }
    }

    fn with_job(&self, mut request: RunRequest) -> Result<RunRequest> {
        if request.job.command.is_empty() {
            self.choose_agent(&mut request)?;
        }
        Ok(request)
    }

    /// Returns what the settings ask of a run of `project` on `workspace`. Their repository is left
    /// out where it would publish what nobody asked to: an earlier run's unnamed workspace, or one
    /// with other content.
    pub fn defaults_on(
        &self,
        project: Option<&str>,
        workspace: Option<&WorkspaceName>,
    ) -> Result<RunRequest> {
        self.defaults(project, workspace, false)
    }

    /// With `adopts_clone`, any workspace that holds a clone gives the run its repository.
    fn defaults(
        &self,
        project: Option<&str>,
        workspace: Option<&WorkspaceName>,
        adopts_clone: bool,
    ) -> Result<RunRequest> {
        let row =
            workspace.map(|name| self.engine.database()?.workspace(name)).transpose()?.flatten();
        let inherited = row.as_ref().and_then(|row| row.project.as_deref());
        let mut request = self.engine.projects().defaults_in(project, inherited)?;
        let Some(row) = row else { return Ok(request) };
        let fits = |repo: &String| match &row.repo {
            Some(own) => {
                Remote::parse(repo, &self.engine.cwd).is_ok_and(|(remote, _)| remote == *own)
            }
            None => {
                row.forked_from.is_none()
                    && Workspace::new(&self.engine.home, row.name.clone())
                        .is_project_untouched(None)
            }
        };
        let is_adopted = adopts_clone && row.repo.is_some() && row.dir.is_none();
        request.git.repo.take_if(|repo| !row.is_named || !fits(repo));
        let is_fork = row.is_named && row.forked_from.is_some();
        if request.git.repo.is_none() && (is_fork || is_adopted) {
            self.inherit_repository(&row, &mut request.git)?;
        }
        Ok(request)
    }

    /// Gives a run the repository of its workspace's last one, or else of a fork's source's, with the
    /// base and the restrictions that it had there.
    fn inherit_repository(&self, own: &WorkspaceRow, git: &mut GitSpec) -> Result<()> {
        let database = self.engine.database()?;
        let mut row = own.repo.as_ref().map(|_| own.clone());
        for _ in 0..MAX_ANCESTORS {
            let Some(WorkspaceRow { name, forked_from, .. }) = row else { break };
            let runs = database.runs_on(&name)?;
            if let Some(last) =
                runs.iter().find(|it| it.record.repo == own.repo && !it.record.read_only)
            {
                let earlier = database.request(&last.record.id)?.0.git;
                (git.repo, git.base, git.only) = (earlier.repo, earlier.base, earlier.only);
                (git.forge, git.is_forge_unbound) = (earlier.forge, earlier.is_forge_unbound);
                git.forge_url = earlier.forge_url;
                git.no_push |= earlier.no_push;
                git.no_pr |= earlier.no_pr;
                git.via_fork |= earlier.via_fork;
                break;
            }
            // A source that has expired has no row, but its runs are still on record.
            let source = |name: WorkspaceName| {
                database.workspace(&name).map(|row| row.unwrap_or(WorkspaceRow::new(name, false)))
            };
            row = forked_from.map(source).transpose()?;
        }
        Ok(())
    }

    /// Picks the agent for a task that names none: the resumed conversation's, or the settings'.
    pub(crate) fn choose_agent(&self, request: &mut RunRequest) -> Result<()> {
        let RunRequest { job, sandbox, internal, .. } = request;
        if job.resume.is_some() && sandbox.workspace.is_none() {
            return Err(Error::invalid("--resume needs the workspace that holds the conversation")
                .with_hint("Name it with -w, or take up a whole run with --continue."));
        }
        if let (None, Some(which), Some(workspace)) = (job.agent, &job.resume, &sandbox.workspace) {
            let found = self.engine.agents().conversations(workspace);
            let found = found.and_then(|all| conversations::find(all, which, None, workspace));
            // A continued run can do without its conversation.
            let found =
                if internal.lineage.continues.is_some() { found.ok() } else { Some(found?) };
            job.agent = found.map(|conversation| conversation.agent);
        }
        job.agent = job.agent.or(job.agent_settings.name);
        job.agent.map(drop).ok_or_else(|| {
            Error::invalid("no agent was named for the task")
                .with_hint("Add `--agent claude`, or put a command after `--`.")
        })
    }
}
