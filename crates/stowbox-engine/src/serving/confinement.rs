//! Keeps a server's callers from its files, its private networks and its credentials.

use std::collections::BTreeSet;
use std::net::ToSocketAddrs;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use stowbox_egress::{HostRule, is_public_address};
use stowbox_git::Remote;
use stowbox_git::forge::ForgeKind;
use url::Url;

use super::ServerSettings;
use crate::Engine;
use crate::error::{Error, Result};
use crate::home::real_path;
use crate::request::RunRequest;

/// A self-hosted forge, written `KIND=URL`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ForgeSite {
    kind: ForgeKind,
    origin: String,
}

impl FromStr for ForgeSite {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let site = text.split_once('=').and_then(|(kind, url)| {
            let url = Url::parse(url.trim()).ok().filter(|url| url.scheme().starts_with("http"))?;
            Some(Self {
                kind: kind.trim().parse().ok()?,
                origin: url.origin().ascii_serialization(),
            })
        });
        site.ok_or_else(|| {
            Error::invalid(format_args!(
                "{text:?} is not of the form gitea=https://git.example.com"
            ))
        })
    }
}

impl ForgeSite {
    fn of(kind: ForgeKind, remote: &Remote) -> Option<Self> {
        Some(Self { kind, origin: remote.web_url()?.origin().ascii_serialization() })
    }

    fn has(&self, remote: &Remote) -> bool {
        Self::of(self.kind, remote).as_ref() == Some(self)
    }
}

/// What the server's settings open to its callers. A run carries it, so that it holds in the keeper.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Confinement {
    private: Vec<HostRule>,
    forges: Vec<ForgeSite>,
    paths: Vec<PathBuf>,
    /// A project's token has only the folder of this name in each of `paths`.
    project_folder: Option<String>,
    /// The caller's token is for the run's project alone.
    pub(crate) is_bound_to_project: bool,
    /// The secrets of every project that such a token may give a sandbox.
    pub(super) global_secrets: BTreeSet<String>,
    /// The `base` in that project's settings, which such a token can neither change nor push to.
    pub(crate) project_base: Option<String>,
}

impl Confinement {
    /// Says whether the host that `rule` names may be at a private address.
    fn opens(&self, rule: &HostRule) -> bool {
        self.private.iter().any(|open| open.includes(rule))
    }

    /// Returns `rule` as it holds within these bounds.
    pub(crate) fn narrow(&self, rule: HostRule) -> HostRule {
        if self.opens(&rule) { rule } else { rule.public_only() }
    }

    /// Refuses a path that is outside these bounds as the links in it are now.
    pub(crate) fn check_path(&self, path: &Path) -> Result<()> {
        let (real, own) = (real_path(path), self.project_folder.as_deref().unwrap_or_default());
        let is_plain =
            path.is_absolute() && !path.components().any(|it| it == Component::ParentDir);
        let holds =
            |top: &PathBuf| top.canonicalize().is_ok_and(|top| real.starts_with(top.join(own)));
        if is_plain && self.paths.iter().any(holds) {
            return Ok(());
        }
        let hint = match own {
            "" => "`server.allow_paths` lists the folders in which callers may name paths.".into(),
            _ => format!(
                "This token may name paths in FOLDER/{own}, for each of `server.allow_paths`."
            ),
        };
        Err(Error::forbidden(format_args!("{} is a path on the server", path.display()))
            .with_hint(hint))
    }

    /// Returns the bounds for a path that the project's settings name, which its token cannot choose.
    pub(crate) fn of_all_projects(&self) -> Self {
        Self { project_folder: None, ..self.clone() }
    }

    /// Says whether `HOST:PORT` seems to be in bounds, for an early and clear refusal. The
    /// connection is judged again, on the address that it dials.
    pub(crate) fn reaches(&self, endpoint: &str) -> bool {
        let Ok(rule) = endpoint.parse::<HostRule>() else { return false };
        let is_public = || {
            let mut addresses = endpoint.to_socket_addrs().into_iter().flatten();
            addresses.all(|address| is_public_address(address.ip()))
        };
        self.opens(&rule) || (!rule.names_private_address() && is_public())
    }

    /// Says whether `remote` may be at a private address.
    pub(crate) fn opens_remote(&self, remote: &Remote) -> bool {
        let rule = remote.endpoint().and_then(|endpoint| endpoint.parse().ok());
        self.forges.iter().any(|forge| forge.has(remote)) || rule.is_some_and(|it| self.opens(&it))
    }

