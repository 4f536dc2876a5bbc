//! Stored secrets, for one project or for all.
//!
//! A value is sealed under its name and project, so it opens under no other. No public call
//! returns one, and no error holds one.

use jiff::Timestamp;
pub use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use stowbox_egress::HostRule;

use crate::Engine;
use crate::cluster::SecretValue;
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::home::Home;
use crate::seal::Seal;
use crate::settings::check_project_name;
use crate::state::Database;

/// The longest value, in bytes.
pub const MAX_LENGTH: usize = 64 << 10;
/// A value is masked wherever it appears, so a shorter one would garble most output.
const MIN_LENGTH: usize = 4;
/// A shorter value may well turn up in ordinary text.
const DISTINCT_LENGTH: usize = 8;

/// All that is known of a secret but its value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Secret)]
pub struct SecretSummary {
    /// The variable that stands for it in a sandbox.
    pub name: String,
    /// The one project that may use it. Without one, every project may.
    pub project: Option<String>,
    /// The hosts that the proxy gives it to.
    #[schema(value_type = Vec<String>)]
    pub hosts: Vec<HostRule>,
    /// Its variable holds the value itself, and not a placeholder.
    #[serde(rename = "exposed")]
    pub is_exposed: bool,
    /// When it was last set.
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

impl SecretSummary {
    /// Describes a secret to be set, and refuses one that could never be used.
    pub fn new(
        name: &str,
        project: Option<&str>,
        hosts: Vec<HostRule>,
        is_exposed: bool,
    ) -> Result<Self> {
        check_name(name)?;
        project.map(check_project_name).transpose()?;
        if hosts.is_empty() != is_exposed {
            return Err(Error::invalid("a secret either has hosts or is exposed")
                .with_hint("Give --host for each host that may get it, or else --expose."));
        }
        if hosts.iter().any(HostRule::is_public) {
            return Err(Error::invalid("`public` cannot be a secret's host: anyone could get it")
                .with_hint("Name each host that needs it, such as `--host api.stripe.com`."));
        }
        let (name, project) = (name.to_owned(), project.map(str::to_owned));
        Ok(Self { name, project, hosts, is_exposed, updated_at: Timestamp::now() })
    }

    fn label(&self) -> String {
        format!("the secret {} of {}", self.name, owner(self.project.as_deref()))
    }

    /// Refuses a value that cannot be used, and returns a warning about one that may do harm.
    fn check_value(&self, value: &str) -> Result<Option<String>> {
        let refuse = |fault: &str, hint: &str| {
            Err(Error::invalid(format_args!("the value of {} {fault}", self.name)).with_hint(hint))
        };
        let length = value.trim().len();
        if length == 0 {
            refuse("is empty", "Give the value on stdin.")
        } else if value.len() > MAX_LENGTH {
            refuse("is longer than 64 KiB", "Show a large file to a sandbox with --mount.")
        } else if value.contains('\0') {
            refuse("holds a NUL character", "Encode it, in base64 for example.")
        } else if !self.is_exposed && !fits_a_header(value) {
            refuse(
                "cannot stand in an HTTP header",
                "Give one line of printable ASCII with no space at either end, or use --expose.",
            )
        } else if length < MIN_LENGTH {
            refuse(
                "is too short to mask: it would match ordinary text",
                "Pass a value that is no secret with --env.",
            )
        } else {
            Ok((length < DISTINCT_LENGTH).then(|| {
                format!("{} is short: ordinary text that holds its value is masked too.", self.name)
            }))
        }
    }
}

/// A secret with its value.
pub(crate) struct StoredSecret {
    pub(crate) name: String,
    /// It is for every project, and not one project's own.
    pub(crate) is_global: bool,
    pub(crate) value: SecretString,
    pub(crate) hosts: Vec<HostRule>,
    pub(crate) is_exposed: bool,
}

/// Returns the project's own secret of that name, or else the one of every project, as it is now.
pub(crate) fn find(home: &Home, project: Option<&str>, name: &str) -> Result<Option<StoredSecret>> {
    let stored = |(SecretSummary { name, project, hosts, is_exposed, .. }, value): (_, String)| {
        StoredSecret { name, is_global: project.is_none(), value: value.into(), hosts, is_exposed }
    };
    Ok(reveal(home, project, name)?.map(stored))
}

/// The same, in the form in which it goes to a pod.
pub(crate) fn reveal(home: &Home, project: Option<&str>, name: &str) -> Result<SecretValue> {
    if let Some(uplink) = home.uplink() {
        return uplink.secret(home, name);
    }
    let Some((summary, sealed)) = Database::open(home)?.secret(project, name)? else {
        return Ok(None);
    };
    let label = summary.label();
    let value = String::from_utf8(Seal::open(home)?.reveal(&label, &sealed)?)
        .cannot(format_args!("read {label}"))?;
    Ok(Some((summary, value)))
}

impl Engine {
    /// Stores a secret, in place of its project's one of that name. Returns a warning, if any.
    ///
    /// There is no way to change its hosts without its value, so only one who knows the value
    /// can say where it goes.
    pub fn set_secret(
        &self,
        secret: &SecretSummary,
        value: &SecretString,
    ) -> Result<Option<String>> {
        let SecretSummary { name, project, hosts, is_exposed, .. } = secret;
        SecretSummary::new(name, project.as_deref(), hosts.clone(), *is_exposed)?;
        self.check_may_write()?;
        self.check_project(project.as_deref())?;
        hosts.iter().try_for_each(|host| self.check_host_rule(host))?;
        let warning = secret.check_value(value.expose_secret())?;
        let sealed =
            Seal::open(&self.home)?.close(&secret.label(), value.expose_secret().as_bytes())?;
        let database = Database::open(&self.home)?;
        database.save_secret(secret, &sealed)?;
        database.flush()?;
        Ok(warning)
    }

