//! The request that takes up a pull request which no run has had.

use stowbox_git::Remote;
use stowbox_git::forge::PullRequestUrl;
use stowbox_model::error::{Error, Result};
use stowbox_model::request::{RunOptions, RunRequest};

use super::Requests;
use crate::config::credentials::Credentials;
use crate::run::origin::Origin;

impl Requests<'_> {
    /// Returns a request that starts a thread on the branch of the pull request at `url`.
    pub(super) fn on_pull_request(
        &self,
        url: &PullRequestUrl,
        options: &RunOptions,
    ) -> Result<RunRequest> {
        if options.branch.is_some() || options.dir.is_some() {
            return Err(Error::invalid("a pull request has its repository and branch already"));
        }
        let mut request = self.defaults_on(options.project.as_deref(), None)?;
        let repo = self.repository_of(url, options.repo.as_ref(), request.git.repo.as_ref())?;
        let (remote, login) = Remote::parse(&repo, &self.engine.cwd)?;
        request.work_on(Some(repo), None);
        // The forge is asked on the caller's behalf, so the caller's limits hold for that too.
        let RunOptions { forge, via_fork, .. } = *options;
        let asked = RunOptions { forge, via_fork, no_push: true, ..RunOptions::default() };
        let mut asked = self.engine.authorizer().authorize(asked.apply_to(request.clone())?)?;
        let variables = self.engine.host().program_variables();
        let mut credentials = Credentials::new(variables, self.engine.cwd.clone(), login);
        let (origin, _) = self.engine.forges().origin(&remote, &mut asked, &mut credentials)?;
        let forge = origin.forge()?.ok_or_else(|| origin.without_forge())?;

        let found = forge.branches_of(url.number)?;
        let (repo, base) = (&origin.remote, &found.base);
        if !found.is_open {
            return Err(Error::conflict(format_args!("{url} is merged or closed"))
                .with_hint(format_args!("Start a new task with `--repo {repo} --base {base}`.")));
        }
        if via_fork && !(found.is_from_fork && is_from_own_fork(&origin, &found.branch, url)?) {
            return Err(Error::conflict(format_args!("the branch of {url} is not in your fork"))
                .with_hint("Leave out --via-fork."));
        }
        if found.is_from_fork && !via_fork {
            return Err(Error::conflict(format_args!("the branch of {url} is in a fork"))
                .with_hint(format_args!(
                    "If that is yours, add --via-fork. Otherwise work on it with `--repo FORK --branch {}`.",
                    found.branch
                )));
        }
        (request.git.branch, request.git.base) = (Some(found.branch.parse()?), Some(found.base));
        request.internal.lineage.pull_request = Some(url.to_string());
        Ok(request)
    }

    /// Returns the address to clone. One that the user gave wins, since it may be for SSH.
    fn repository_of(
        &self,
        url: &PullRequestUrl,
        given: Option<&String>,
        usual: Option<&String>,
    ) -> Result<String> {
        let (own, cwd) = (format!("{}.git", url.repository), &self.engine.cwd);
        let (remote, _) = Remote::parse(&own, cwd)?;
        match given {
            Some(repo) if remote.is_named_by(repo, cwd) => Ok(repo.clone()),
            Some(_) => Err(Error::invalid(format_args!("--repo is not the repository of {url}"))),
            None => Ok(usual.filter(|repo| remote.is_named_by(repo, cwd)).cloned().unwrap_or(own)),
        }
    }
}

/// Says whether the pull request at `url` is that of `branch` in the user's fork.
fn is_from_own_fork(origin: &Origin, branch: &str, url: &PullRequestUrl) -> Result<bool> {
    let forge = origin.clone().with_fork(origin.find_or_create_fork()?)?.forge()?;
    let found = forge.map(|forge| forge.find(branch)).transpose()?.flatten();
    Ok(found.is_some_and(|pull_request| pull_request.number == url.number))
}
