//! Stores, lists and removes secrets.

use stowbox_model::error::{Error, Result};
use stowbox_model::secret::{check_name, owner};

pub use secrecy::{ExposeSecret, SecretString};
pub use stowbox_model::secret::{MAX_LENGTH, SecretSummary};

use super::engine::handle;
use crate::state::seal::Seal;

handle! {
    /// The operations on stored secrets.
    pub fn secrets() -> Secrets
}

impl Secrets<'_> {
    /// Stores a secret, in place of its project's one of that name. Returns a warning, if any.
    ///
    /// There is no way to change its hosts without its value, so only one who knows the value
    /// can say where it goes.
    pub fn set(&self, secret: &SecretSummary, value: &SecretString) -> Result<Option<String>> {
        let SecretSummary { name, project, hosts, is_exposed, .. } = secret;
        SecretSummary::new(name, project.as_deref(), hosts.clone(), *is_exposed)?;
        self.engine.principal.check_may_write()?;
        self.engine.principal.check_project(project.as_deref())?;
        self.engine.authorizer().admit_host_rules(hosts)?;
        let warning = secret.check_value(value.expose_secret())?;
        let sealed = Seal::open(&self.engine.home)?
            .close(&secret.label(), value.expose_secret().as_bytes())?;
        let database = self.engine.database()?;
        database.save_secret(secret, &sealed)?;
        database.flush()?;
        Ok(warning)
    }

    /// Returns the secrets that a run of `project` can ask for.
    pub fn list(&self, project: Option<&str>) -> Result<Vec<SecretSummary>> {
        let project = self.engine.projects().resolve(project)?;
        let (own, mut others): (Vec<_>, Vec<_>) =
            self.list_all()?.into_iter().partition(|secret| secret.project == project);
        others.retain(|other| {
            other.project.is_none() && own.iter().all(|secret| secret.name != other.name)
        });
        Ok([own, others].concat())
    }

    /// Returns the secrets of all the projects that the caller may see, and those of every project
    /// that it may use.
    pub fn list_all(&self) -> Result<Vec<SecretSummary>> {
        let mut all = self.engine.database()?.secrets()?;
        if let Some(granted) = self.engine.authorizer().project_grant()? {
            let named = granted.secret_names();
            all.retain(|secret| match secret.project.as_deref() {
                None => named.contains(&secret.name),
                project => self.engine.principal.sees(project),
            });
        }
        Ok(all)
    }

    /// Deletes a project's own secret or, with no project, one of every project.
    pub fn remove(&self, project: Option<&str>, name: &str) -> Result<SecretSummary> {
        self.engine.principal.check_may_write()?;
        check_name(name)?;
        let project = self.engine.projects().resolve(project)?;
        let project = project.as_deref();
        let database = self.engine.database()?;
        if let Some(removed) = database.delete_secret(project, name)? {
            database.flush()?;
            return Ok(removed);
        }
        let hint = match self.list_all()?.into_iter().find(|secret| secret.name == name) {
            Some(SecretSummary { project: Some(other), .. }) => {
                format!("Project {other} has one: add `--project {other}`.")
            }
            Some(_) => "There is one for every project: add `--global`.".to_owned(),
            None => "List them with `stowbox secret ls --all`.".to_owned(),
        };
        let message = format!("there is no secret {name} for {}", owner(project));
        Err(Error::not_found(message).with_hint(hint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::secrets::find;
    use crate::service::testing::scratch_engine;

    #[test]
    fn a_run_gets_the_current_value_and_its_projects_own_first() {
        let (_folder, engine) = scratch_engine();
        let set = |project, value: &str| {
            let secret = SecretSummary::new("KEY", project, Vec::new(), true).unwrap();
            engine.secrets().set(&secret, &value.into()).unwrap();
        };
        let value_for = |project| {
            let found = find(&engine.home, project, "KEY").unwrap();
            found.map(|secret| secret.value.expose_secret().to_owned()).unwrap_or_default()
        };
        set(Some("shop"), "the old one");
        assert_eq!([Some("shop"), Some("blog"), None].map(value_for), ["the old one", "", ""]);
        set(None, "for all");
        set(Some("shop"), "the new\none ");
        let values = [Some("shop"), Some("blog"), None].map(value_for);
        assert_eq!(values, ["the new\none ", "for all", "for all"]);
    }

    #[test]
    fn a_value_opens_under_no_other_name_or_project() {
        let (_folder, engine) = scratch_engine();
        let describe = |name, project| SecretSummary::new(name, project, Vec::new(), true).unwrap();
        engine.secrets().set(&describe("KEY", None), &"made-up value".into()).unwrap();
        let database = engine.database().unwrap();
        let (_, sealed) = database.secret(None, "KEY").unwrap().unwrap();
        for (name, project) in [("OTHER", None), ("KEY", Some("shop"))] {
            database.save_secret(&describe(name, project), &sealed).unwrap();
            let error = find(&engine.home, project, name).err().unwrap();
            assert!(error.message.starts_with("cannot unseal the secret"), "{error}");
        }
    }
}
