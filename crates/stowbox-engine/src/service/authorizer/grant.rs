//! Limits a project's token to what that project's settings grant.
//!
//! The grant is the request that the settings make of the project's runs. The token can neither ask
//! a run for more, nor change the settings so that they grant more. So all that they name was named
//! by the machine's owner, or by a token for all projects.

use std::path::Path;

use stowbox_git::{Remote, RepoPath};
use stowbox_model::error::Result;
use stowbox_model::request::{GitSpec, RunRequest};

use super::Authorizer;
use crate::config::credentials::{global_secret, not_granted};

impl Authorizer<'_> {
    /// Returns what the caller's project is granted, if the caller is bound to one.
    pub(crate) fn project_grant(&self) -> Result<Option<RunRequest>> {
        let project = self.engine.principal.project();
        project.map(|_| self.engine.projects().defaults_in(None, None)).transpose()
    }

    /// Refuses a request that reaches another repository than `granted`, or does more to that one.
    /// Its secrets are judged at each use, by [`CallerPolicy::check_secret`].
    pub(super) fn check_within_grant(&self, asked: &RunRequest, granted: &GitSpec) -> Result<()> {
        let git = &asked.git;
        if let Some(repo) = &git.repo
            && !granted.repo.as_ref().is_some_and(|own| self.is_same_repository(repo, own))
        {
            return Err(not_granted("name another repository than its project's"));
        }
        if git.via_fork {
            return Err(not_granted("make a fork, or push to one"));
        }
        let is_lifted = |asked: bool, granted: bool| asked && !granted;
        if is_lifted(git.allow_ci_changes, granted.allow_ci_changes) {
            return Err(not_granted("allow changes to CI definitions"));
        }
        let is_on_base = git.branch.as_ref().zip(granted.base.as_ref());
        if is_lifted(git.allow_default_branch, granted.allow_default_branch)
            || is_on_base.is_some_and(|(branch, base)| branch.as_str() == base)
        {
            return Err(not_granted("push to the default branch or to its project's base"));
        }
        if let Some(path) = first_outside(&git.allow_secrets_in, &granted.allow_secrets_in) {
            return Err(not_granted(format_args!("allow secrets in {}", path.as_str())));
        }
        if asked.has_git()
            && !granted.only.is_empty()
            && (git.only.is_empty() || first_outside(&git.only, &granted.only).is_some())
        {
            return Err(not_granted("push changes outside its project's `git.only`"));
        }
        // A label can start a workflow or a merge, and a trusted account can steer anyone's agent.
        let lists = [
            ("labels", &git.pr.labels, &granted.pr.labels),
            ("trusted", &git.pr.trusted, &granted.pr.trusted),
        ];
        for (key, asked, granted) in lists {
            if let Some(name) = asked.iter().find(|name| !granted.contains(name)) {
                return Err(not_granted(format_args!("add {name} to `pr.{key}`")));
            }
        }
        match git.submodule_hosts.iter().find(|rule| !granted.submodule_hosts.contains(rule)) {
            Some(rule) => Err(not_granted(format_args!("add {rule} to `git.submodule_hosts`"))),
            None => Ok(()),
        }
    }

    /// Refuses settings that would grant more than the `old` ones. They hold for everyone's runs.
    pub(crate) fn check_grant_is_no_wider(&self, new: &RunRequest, old: &RunRequest) -> Result<()> {
        self.check_within_grant(new, &old.git)?;
        if new.git.repo.is_some()
            && (&new.git.base, new.git.forge) != (&old.git.base, old.git.forge)
        {
            return Err(not_granted("change its project's `base` or `forge`"));
        }
        if new.sandbox.image != old.sandbox.image
            && new.sandbox.image != self.engine.defaults()?.sandbox.image
        {
            return Err(not_granted("change its project's `image`"));
        }
        // Even a secret of the project's own: once that is deleted, the name means everyone's.
        match new.secret_names().difference(&old.secret_names()).next() {
            Some(name) => {
                Err(not_granted(format_args!("add the secret {name} to its project's settings")))
            }
            None => Ok(()),
        }
    }

    /// Keeps a bound caller out of a sandbox that someone else gave more than the project's grant.
    pub(super) fn check_may_share(&self, sandbox: &RunRequest) -> Result<()> {
        if sandbox.internal.policy.as_ref().is_some_and(|policy| policy.is_bound_to_project) {
            return Ok(());
        }
        let Some(granted) = self.project_grant()? else { return Ok(()) };
        self.check_within_grant(sandbox, &granted.git)?;
        let further = &sandbox.secret_names() - &granted.secret_names();
        // A project's own secret of that name may have been stored since the sandbox began.
        let mut stored = self.engine.database()?.secrets()?.into_iter();
        match stored.find(|secret| secret.project.is_none() && further.contains(&secret.name)) {
            Some(secret) => Err(global_secret(&secret.name)),
            None => Ok(()),
        }
    }

    /// No path is looked for, so that the answer does not show what exists.
    fn is_same_repository(&self, asked: &str, own: &str) -> bool {
        let Ok((remote, _)) = Remote::parse(own, &self.engine.cwd) else { return asked == own };
        let bare = |remote: &str| remote.strip_suffix(".git").unwrap_or(remote).to_owned();
        let is_other_spelling = || {
            let parsed = Remote::parse(asked, &self.engine.cwd);
            parsed.is_ok_and(|(asked, _)| bare(asked.as_str()) == bare(remote.as_str()))
        };
        asked == own || asked == remote.as_str() || (!remote.is_local() && is_other_spelling())
    }
}

fn first_outside<'a>(paths: &'a [RepoPath], folders: &[RepoPath]) -> Option<&'a RepoPath> {
    let holds = |folder: &RepoPath, path: &RepoPath| {
        folder.as_str() == "." || Path::new(path.as_str()).starts_with(folder.as_str())
    };
    paths.iter().find(|path| !folders.iter().any(|folder| holds(folder, path)))
}
