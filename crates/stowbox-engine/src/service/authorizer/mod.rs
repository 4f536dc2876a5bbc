//! Keeps API callers from the server's files, private networks and credentials.

mod grant;

use std::path::Path;

use stowbox_egress::HostRule;
use stowbox_git::Remote;
use stowbox_model::error::{Error, Result};
use stowbox_model::request::RunRequest;
use stowbox_model::request::image::ImageSource;
use stowbox_model::server::policy::{CallerPolicy, ForgeSite};
use stowbox_model::server::settings::ServerSettings;
use url::Url;

use crate::service::engine::{Engine, handle};

handle! {
    /// The access checks that need the settings or the database as well as the principal.
    pub(crate) fn authorizer() -> Authorizer
}

impl Authorizer<'_> {
    /// Refuses a path of the host that the caller may not name.
    pub(crate) fn check_host_path(&self, path: &Path) -> Result<()> {
        self.policy()?.map_or(Ok(()), |policy| policy.check_path(path))
    }

    /// Returns `rule` as it holds for the caller, or refuses one that names a private address which
    /// the caller may not reach. A name that leads to one is refused when it is dialled.
    pub(crate) fn admit_host_rule(&self, rule: &HostRule) -> Result<HostRule> {
        match self.policy()? {
            Some(policy) if rule.names_private_address() && !policy.opens(rule) => {
                Err(private(rule))
            }
            Some(policy) => Ok(policy.narrow(rule.clone())),
            None => Ok(rule.clone()),
        }
    }

    /// Does the same for each of `rules`.
    pub(crate) fn admit_host_rules(&self, rules: &[HostRule]) -> Result<Vec<HostRule>> {
        rules.iter().map(|rule| self.admit_host_rule(rule)).collect()
    }

    /// Keeps the caller out of a sandbox that the machine's own user gave other folders than its
    /// own.
    pub(crate) fn check_may_enter(&self, id: &str) -> Result<()> {
        if self.engine.principal.token().is_none() {
            return Ok(());
        }
        let database = self.engine.database()?;
        let id = database.find_run(id, self.engine.principal.project())?.id;
        let (request, _) = database.request(&id)?;
        self.check_may_share(&request)?;
        request.host_paths().try_for_each(|path| self.check_host_path(path))
    }

    /// Refuses a repository that the caller may not name.
    pub(crate) fn check_repository(&self, repo: &str) -> Result<()> {
        let Some(policy) = self.policy()? else { return Ok(()) };
        if self.engine.defaults()?.git.repo.as_deref() == Some(repo) {
            return Ok(());
        }
        // The grant holds a project's token to its project's repository.
        let policy = policy.of_all_projects();
        // A folder is judged before it is looked for, so that the answer does not show what exists.
        let text = repo.trim();
        let is_url = text.split_once(':').is_some_and(|(start, _)| !start.contains('/'));
        match Url::parse(text).ok().filter(|url| url.scheme() == "file") {
            Some(url) => policy.check_path(&url.to_file_path().unwrap_or_default())?,
            None if !is_url => policy.check_path(Path::new(text))?,
            None => {}
        }
        match Remote::parse(repo, &self.engine.cwd)?.0 {
            remote if remote.is_local() => policy.check_path(Path::new(remote.as_str())),
            remote if policy.reaches_remote(&remote) => Ok(()),
            remote => Err(private(remote)),
        }
    }

    /// Refuses what the caller may not ask for, and attaches the caller's policy to the request.
    pub(crate) fn authorize(&self, mut request: RunRequest) -> Result<RunRequest> {
        let Engine { principal, .. } = self.engine;
        let Some(mut policy) = self.policy()? else {
            // Callers may have written a stored project, and nobody looks before a mail starts a
            // run.
            if let (Some(project), Some(_)) = (&request.sandbox.project, &request.internal.trigger)
                && self.engine.database()?.project(project)?.is_some()
            {
                request.internal.policy =
                    Some(self.policy_from(&self.engine.settings().read_server_settings()?)?);
            }
            return Ok(request);
        };
        principal.check_may_write()?;
        request.sandbox.project = principal.project_for(request.sandbox.project)?;
        if let Some(granted) = self.project_grant()? {
            self.check_within_grant(&request, &granted.git)?;
            policy.global_secrets = granted.secret_names();
            policy.project_base = granted.git.base;
            policy.images.extend(granted.sandbox.image);
        }

        request.host_paths().try_for_each(|path| policy.check_path(path))?;
        request.sandbox.image.iter().try_for_each(|name| self.check_image(name))?;
        self.admit_host_rules(&request.sandbox.allow)?;
        if !request.sandbox.publish.is_empty() {
            return Err(Error::forbidden(
                "--publish would open a port of the server to anyone there",
            )
            .with_hint("`stowbox preview ID PORT` gives a link to a port inside."));
        }
        if let Some(repo) = &request.git.repo {
            self.check_repository(repo)?;
        }
        request.internal.policy = Some(policy);
        Ok(request)
    }

    /// Returns the path and network limits for the principal, if it is a token.
    pub(crate) fn policy(&self) -> Result<Option<CallerPolicy>> {
        let token = self.engine.principal.token();
        token.map(|_| self.policy_from(&self.engine.server_settings)).transpose()
    }

    /// Hosts that the operator's own settings name for every run are allowed too.
    fn policy_from(&self, settings: &ServerSettings) -> Result<CallerPolicy> {
        let Engine { principal, cwd, .. } = self.engine;
        let own = self.engine.defaults()?;
        let mcp_hosts = own.job.agent_settings.mcp_hosts()?;
        let mut policy = CallerPolicy {
            private: [settings.allow_private.clone(), mcp_hosts, own.sandbox.allow].concat(),
            paths: settings.allow_paths.clone(),
            images: settings.allow_images.iter().cloned().chain(own.sandbox.image).collect(),
            project_folder: principal.project().map(str::to_owned),
            forges: settings.forges.clone(),
            is_bound_to_project: principal.project().is_some(),
            ..CallerPolicy::default()
        };
        if let Some((remote, _)) = own.git.repo.and_then(|repo| Remote::parse(&repo, cwd).ok()) {
            policy.private.extend(remote.endpoint().and_then(|it| it.parse::<HostRule>().ok()));
            let site = own.git.forge_url.filter(|site| remote.path_on(site).is_some());
            let site = own.git.forge.zip(site.or_else(|| remote.site()));
            policy.forges.extend(site.and_then(|(kind, site)| ForgeSite::at(kind, &site)));
        }
        Ok(policy)
    }

    /// Refuses an image in a file that the caller may not name. A registry is judged when it is
    /// asked.
    pub(crate) fn check_image(&self, name: &str) -> Result<()> {
        let Some(path) = ImageSource::of(name).path() else { return Ok(()) };
        let names_it = |usual: &RunRequest| usual.sandbox.image.as_deref() == Some(name);
        if !names_it(&self.engine.defaults()?)
            && !self.project_grant()?.as_ref().is_some_and(names_it)
        {
            self.check_host_path(path)?;
        }
        self.engine.host().resolve_path(path).map(drop)
    }
}

fn private(place: impl std::fmt::Display) -> Error {
    Error::forbidden(format_args!("{place} is at a private address"))
        .with_hint("`server.allow_private` lists the private hosts that callers may name.")
}
