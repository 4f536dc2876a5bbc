//! Requests that build on earlier runs: their branch, their workspace, their conversations.

use std::io::Cursor;
use std::path::Path;

use stowbox_files::{Root, WorkspacePath};
use stowbox_git::Remote;

use crate::Engine;
use crate::conversations::{self, Conversation};
use crate::error::{Error, ErrorKind, Result};
use crate::names::WorkspaceName;
use crate::record::{Ending, State};
use crate::request::{Lineage, Resume, RunRequest};
use crate::workspace::Workspace;
use crate::workspaces::Moment;

impl Engine {
    /// Returns a request that takes up an ended run with its options, workspace, branch and
    /// conversation. Variables come from the present settings, whose hosts and secrets are added.
    pub fn continuation(&self, id: &str) -> Result<RunRequest> {
        let named = self.show(id)?;
        if named.ending.is_none() && (named.keeper_pid.is_some() || named.state == State::Queued) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format_args!("{} is still running", named.id),
            )
            .with_hint(format_args!(
                "Give it a task with `--in {0}`, or `stowbox stop {0}` first.",
                named.id
            )));
        }
        let named = self.stop(named.id.as_str(), &|_| {})?;
        let database = self.database()?;

        // Continuing any run of a chain means continuing its last, which knows what has been read.
        let mut last = named;
        for entry in database.runs_on(&last.workspace)?.into_iter().rev() {
            if entry.record.continues.as_ref() == Some(&last.id)
                && entry.record.ending != Some(Ending::StartFailed)
            {
                last = entry.record;
            }
        }
        if last.state == State::Undelivered {
            // Its commits are in the workspace, so the new run delivers them if this fails too.
            last = self.deliver(last.id.as_str(), &|_| {})?;
        }

        let (mut earlier, _) = database.request(&last.id)?;
        let present = self.defaults_in(None, earlier.project.as_deref())?;
        earlier.allow.retain(|rule| !present.allow.contains(rule));
        earlier.allow.extend(present.allow);
        earlier.secrets.extend(present.secrets);
        let is_named = database.workspace(&last.workspace)?.is_some_and(|row| row.is_named);
        Ok(RunRequest {
            command: Vec::new(),
            task: None,
            attach: Vec::new(),
            publish: Vec::new(),
            resume: Some(last.session.map_or(Resume::Latest, Resume::Session)),
            branch: last.branch.or(earlier.branch.clone()),
            workspace: Some(last.workspace),
            env: present.env,
            lineage: Lineage {
                continues: Some(last.id),
                is_workspace_unnamed: !is_named,
                ..Lineage::default()
            },
            ..earlier
        })
    }

    /// Returns what the settings ask of a run of `project` on `workspace`. Their repository is left out
    /// where it would publish what nobody asked to: an earlier run's unnamed workspace, or one with other
    /// content.
    pub fn defaults_on(
        &self,
        project: Option<&str>,
        workspace: Option<&WorkspaceName>,
    ) -> Result<RunRequest> {
        let row = workspace.map(|name| self.database()?.workspace(name)).transpose()?.flatten();
        let mut request =
            self.defaults_in(project, row.as_ref().and_then(|row| row.project.as_deref()))?;
        let Some((row, repo)) = row.zip(request.repo.as_ref()) else { return Ok(request) };
        let fits = match row.repo {
            Some(own) => Remote::parse(repo, &self.cwd).is_ok_and(|(remote, _)| remote == own),
            None => {
                row.forked_from.is_none()
                    && Workspace::new(&self.home, row.name).is_project_untouched(None)
            }
        };
        request.repo.take_if(|_| !row.is_named || !fits);
        Ok(request)
    }

    /// Picks the agent for a task that names none: the resumed conversation's, or the settings'.
    pub fn choose_agent(&self, request: &mut RunRequest) -> Result<()> {
        if request.resume.is_some() && request.workspace.is_none() {
            return Err(Error::invalid("--resume needs the workspace that holds the conversation")
                .with_hint("Name it with -w, or take up a whole run with --continue."));
        }
        if let (None, Some(which), Some(workspace)) =
            (request.agent, &request.resume, &request.workspace)
        {
            let found = self
                .conversations(workspace)
                .and_then(|all| conversations::find(all, which, None, workspace));
            // A run that is taken up can do without its conversation.
            let found = if request.lineage.continues.is_some() { found.ok() } else { Some(found?) };
            request.agent = found.map(|conversation| conversation.agent);
        }
        request.agent = request.agent.or(request.agent_settings.name);
        request.agent.map(drop).ok_or_else(|| {
            Error::invalid("no agent was named for the task")
                .with_hint("Add `--agent claude`, or put a command after `--`.")
        })
    }

    /// Lists a workspace's conversations, oldest first.
    pub fn conversations(&self, workspace: &WorkspaceName) -> Result<Vec<Conversation>> {
        let (workspaces, now) = (
            self.workspaces(&|_| {}, &|_| {}),
            Moment { workspace: workspace.clone(), checkpoint: None },
        );
        let folder = Root::Data.mount_point().join(conversations::FOLDER);
        let read = |name: &Path| {
            let mut bytes = Vec::new();
            let content =
                workspaces.get_file(&now, &WorkspacePath::parse(folder.join(name)).ok()?).ok()?;
            content.write_to(&mut bytes).ok().map(|()| Cursor::new(bytes))
        };
        Ok(conversations::list(workspaces.list_files(&now, &WorkspacePath::parse(&folder)?)?, read))
    }
}
