//! Asks GitHub what a [`TokenScope`](super::TokenScope) needs to know of a run's pull request.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::blocking::Client;
use serde::Deserialize;

use super::api::Api;
use super::authorship::JobChange;
use super::backend::Backend;
use super::error::ForgeError;
use super::github::GitHub;
use super::repository::Repository;
use super::retry::retrying;
use super::revision::LastWrite;
use super::scope::{Denial, IdLookup, Ids};
use super::token::TokenLookup;

/// Looks up ids, and caches them. The absence of a pull request is not cached, since the agent may
/// open one at any time.
pub struct GitHubLookup {
    github: GitHub,
    branch: String,
    /// The ids of the runs of the job's thread.
    runs: Vec<String>,
    repository: OnceLock<Ids>,
    pull_request: OnceLock<Ids>,
    /// The job opened the pull request, or found it untouched. Its own edits must not lock it out.
    may_edit: AtomicBool,
    on_change: Box<dyn Fn(JobChange) + Send + Sync>,
}

impl GitHubLookup {
    /// Prepares to look up `branch`, without any request. `client` must not follow redirects.
    pub fn new(
        repository: &Repository,
        branch: &str,
        runs: Vec<String>,
        token: impl Fn() -> TokenLookup + Send + Sync + 'static,
        client: Client,
    ) -> Self {
        Self {
            github: GitHub(Api::new(repository.clone(), Box::new(token), client)),
            branch: branch.to_owned(),
            runs,
            repository: OnceLock::new(),
            pull_request: OnceLock::new(),
            may_edit: AtomicBool::new(false),
            on_change: Box::new(|_| {}),
        }
    }

    /// Has `on_change` called before each change that is allowed.
    pub fn on_change(self, on_change: impl Fn(JobChange) + Send + Sync + 'static) -> Self {
        Self { on_change: Box::new(on_change), ..self }
    }

    fn is_untouched(&self) -> Result<bool, ForgeError> {
        let Some(ids) = self.pull_request()? else { return Ok(false) };
        let pull = retrying(|| self.github.get(ids.number))?;
        let runs = Vec::from_iter(self.runs.iter().map(String::as_str));
        Ok(LastWrite::on(&pull, None, &runs).is_some_and(|it| {
            it.marker.is_of(&runs) && it.is_untouched(&pull, self.github.format())
        }))
    }
}

impl IdLookup for GitHubLookup {
    fn repository(&self) -> Result<Ids, ForgeError> {
        #[derive(Deserialize)]
        struct Found {
            id: u64,
            node_id: String,
        }
        if let Some(ids) = self.repository.get() {
            return Ok(ids.clone());
        }
        let Found { id, node_id } = retrying(|| self.github.0.get(&[]))?;
        Ok(self.repository.get_or_init(|| Ids { number: id, node_id }).clone())
    }

    fn pull_request(&self) -> Result<Option<Ids>, ForgeError> {
        if let Some(ids) = self.pull_request.get() {
            return Ok(Some(ids.clone()));
        }
        let found = retrying(|| self.github.find(&self.branch))?
            .into_iter()
            .find_map(|it| Some(Ids { number: it.number, node_id: it.node_id? }));
        Ok(found.map(|ids| self.pull_request.get_or_init(|| ids).clone()))
    }

    fn allow(&self, change: JobChange) -> Result<(), Denial> {
        match change {
            JobChange::Comment(_) => {}
            // GitHub refuses a second one, and the first does not become the job's by that.
            JobChange::Open if self.pull_request()?.is_some() => return Ok(()),
            JobChange::Edit | JobChange::MarkReady
                if !self.may_edit.load(Ordering::Relaxed) && !self.is_untouched()? =>
            {
                return Err(Denial::Shared);
            }
            _ => self.may_edit.store(true, Ordering::Relaxed),
        }
        (self.on_change)(change);
        Ok(())
    }
}
