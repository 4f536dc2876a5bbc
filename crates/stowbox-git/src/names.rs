//! Branch names, object ids and identities, each valid by construction.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MAX_SLUG: usize = 40;
/// A file name holds 255 bytes, and git appends `.lock`.
const MAX_COMPONENT: usize = 250;
/// A side branch adds `--LABEL`, and `-ID` if that name is taken.
const MAX_RUN_COMPONENT: usize = MAX_COMPONENT - (2 + MAX_SLUG) - (1 + 7);

/// A name that `git branch` accepts, without `refs/heads/`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BranchName(String);

impl BranchName {
    /// Checks `name` by the rules of `git check-ref-format --branch`.
    pub fn new(name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        match invalid_reason(&name) {
            Some(reason) => Err(Error::InvalidBranch { name, reason }),
            None => Ok(Self(name)),
        }
    }

    /// Returns `stowbox/SLUG-SUFFIX`, which is valid and short whatever the task says.
    pub fn for_task(task: &str, suffix: &str) -> Self {
        Self(format!("stowbox/{}-{}", slug(task, "task"), slug(suffix, "0")))
    }

    /// Returns `stowbox-REST` for a name from [`Self::for_task`], which cannot stand beside a branch
    /// named `stowbox`.
    pub(crate) fn without_folder(&self) -> Option<Self> {
        let rest = self.0.strip_prefix("stowbox/").filter(|rest| !rest.contains('/'))?;
        let (_, id) = rest.rsplit_once('-')?;
        let is_generated = id.len() >= 4 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_generated.then(|| Self(format!("stowbox-{rest}")))
    }

    /// Returns the name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn to_ref(&self) -> String {
        format!("refs/heads/{self}")
    }

    /// Refuses, as a run's branch, a name whose side branches would be too long.
    pub(crate) fn check_side_branch_length(&self) -> Result<()> {
        if self.0.rsplit('/').next().is_some_and(|last| last.len() > MAX_RUN_COMPONENT) {
            let reason = "its last part is longer than 200 bytes, which side branches add to";
            return Err(Error::InvalidBranch { name: self.0.clone(), reason });
        }
        Ok(())
    }

    /// Returns `BRANCH--LABEL`, with the label made safe.
    pub(crate) fn side(&self, label: &str) -> Self {
        Self(format!("{self}--{}", slug(label, "work")))
    }

    /// Returns whether `other` is this branch or one of its side branches.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.0.strip_prefix(&self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with("--"))
    }
}

fn invalid_reason(name: &str) -> Option<&'static str> {
    let any_part = |test: fn(&str) -> bool| name.split('/').any(test);
    Some(if name.is_empty() {
        "it is empty"
    } else if name == "HEAD" || name.starts_with('-') {
        "it is HEAD or starts with a dash"
    } else if name.contains(|c: char| c.is_ascii_control() || " ~^:?*[\\".contains(c)) {
        "it holds a space, a control character or one of ~^:?*[\\"
    } else if name.contains("..") || name.contains("@{") {
        "it holds .. or @{"
    } else if any_part(str::is_empty) {
        "it has a slash at an end, or two in a row"
    } else if name.ends_with('.') || any_part(|p| p.starts_with('.') || p.ends_with(".lock")) {
        "it ends with a dot, or a part starts with a dot or ends with .lock"
    } else if any_part(|part| part.len() > MAX_COMPONENT) {
        "a part is longer than 250 bytes"
    } else {
        return None;
    })
}

/// Joins the first words of `text` with dashes.
fn slug(text: &str, fallback: &str) -> String {
    let mut slug = String::new();
    for word in text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if !slug.is_empty() {
            if slug.len() + 1 + word.len() > MAX_SLUG {
                break;
            }
            slug.push('-');
        }
        slug.push_str(&word[..word.len().min(MAX_SLUG)]);
    }
    if slug.is_empty() { fallback.to_owned() } else { slug.to_ascii_lowercase() }
}

/// The full hexadecimal id of a git object.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Oid(String);

impl Oid {
    /// Returns the id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the first seven digits.
    pub fn short(&self) -> &str {
        &self.0[..7]
    }

    /// Parses an id. The all-zero id, which git uses for "none", also gives `None`.
    pub(crate) fn parse(text: impl AsRef<[u8]>) -> Option<Self> {
        let text = text.as_ref().trim_ascii();
        let valid = matches!(text.len(), 40 | 64)
            && text.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
            && text.iter().any(|digit| *digit != b'0');
        valid.then(|| Self(String::from_utf8_lossy(text).into_owned()))
    }
}

/// The hash function of a repository.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    #[default]
    Sha1,
    Sha256,
}

impl Format {
    pub(crate) fn of(oid: &Oid) -> Self {
        if oid.0.len() == 40 { Self::Sha1 } else { Self::Sha256 }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
        }
    }

    pub(crate) fn zero(self) -> String {
        "0".repeat(self.empty_tree().0.len())
    }

    pub(crate) fn empty_tree(self) -> Oid {
        Oid(String::from(match self {
            Self::Sha1 => "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
            Self::Sha256 => "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
        }))
    }
}

/// The author of stowbox's own commits, and the default author of the agent's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub(crate) name: String,
    pub(crate) email: String,
}

impl Identity {
    /// Checks that a commit can carry both values.
    pub fn new(name: &str, email: &str) -> Result<Self> {
        for value in [name, email] {
            let reason = if !value.contains(char::is_alphanumeric) {
                "it has no letter or digit"
            } else if value.contains(|c: char| c.is_control() || c == '<' || c == '>') {
                "it holds a control character, < or >"
            } else {
                continue;
            };
            return Err(Error::InvalidIdentity { value: value.to_owned(), reason });
        }
        Ok(Self { name: name.trim().to_owned(), email: email.trim().to_owned() })
    }

    /// The variables that make this the author and committer.
    pub(crate) fn variables(&self) -> [(&'static str, &str); 4] {
        [
            ("GIT_AUTHOR_NAME", &self.name),
            ("GIT_AUTHOR_EMAIL", &self.email),
            ("GIT_COMMITTER_NAME", &self.name),
            ("GIT_COMMITTER_EMAIL", &self.email),
        ]
    }
}

impl Default for Identity {
    fn default() -> Self {
        Self { name: "stowbox".to_owned(), email: "agent@stowbox.invalid".to_owned() }
    }
}

impl TryFrom<String> for BranchName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        Self::new(name)
    }
}

impl FromStr for BranchName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::new(name)
    }
}

impl TryFrom<String> for Oid {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(text).ok_or("not an object id")
    }
}

impl fmt::Display for BranchName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
