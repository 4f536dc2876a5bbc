//! Projects that are stored, so that a run needs no file of its caller's.
//!
//! A project is one document in the database. Its settings are laid over the machine's like a
//! `stowbox.toml`, and each run's keeper unpacks its files.

mod file;

use jiff::Timestamp;
use serde_json::{Map, Value};
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::check_project_name;
use stowbox_model::request::RunRequest;

pub use stowbox_model::project::{
    Definition, Encoding, MAX_DEFINITION_BYTES, Project, ProjectSummary, Script, Skill, SkillFile,
    SlashCommand,
};

use super::engine::handle;
use crate::config::settings::Settings;
use crate::state::database::Database;

handle! {
    /// The operations on stored projects.
    pub fn projects() -> Projects
}

impl Projects<'_> {
    /// Lists the stored projects by name.
    pub fn list(&self) -> Result<Vec<ProjectSummary>> {
        let mut all = self.engine.database()?.project_summaries()?;
        all.retain(|project| self.engine.principal.sees(Some(&project.name)));
        Ok(all)
    }

    /// Returns a stored project.
    pub fn get(&self, name: &str) -> Result<Project> {
        self.check_reaches(name)?;
        self.engine.database()?.project(name)?.ok_or_else(|| no_such_project(name))
    }

    /// Stores a project, in place of any of that name. A skill, command or script that does not
    /// say whether it is on stays as it was.
    pub fn put(&self, name: &str, definition: Definition) -> Result<Project> {
        self.revise(name, |_| Ok(definition.clone()))
    }

    /// Changes a stored project by a JSON merge patch (RFC 7386).
    pub fn patch(&self, name: &str, patch: &Value) -> Result<Project> {
        self.revise(name, |old| old.ok_or_else(|| no_such_project(name))?.patched(patch))
    }

    /// Deletes a stored project. Its secrets, learnings and workspaces stay.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.engine.principal.check_may_write()?;
        self.check_reaches(name)?;
        let database = self.engine.database()?;
        self.check_revision(name, database.project(name)?.map(|it| it.definition).as_ref(), None)?;
        if !database.delete_project(name)? {
            return Err(no_such_project(name));
        }
        database.flush()
    }

    /// Returns what is asked of every run of a project: the `named` one, or else the token's, or
    /// else the one that it has `inherited` from its workspace or an earlier run.
    pub(crate) fn defaults_in(
        &self,
        named: Option<&str>,
        inherited: Option<&str>,
    ) -> Result<RunRequest> {
        let own = self.engine.defaults()?;
        // The file in the user's folder says which project is meant. A server's does not.
        let inherited = inherited
            .filter(|_| own.sandbox.project.is_none() || self.engine.principal.token().is_some());
        let Some(name) = self.resolve(named)?.or(inherited.map(str::to_owned)) else {
            return Ok(own);
        };
        let database = self.engine.database()?;
        let stored = database.project(&name)?.map(|project| project.definition);

        // A mistyped name must not run without the project's settings.
        let is_expected =
            [own.sandbox.project.as_deref(), self.engine.principal.project(), inherited]
                .contains(&Some(&name));
        if stored.is_none() && !is_expected && !database.knows_project(&name)? {
            return Err(no_such_project(&name));
        }
        self.project_defaults(&name, stored.as_ref(), own)
    }

    /// Returns what is asked of every run of the project `name`, where `own` is asked of all
    /// others.
    fn project_defaults(
        &self,
        name: &str,
        stored: Option<&Definition>,
        own: RunRequest,
    ) -> Result<RunRequest> {
        let mut request = match stored {
            Some(definition) => self.engine.settings().defaults_under(&definition.settings)?,
            None if own.sandbox.project.as_ref().is_none_or(|own| own == name) => own,
            None => self.engine.settings().defaults_under(&Map::new())?,
        };
        request.job.agent_settings.stored = stored.filter(|it| it.has_files()).map(|_| name.into());
        request.sandbox.project = Some(name.into());
        Ok(request)
    }

    /// Refuses a project's own token a change by which the project would reach more. A setting that
    /// is taken away counts too, since the machine's then shows.
    fn check_revision(
        &self,
        name: &str,
        old: Option<&Definition>,
        new: Option<&Definition>,
    ) -> Result<()> {
        if self.engine.principal.project().is_none() {
            return Ok(());
        }
        let defaults = |stored| self.project_defaults(name, stored, self.engine.defaults()?);
        self.engine.authorizer().check_grant_is_no_wider(&defaults(new)?, &defaults(old)?)
    }

    /// Returns the project that a caller means: the one that it names, or else its token's.
    pub fn resolve(&self, named: Option<&str>) -> Result<Option<String>> {
        named.map(|name| self.check_reaches(name)).transpose()?;
        Ok(named.or(self.engine.principal.project()).map(str::to_owned))
    }

    /// Refuses a stored setting that the caller could not ask of a run.
    fn check_may_store(&self, asked: &RunRequest) -> Result<()> {
        let (RunRequest { job, git, sandbox, .. }, authorizer) = (asked, self.engine.authorizer());
        if let Some(repo) = &git.repo {
            authorizer.check_repository(repo).map_err(|error| match error.kind {
                // The repository is malformed.
                ErrorKind::Failed => Error { kind: ErrorKind::Invalid, ..error },
                _ => error,
            })?;
        }
        sandbox.image.iter().try_for_each(|image| authorizer.check_image(image))?;
        let mcp_hosts = job.agent_settings.mcp_hosts()?;
        let hosts = [&sandbox.allow[..], &mcp_hosts, &git.submodule_hosts].concat();
        authorizer.admit_host_rules(&hosts).map(drop)
    }

    fn check_reaches(&self, name: &str) -> Result<()> {
        check_project_name(name)?;
        if self.engine.principal.sees(Some(name)) { Ok(()) } else { Err(no_such_project(name)) }
    }

    /// Checking may take long, so it is done outside a transaction, and again if another writer
    /// came first.
    fn revise(
        &self,
        name: &str,
        revise: impl Fn(Option<&Definition>) -> Result<Definition>,
    ) -> Result<Project> {
        self.engine.principal.check_may_write()?;
        self.check_reaches(name)?;
        let database = self.engine.database()?;
        loop {
            let old = database.project(name)?;
            let earlier = old.as_ref().map(|project| &project.definition);
            let mut definition = revise(earlier)?;
            definition.normalize(earlier)?;
            let before = earlier.map(|earlier| &earlier.settings);
            let is_owner = self.engine.principal.token().is_none();
            let (settings, asked) =
                Settings::check_stored(name, &definition.settings, before, is_owner)?;
            self.check_may_store(&asked)?;
            definition.settings = settings;
            self.check_revision(name, earlier, Some(&definition))?;
            let project = Project { name: name.into(), updated_at: Timestamp::now(), definition };
            if database.save_project(&project, old.map(|old| old.updated_at))? {
                return database.flush().map(|()| project);
            }
        }
    }
}

impl Database {
    fn knows_project(&self, name: &str) -> Result<bool> {
        let is_it = |project: &Option<String>| project.as_deref() == Some(name);
        Ok(self.secrets()?.iter().any(|secret| is_it(&secret.project))
            || !self.learnings_of(Some(name))?.is_empty()
            || self.workspaces()?.iter().any(|row| is_it(&row.project)))
    }
}

fn no_such_project(name: &str) -> Error {
    Error::not_found(format_args!("there is no project {name}"))
        .with_hint("`stowbox project ls` lists them, and `stowbox project apply` stores one.")
}