    fn reaches_remote(&self, remote: &Remote) -> bool {
        self.opens_remote(remote)
            || remote.endpoint().is_some_and(|endpoint| self.reaches(&endpoint))
    }

    /// Says whether the token in the server's variables for a forge of `kind` belongs to `remote`.
    pub(crate) fn gives_token(&self, kind: ForgeKind, remote: &Remote) -> bool {
        let mut named = self.forges.iter().filter(|forge| forge.kind == kind).peekable();
        if named.peek().is_some() {
            return named.any(|forge| forge.has(remote));
        }
        let home = match kind {
            ForgeKind::GitHub => "https://github.com",
            ForgeKind::GitLab => "https://gitlab.com",
            ForgeKind::Gitea => "https://gitea.com",
        };
        ForgeSite { kind, origin: home.into() }.has(remote)
    }
}

impl Engine {
    /// Refuses a path of the host that the caller may not name.
    pub(crate) fn check_host_path(&self, path: &Path) -> Result<()> {
        self.confinement()?.map_or(Ok(()), |bounds| bounds.check_path(path))
    }

    /// Returns `rule` as it holds for the caller, or refuses one that names a private address which
    /// the caller may not reach. A name that leads to one is refused when it is dialled.
    pub(crate) fn admit_host_rule(&self, rule: &HostRule) -> Result<HostRule> {
        match self.confinement()? {
            Some(bounds) if rule.names_private_address() && !bounds.opens(rule) => {
                Err(private(rule))
            }
            Some(bounds) => Ok(bounds.narrow(rule.clone())),
            None => Ok(rule.clone()),
        }
    }

    /// Refuses what [`Engine::admit_host_rule`] does.
    pub(crate) fn check_host_rule(&self, rule: &HostRule) -> Result<()> {
        self.admit_host_rule(rule).map(drop)
    }

    /// Keeps the caller out of a sandbox that the machine's own user gave other folders than its own.
    pub(crate) fn check_may_enter(&self, id: &str) -> Result<()> {
        if self.caller().is_none() {
            return Ok(());
        }
        let database = self.database()?;
        let (request, _) = database.request(&database.find_run(id, self.project_scope())?.id)?;
        self.check_may_share(&request)?;
        request.host_paths().try_for_each(|path| self.check_host_path(path))
    }

    /// Refuses a repository that the caller may not name.
    pub(crate) fn check_repository(&self, repo: &str) -> Result<()> {
        let Some(bounds) = self.confinement()? else { return Ok(()) };
        if self.defaults()?.repo.as_deref() == Some(repo) {
            return Ok(());
        }
        // The grant holds a project's token to its project's repository.
        let bounds = bounds.of_all_projects();
        // A folder is judged before it is looked for, so that the answer does not show what exists.
        let text = repo.trim();
        let is_url = text.split_once(':').is_some_and(|(start, _)| !start.contains('/'));
        match Url::parse(text).ok().filter(|url| url.scheme() == "file") {
            Some(url) => bounds.check_path(&url.to_file_path().unwrap_or_default())?,
            None if !is_url => bounds.check_path(Path::new(text))?,
            None => {}
        }
        match Remote::parse(repo, &self.cwd)?.0 {
            remote if remote.is_local() => bounds.check_path(Path::new(remote.as_str())),
            remote if bounds.reaches_remote(&remote) => Ok(()),
            remote => Err(private(remote)),
        }
    }