    /// Returns the secrets that a run of `project` can ask for.
    pub fn secrets(&self, project: Option<&str>) -> Result<Vec<SecretSummary>> {
        let project = self.meant_project(project)?;
        let (own, mut others): (Vec<_>, Vec<_>) =
            self.all_secrets()?.into_iter().partition(|secret| secret.project == project);
        others.retain(|other| {
            other.project.is_none() && own.iter().all(|secret| secret.name != other.name)
        });
        Ok([own, others].concat())
    }

    /// Returns the secrets of all the projects that the caller may see, and those of every project
    /// that it may use.
    pub fn all_secrets(&self) -> Result<Vec<SecretSummary>> {
        let mut all = Database::open(&self.home)?.secrets()?;
        if let Some(granted) = self.project_grant()? {
            let named = granted.secret_names();
            all.retain(|secret| match secret.project.as_deref() {
                None => named.contains(&secret.name),
                project => self.sees(project),
            });
        }
        Ok(all)
    }

    /// Deletes a project's own secret or, with no project, one of every project.
    pub fn remove_secret(&self, project: Option<&str>, name: &str) -> Result<SecretSummary> {
        self.check_may_write()?;
        check_name(name)?;
        let project = self.meant_project(project)?;
        let project = project.as_deref();
        let database = Database::open(&self.home)?;
        if let Some(removed) = database.delete_secret(project, name)? {
            database.flush()?;
            return Ok(removed);
        }
        let hint = match self.all_secrets()?.into_iter().find(|secret| secret.name == name) {
            Some(SecretSummary { project: Some(other), .. }) => {
                format!("Project {other} has one: add `--project {other}`.")
            }
            Some(_) => "There is one for every project: add `--global`.".to_owned(),
            None => "List them with `stowbox secret ls --all`.".to_owned(),
        };
        let message = format!("there is no secret {name} for {}", owner(project));
        Err(Error::new(ErrorKind::NotFound, message).with_hint(hint))
    }
}

/// The error leaves the name out, since a mistaken `NAME=VALUE` holds the value.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.len() <= 128
        && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_');
    if is_valid {
        return Ok(());
    }
    let message = "a secret's name must be a variable's: up to 128 letters, digits and `_`, \
                   not starting with a digit";
    Err(Error::invalid(message)
        .with_hint("Give the name alone; `secret set` reads the value on stdin."))
}

fn owner(project: Option<&str>) -> String {
    project.map_or("every project".to_owned(), |project| format!("project {project}"))
}

fn fits_a_header(value: &str) -> bool {
    value.trim() == value && value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::scratch_engine;

    #[test]
    fn a_run_gets_the_current_value_and_its_projects_own_first() {
        let (_folder, engine) = scratch_engine();
        let set = |project, value: &str| {
            let secret = SecretSummary::new("KEY", project, Vec::new(), true).unwrap();
            engine.set_secret(&secret, &value.into()).unwrap();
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
        engine.set_secret(&describe("KEY", None), &"made-up value".into()).unwrap();
        let database = Database::open(&engine.home).unwrap();
        let (_, sealed) = database.secret(None, "KEY").unwrap().unwrap();
        for (name, project) in [("OTHER", None), ("KEY", Some("shop"))] {
            database.save_secret(&describe(name, project), &sealed).unwrap();
            let error = find(&engine.home, project, name).err().unwrap();
            assert!(error.message.starts_with("cannot unseal the secret"), "{error}");
        }
    }
}
