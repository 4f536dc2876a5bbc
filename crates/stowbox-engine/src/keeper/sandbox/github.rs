//! Brokers the forge's token for `gh`, within the run's repository and pull request.

use std::sync::{Arc, OnceLock};

use stowbox_egress::{
    GuardedRequest, HostRule, RequestGuard, Secret, SecretScope, Transport, new_placeholder,
};
use stowbox_git::forge::{ApiRequest, GitHubLookup, JobChange, Repository, TokenScope};
use stowbox_git::secrets::Scanner;
use stowbox_git::{BranchName, Remote};
use stowbox_model::error::{Cannot, Error, Result};

use super::builder::SandboxBuilder;
use crate::run::handle::Run;
use crate::run::origin::Origin;
use crate::state::trace::OrWarn;

/// Lets `gh` read this repository and work on this run's pull request.
pub(crate) fn broker_token(
    run: &Arc<Run>,
    origin: &Origin,
    repository: &Repository,
    branch: &BranchName,
    builder: &mut SandboxBuilder,
) -> Result<()> {
    let api = repository.api_url();
    let placeholder = new_placeholder()?;
    let mut set = |name: &str, value: &str| builder.env.insert(name.to_owned(), value.to_owned());
    set("GITHUB_TOKEN", &placeholder);
    let site = origin.site.as_ref().and_then(Remote::web_url);
    if let Some(site) = site.filter(|site| site.host_str() != Some("github.com")) {
        set("GH_HOST", site.authority());
        set("GH_ENTERPRISE_TOKEN", &placeholder);
    }

    let scope = GitHubScope {
        run: Arc::clone(run),
        origin: origin.clone(),
        repository: repository.clone(),
        branch: branch.clone(),
        is_read_only: run.request.git.read_only,
        secrets: run.scanner()?,
        lookup: OnceLock::new(),
    };
    let origin = origin.clone();
    builder.secrets.push(Secret {
        name: "GITHUB_TOKEN".into(),
        placeholder,
        hosts: vec![HostRule::for_url(api).cannot("use the forge's URL")?],
        value: Arc::new(move || Ok(origin.token()?.ok_or("there is no GitHub token any more")?)),
        transport: if api.scheme() == "http" { Transport::Http } else { Transport::Https },
        scope: SecretScope::Guarded(
            RequestGuard::new(move |request| scope.check(request).map_err(|error| error.message))
                .with_bodies(|_| true),
        ),
    });
    Ok(())
}

struct GitHubScope {
    run: Arc<Run>,
    origin: Origin,
    repository: Repository,
    branch: BranchName,
    is_read_only: bool,
    secrets: Scanner,
    /// Its HTTP client is made only if `gh` is ever used.
    lookup: OnceLock<Result<GitHubLookup>>,
}

impl GitHubScope {
    fn check(&self, GuardedRequest { method, target, body }: GuardedRequest) -> Result<()> {
        let (repository, branch) = (&self.repository, self.branch.as_str());
        let lookup = self.lookup.get_or_init(|| {
            let origin = self.origin.clone();
            let token = move || origin.token();
            let run = Arc::clone(&self.run);
            let note = move |change: JobChange| {
                run.update(|entry| entry.progress.thread.authorship.note(change))
                    .or_warn("record the job's change to its pull request");
            };
            let runs = self.run.ids_of_thread()?;
            Ok(GitHubLookup::new(repository, branch, runs, token, self.origin.api_client()?)
                .on_change(note))
        });
        let scope = TokenScope {
            repository,
            branch,
            is_read_only: self.is_read_only,
            lookup: lookup.as_ref().map_err(Error::clone)?,
        };
        let request = ApiRequest { method, target, body };
        let checked =
            scope.check(&request).and_then(|()| scope.check_text(&request, &self.secrets));
        checked.map_err(|denial| {
            Error::invalid(format!("{denial}. {}", denial.hint().unwrap_or_default()).trim_end())
        })
    }
}