    /// Refuses what the caller may not ask for, and binds the rest to the caller's bounds.
    pub(crate) fn confine(&self, mut request: RunRequest) -> Result<RunRequest> {
        let Some(mut bounds) = self.confinement()? else {
            // Callers may have written a stored project, and nobody looks before a mail starts a run.
            if let Some(project) = request.project.as_ref().filter(|_| request.mail.is_some())
                && self.database()?.project(project)?.is_some()
            {
                request.confinement = Some(self.bounds(&self.read_server_settings()?)?);
            }
            return Ok(request);
        };
        self.check_may_write()?;
        request.project = request.project.or_else(|| self.project_scope().map(str::to_owned));
        self.check_project(request.project.as_deref())?;
        if let Some(granted) = self.project_grant()? {
            self.check_within_grant(&request, &granted)?;
            bounds.global_secrets = granted.secret_names();
            bounds.project_base = granted.base;
        }

        request.host_paths().try_for_each(|path| bounds.check_path(path))?;
        request.image.iter().try_for_each(|name| self.check_image(name))?;
        request.allow.iter().try_for_each(|rule| self.check_host_rule(rule))?;
        if !request.publish.is_empty() {
            return Err(Error::forbidden(
                "--publish would open a port of the server to anyone there",
            )
            .with_hint("`stowbox preview ID PORT` gives a link to a port inside."));
        }
        if let Some(repo) = &request.repo {
            self.check_repository(repo)?;
            let (remote, _) = Remote::parse(repo, &self.cwd)?;
            let site = bounds.forges.iter().find(|forge| forge.has(&remote));
            request.forge = request.forge.or(site.map(|site| site.kind));
        }
        Ok(RunRequest { confinement: Some(bounds), ..request })
    }

    /// Returns the caller's bounds, if there is a caller.
    pub(crate) fn confinement(&self) -> Result<Option<Confinement>> {
        self.caller().map(|_| self.bounds(&self.server_settings())).transpose()
    }

    /// What the operator's own settings name for every run is open too.
    fn bounds(&self, settings: &ServerSettings) -> Result<Confinement> {
        let own = self.defaults()?;
        let mut bounds = Confinement {
            private: [settings.allow_private.clone(), own.agent_settings.mcp_hosts()?, own.allow]
                .concat(),
            paths: settings.allow_paths.clone(),
            project_folder: self.project_scope().map(str::to_owned),
            forges: settings.forges.clone(),
            is_bound_to_project: self.project_scope().is_some(),
            ..Confinement::default()
        };
        if let Some((remote, _)) = own.repo.and_then(|repo| Remote::parse(&repo, &self.cwd).ok()) {
            bounds.private.extend(remote.endpoint().and_then(|it| it.parse::<HostRule>().ok()));
            bounds.forges.extend(own.forge.and_then(|kind| ForgeSite::of(kind, &remote)));
        }
        Ok(bounds)
    }
}

fn private(place: impl std::fmt::Display) -> Error {
    Error::forbidden(format_args!("{place} is at a private address"))
        .with_hint("`server.allow_private` lists the private hosts that callers may name.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remote(url: &str) -> Remote {
        Remote::parse(url, Path::new("/")).unwrap().0
    }

    #[test]
    fn a_private_remote_is_reached_only_if_it_is_listed() {
        let bounds = Confinement {
            private: vec!["10.0.0.5:22".parse().unwrap()],
            forges: vec!["gitea=http://10.0.0.6:3000".parse().unwrap()],
            ..Confinement::default()
        };
        for url in ["git@10.0.0.5:a/b", "http://10.0.0.6:3000/a/b", "https://11.0.0.1/a/b"] {
            assert!(bounds.reaches_remote(&remote(url)), "{url}");
        }
        let refused = "https://10.0.0.5/a/b http://10.0.0.6:3001/a/b http://169.254.169.254/a \
            http://0x7f.1/a http://[::ffff:10.0.0.1]/a ssh://localhost/a git://a.localhost/a git@0x7f.1:a";
        for url in refused.split_whitespace() {
            assert!(!bounds.reaches_remote(&remote(url)), "{url}");
        }
    }

    #[test]
    fn a_token_belongs_to_the_named_forges_or_else_to_its_public_one() {
        let forges = vec!["gitea=https://git.example.com".parse().unwrap()];
        let bounds = Confinement { forges, ..Confinement::default() };
        let cases = [
            (ForgeKind::GitHub, "https://github.com/a/b", true),
            (ForgeKind::GitHub, "git@github.com:a/b", true),
            (ForgeKind::GitHub, "http://github.com/a/b", false),
            (ForgeKind::GitHub, "https://other.ghe.com/a/b", false),
            (ForgeKind::GitHub, "https://git.example.com/a/b", false),
            (ForgeKind::Gitea, "https://git.example.com/a/b", true),
            (ForgeKind::Gitea, "https://gitea.com/a/b", false),
        ];
        for (kind, url, belongs) in cases {
            assert_eq!(bounds.gives_token(kind, &remote(url)), belongs, "{kind} {url}");
        }
    }
}
