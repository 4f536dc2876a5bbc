//! A command, its variables and its working directory.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_sandbox::WindowSize;

use crate::error::{Error, Result};

/// A command to run in a running sandbox.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecRequest {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Variables on top of the sandbox's.
    pub env: BTreeMap<String, String>,
    /// The subfolder of the project to start in, in place of the sandbox's own.
    pub workdir: Option<PathBuf>,
    /// After this, the command and all that it started are ended.
    #[serde(with = "crate::duration::optional")]
    pub timeout: Option<Duration>,
    /// Run it on a terminal.
    pub terminal: Option<Terminal>,
    /// Who it runs as, in place of the sandbox's own user.
    pub user: Option<User>,
}

impl ExecRequest {
    /// Refuses a command that cannot be run.
    pub fn check(&self) -> Result<()> {
        check_process(&self.command, &self.env, self.workdir.as_deref())
    }
}

/// Who a command is inside. On the host, both are the same user.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum User {
    /// `user`, with uid 1000.
    #[default]
    User,
    /// Root, for installing packages.
    Root,
}

impl User {
    /// Returns its name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Root => "root",
        }
    }
}

impl FromStr for User {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "user" => Ok(Self::User),
            "root" => Ok(Self::Root),
            _ => Err(Error::invalid("a sandbox's users are `user` and `root`")),
        }
    }
}

/// The caller's terminal, which a command's pseudo-terminal copies.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terminal {
    /// Its size.
    pub size: WindowSize,
    /// Its `TERM`.
    pub kind: String,
}

/// Refuses arguments, variables or a working directory that no process can have.
pub fn check_process(
    argv: &[String],
    env: &BTreeMap<String, String>,
    workdir: Option<&Path>,
) -> Result<()> {
    if argv.iter().chain(env.values()).any(|text| text.contains('\0')) {
        return Err(Error::invalid("an argument or a variable cannot hold a NUL character"));
    }
    if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err(Error::invalid(format_args!("{name:?} cannot name a variable")));
    }
    match workdir {
        Some(path) if !stays_below(path) => Err(workdir_outside(path)),
        _ => Ok(()),
    }
}

/// Returns the error for a working directory outside the project.
pub fn workdir_outside(path: &Path) -> Error {
    let path = path.display();
    Error::invalid(format_args!("--workdir {path} is not a relative path inside the project"))
        .with_hint("Name a subfolder of the project, such as `packages/api`.")
}

fn stays_below(path: &Path) -> bool {
    let step = |depth: usize, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    path.components().try_fold(0, step).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workdir_may_go_up_but_never_out() {
        for (path, is_inside) in
            [("a/../b", true), (".", true), ("a/../..", false), ("../x", false), ("/a", false)]
        {
            assert_eq!(stays_below(Path::new(path)), is_inside, "{path}");
        }
    }
}
