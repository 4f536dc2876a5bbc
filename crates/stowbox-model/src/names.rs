//! The names of runs and workspaces. Both are safe as file names.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::{Cannot, Error, Result};

/// The id of a sandbox or run: twelve hexadecimal digits.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RunId(pub String);

impl RunId {
    /// Makes a new id.
    pub fn random() -> Result<Self> {
        Ok(Self(format!("{:012x}", getrandom::u64().cannot("make an id")? >> 16)))
    }

    /// Reads a whole id.
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .then(|| Self(text.into()))
    }

    /// Returns the id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// The name of a workspace. One that was given no name has its first run's id.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(try_from = "String")]
pub struct WorkspaceName(String);

impl WorkspaceName {
    /// Returns the name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&RunId> for WorkspaceName {
    fn from(id: &RunId) -> Self {
        Self(id.0.clone())
    }
}

impl TryFrom<String> for WorkspaceName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        check_name("workspace", &name).map(|()| Self(name))
    }
}

impl FromStr for WorkspaceName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        name.to_owned().try_into()
    }
}

impl Display for WorkspaceName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// Says whether `given` is `known` but for letter case and at most one typo.
pub fn is_misspelling(given: &str, known: &str) -> bool {
    given.len() <= known.len() + 2
        && strsim::damerau_levenshtein(&given.to_lowercase(), &known.to_lowercase()) <= 1
}

/// Refuses what cannot be a project's name.
pub fn check_project_name(name: &str) -> Result<()> {
    check_name("project", name)
}

/// Workspaces, projects and tokens share one rule, by which a name is safe as a file name.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    const MAX_LENGTH: usize = 100;
    let is_valid = name.len() <= MAX_LENGTH
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|next| next.is_ascii_alphanumeric() || "._-".contains(next));
    if is_valid {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "{name:?} cannot name a {what}: use up to {MAX_LENGTH} letters, digits, `.`, `_` and `-`, \
         starting with a letter or digit"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workspace_name_cannot_be_a_path_or_a_flag() {
        for name in ["", ".", "..", "a/b", "-w", ".hidden", "a b", "é", &"x".repeat(101)] {
            assert!(name.parse::<WorkspaceName>().is_err(), "{name:?}");
        }
        assert_eq!("Shop_1.2-b".parse::<WorkspaceName>().unwrap().as_str(), "Shop_1.2-b");
    }
}
