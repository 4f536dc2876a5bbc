//! What a sandbox is given of the host: mounts and the network.

use std::fmt::{self, Display};
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use stowbox_egress::HostRule;

use crate::error::{Error, Result};
use crate::names::WorkspaceName;

/// One value of `--allow`.
#[derive(Debug, Clone, PartialEq)]
pub enum AllowRule {
    /// `HOST[:PORT]`, `*.DOMAIN` or `public`.
    Hosts(HostRule),
    /// `registries`: the hosts that the project's setup reached.
    Registries,
}

impl FromStr for AllowRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "registries" => Ok(Self::Registries),
            _ => text.parse().map(Self::Hosts).map_err(Error::invalid),
        }
    }
}

impl Display for AllowRule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Hosts(rule) => rule.fmt(formatter),
            Self::Registries => formatter.write_str("registries"),
        }
    }
}

/// A host file or folder that a sandbox sees, written `SRC:DST[:ro|:rw]`. As `SRC`, `@NAME` is the
/// project of that workspace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// The path on the host, or `@NAME` for a workspace.
    pub source: PathBuf,
    /// The path inside.
    pub target: PathBuf,
    /// Whether the sandbox may write there.
    pub writable: bool,
}

impl Mount {
    /// Says whether anything may be mounted on `target`.
    pub fn may_cover(target: &Path) -> bool {
        const RESERVED_BELOW: &[&str] = &["/proc", "/dev", "/opt/stowbox"];
        const RESERVED: &[&str] =
            &["/", "/etc", "/opt", "/home", "/home/user", "/workspace", "/data"];
        target.is_absolute()
            && !target.components().any(|component| component == Component::ParentDir)
            && !RESERVED.iter().any(|path| target == Path::new(path))
            && !RESERVED_BELOW.iter().any(|path| target.starts_with(path))
    }

    /// Returns the workspace whose project it shows, if it shows one.
    pub fn workspace(&self) -> Option<WorkspaceName> {
        self.source.to_str()?.strip_prefix('@')?.parse().ok()
    }

    /// Returns the host's path that it shows, if it shows one.
    pub fn host_path(&self) -> Option<&PathBuf> {
        self.workspace().is_none().then_some(&self.source)
    }
}

impl FromStr for Mount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (paths, writable) = match text.strip_suffix(":rw") {
            Some(paths) => (paths, true),
            None => (text.strip_suffix(":ro").unwrap_or(text), false),
        };
        let (source, target) = (paths.rsplit_once(':'))
            .filter(|(source, target)| !source.is_empty() && target.starts_with('/'))
            .ok_or_else(|| {
                Error::invalid("expected SRC:DST or SRC:DST:rw, with an absolute DST")
            })?;
        let target = Path::new(target);
        if !Self::may_cover(target) {
            return Err(Error::invalid(format_args!(
                "nothing can be mounted on {}; for the project use --dir, and for HOME use --home",
                target.display()
            )));
        }
        Ok(Self { source: source.into(), target: target.into(), writable })
    }
}

impl Display for Mount {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let access = if self.writable { "rw" } else { "ro" };
        write!(formatter, "{}:{}:{access}", self.source.display(), self.target.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_read_only_unless_it_says_otherwise() {
        let mount = |source: &str, writable| Mount {
            source: source.into(),
            target: "/mnt".into(),
            writable,
        };
        assert_eq!("a:/mnt".parse(), Ok(mount("a", false)));
        assert_eq!("a:/mnt:ro".parse(), Ok(mount("a", false)));
        assert_eq!("/a:b:/mnt:rw".parse(), Ok(mount("/a:b", true)));
        for text in
            ["a", "a:b", ":/mnt", "a:/mnt:rx", "a:/", "a:/workspace/", "a:/proc/1", "a:/x/../dev"]
        {
            assert!(text.parse::<Mount>().is_err(), "{text}");
        }
    }
}
