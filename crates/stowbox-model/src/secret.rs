//! Stored secrets, as users see them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_egress::HostRule;

use super::error::{Error, Result};
use super::names::check_project_name;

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

    /// Returns the text that binds its encrypted value to its name and project.
    pub fn label(&self) -> String {
        format!("the secret {} of {}", self.name, owner(self.project.as_deref()))
    }

    /// Refuses a value that cannot be used, and returns a warning about one that may do harm.
    pub fn check_value(&self, value: &str) -> Result<Option<String>> {
        let refuse = |problem: &str, hint: &str| {
            Err(Error::invalid(format_args!("the value of {} {problem}", self.name))
                .with_hint(hint))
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

/// The error leaves the name out, since a mistaken `NAME=VALUE` holds the value.
pub fn check_name(name: &str) -> Result<()> {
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

/// Names the project that a secret is for, in a message.
pub fn owner(project: Option<&str>) -> String {
    project.map_or("every project".to_owned(), |project| format!("project {project}"))
}

fn fits_a_header(value: &str) -> bool {
    value.trim() == value && value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
}

/// A stored secret with its value, if there is one.
pub type SecretValue = Option<(SecretSummary, String)>;
