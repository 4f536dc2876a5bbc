//! Asks the user about self-hosted forges, and tries a repository for `doctor`.

use stowbox_git::Remote;
use stowbox_git::forge::ForgeKind;
use stowbox_model::error::{Error, Result};
use stowbox_model::github_app::GitHubAppSettings;
use stowbox_model::names::RunId;
use stowbox_model::record::Record;
use stowbox_model::request::{RunOptions, RunRequest};

use super::engine::handle;
use crate::config::credentials::Credentials;
use crate::config::known_forges::KnownForges;
use crate::config::{github_app, host_paths};
use crate::run::origin::check::{AccessCheck, Prospect};
use crate::run::origin::{Origin, prepare, site};

handle! {
    /// The operations on the forges that repositories are on.
    pub fn forges() -> Forges
}

/// A site that answers like a forge, and about which the user has not been asked.
#[derive(Debug)]
pub struct UnknownForge {
    /// What it seems to run.
    pub kind: ForgeKind,
    /// Its URL.
    pub site: Remote,
}

/// Whether a repository could get a run's work.
pub(crate) struct Trial {
    pub(crate) remote: Remote,
    /// Who the forge takes stowbox for, if that is a GitHub App, or why it is not.
    pub(crate) app: Option<Result<String, String>>,
    pub(crate) push: Prospect,
    pub(crate) pull_request: Prospect,
    /// What the token lacks to tell whose review comments count.
    pub(crate) how_to_see_writers: Option<String>,
}

impl Forges<'_> {
    /// Returns the forge to ask the user about before a run with `options`. No credential is sent.
    pub fn unknown(&self, options: &RunOptions) -> Result<Option<UnknownForge>> {
        self.check_is_user()?;
        if options.continues.is_some() || options.bare || options.no_push || options.no_pr {
            return Ok(None);
        }
        let (project, workspace) = (options.project.as_deref(), options.workspace.as_ref());
        let mut request =
            options.clone().apply_to(self.engine.requests().defaults_on(project, workspace)?)?;
        let Some((remote, credentials)) = self.remote_of(&request)? else { return Ok(None) };
        let home = &self.engine.home;
        site::locate(home, &credentials.variables, &self.app()?, &remote, &mut request)?;
        let origin = Origin::new(home, &credentials, &RunId::random()?, &remote, &request)?;
        let known = KnownForges::read(home)?;
        if origin.site.as_ref().is_none_or(|site| known.has_answer_for(site)) {
            return Ok(None);
        }
        Ok(origin.recognize().map(|(kind, site)| UnknownForge { kind, site }))
    }

    /// Remembers whether the user agrees that `forge` gets their token.
    pub fn answer(&self, forge: &UnknownForge, agrees: bool) -> Result<()> {
        self.check_is_user()?;
        KnownForges::remember(&self.engine.home, &forge.site, agrees.then_some(forge.kind))
    }

    /// Asks what an agent's run of `request` would ask before it starts.
    pub(crate) fn try_out(&self, request: RunRequest) -> Result<Option<Trial>> {
        let mut request = RunRequest { internal: Default::default(), ..request };
        request.internal.policy = self.engine.authorizer().policy()?;
        let Some((remote, mut credentials)) = self.remote_of(&request)? else { return Ok(None) };
        let (origin, unused) = self.origin(&remote, &mut request, &mut credentials)?;
        let scratch = tempfile::tempdir().map_err(Error::failed)?;
        let check = AccessCheck::run(&origin, &scratch.path().join("git"), true);
        let app = credentials.github_app.as_ref().map(|app| Ok(app.id().to_owned()));
        let pull_request = check.pull_request(false);
        let forge = origin.forge()?.filter(|_| matches!(pull_request, Prospect::Works));
        Ok(Some(Trial {
            remote,
            app: app.or(unused.map(Err)),
            push: check.push(false),
            pull_request,
            how_to_see_writers: forge.and_then(|forge| forge.how_to_see_writers()),
        }))
    }

    /// Returns the access to `remote` that a run of `request` would have, and any warning about it.
    pub(crate) fn origin(
        &self,
        remote: &Remote,
        request: &mut RunRequest,
        credentials: &mut Credentials,
    ) -> Result<(Origin, Option<String>)> {
        let (home, id) = (&self.engine.home, RunId::random()?);
        let warning = prepare::prepare(home, &id, remote, self.app()?, (request, credentials))?;
        Ok((Origin::new(home, credentials, &id, remote, request)?, warning))
    }

    /// Gives a run that knew no forge the one that has been named since.
    pub(crate) fn locate_again(&self, record: &Record) -> Result<()> {
        let Some(remote) = record.repo.as_ref().filter(|it| !it.is_local()) else { return Ok(()) };
        let database = self.engine.database()?;
        let (mut request, _) = database.request(&record.id)?;
        if request.git.forge.is_some() && !request.git.is_forge_unbound {
            return Ok(());
        }
        if let Some(policy) = &mut request.internal.policy
            && let Some(present) = self.engine.authorizer().policy()?
        {
            policy.forges = present.forges;
        }
        let variables = self.engine.host().program_variables();
        site::locate(&self.engine.home, &variables, &self.app()?, remote, &mut request)?;
        let is_named = request.git.forge.is_some() && !request.git.is_forge_unbound;
        if is_named { database.update_request(&record.id, &request) } else { Ok(()) }
    }

    fn app(&self) -> Result<GitHubAppSettings> {
        github_app::settings(&self.engine.home, &self.engine.variables, &self.engine.cwd)
    }

    fn remote_of(&self, request: &RunRequest) -> Result<Option<(Remote, Credentials)>> {
        let Some(repo) = &request.git.repo else { return Ok(None) };
        let (home, cwd) = (&self.engine.home, &self.engine.cwd);
        host_paths::check_repository(home, cwd, repo)?;
        let (remote, login) = Remote::parse(repo, cwd)?;
        let variables = self.engine.host().program_variables();
        Ok(Some((remote, Credentials::new(variables, cwd.clone(), login))))
    }

    fn check_is_user(&self) -> Result<()> {
        self.engine.principal.token().map_or(Ok(()), |_| {
            Err(Error::forbidden("only the machine's user can name a forge")
                .with_hint("`server.forges` lists a server's."))
        })
    }
}
