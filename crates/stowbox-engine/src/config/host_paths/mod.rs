//! Paths of the host that a flag or a setting names, and what sandboxes may have done to them.
//!
//! Invariant: a link that a sandbox could have written leads only to what that sandbox had anyway.
//! Every such path goes through [`resolve`] before it is read, written or mounted.

mod fingerprints;
mod privileged;
mod record;
mod writable;

use std::fs;
use std::path::{Component, Path, PathBuf};

use stowbox_model::error::{Error, Result};
use stowbox_model::variables::Variables;

pub(crate) use privileged::{
    check_checkout, check_command, check_file, check_repository, clean_search_path,
};
pub(crate) use writable::{WrittenFolder, has_had_job, prepare_binds, release};

use crate::state::home::Home;
use record::{FolderRecord, Records};

/// The kernel follows no more.
const MAX_LINKS: usize = 40;

/// Follows the links in an absolute path, whose end need not exist. Refuses a link that a sandbox
/// could have written, unless the path ends in the folder which that sandbox had.
pub(crate) fn resolve(home: &Home, path: &Path) -> Result<PathBuf> {
    let (mut records, mut suspects) = (Records::new(home), Vec::new());
    let (mut real, mut rest, mut followed) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut components = rest.components();
        let Some(next) = components.next() else { break };
        match next {
            Component::ParentDir => drop(real.pop()),
            Component::CurDir => {}
            other => real.push(other),
        }
        rest = components.as_path().to_owned();
        let Some(target) = fs::read_link(&real).ok().filter(|_| !is_descriptor(&real)) else {
            continue;
        };
        followed += 1;
        if followed > MAX_LINKS {
            return Err(Error::invalid(format_args!("{} has a loop of links", path.display())));
        }
        let writers = records.writers_of_link(&real, &target)?;
        suspects.extend(writers.into_iter().map(|folder| (real.clone(), folder)));
        real.pop();
        rest = target.join(rest);
    }
    match suspects.iter().find(|(_, folder)| !is_within_reach(&real, folder)) {
        Some((link, folder)) => Err(Error::forbidden(format_args!(
            "{} is a link that a sandbox could have written, when it had {}, and it leads to {}",
            link.display(),
            folder.display(),
            real.display()
        ))
        .with_hint(
            "If you mean that place, name it by its own path, or make the link anew while no \
             sandbox has the folder.",
        )),
        None => Ok(real),
    }
}

/// Checks the links in `PWD`, since every relative path starts at `cwd`.
pub(crate) fn check_cwd(home: &Home, cwd: &Path, variables: &Variables) -> Result<()> {
    let leads_here = |way: &PathBuf| {
        way != cwd && way.is_absolute() && way.canonicalize().is_ok_and(|real| real == cwd)
    };
    let Some(way) = variables.path("PWD").filter(leads_here) else { return Ok(()) };
    resolve(home, &way).map(drop).map_err(|error| {
        error.with_hint("Your shell came here through it. If you mean this place, run `cd -P .`.")
    })
}

/// Checks a repository, a store or a place to sync with, if it is a folder and not a URL.
pub(super) fn check_location(home: &Home, cwd: &Path, location: &str) -> Result<()> {
    folder_of(cwd, location).map_or(Ok(()), |folder| resolve(home, &folder).map(drop))
}

/// Says whether a sandbox has ever been able to write at `path`, a real path.
pub(crate) fn was_ever_writable(home: &Home, path: &Path) -> Result<bool> {
    let is_in_reach =
        |record: &FolderRecord, within: &Path| record.periods_of(within).next().is_some();
    Ok(!Records::new(home).folders_above(path, is_in_reach)?.is_empty())
}

/// Says whether a sandbox has ever been able to write in `folder`, a real path. Doubt counts as yes.
pub(crate) fn has_had_sandbox(home: &Home, folder: &Path) -> bool {
    was_ever_writable(home, &folder.join("file")).unwrap_or(true)
}

fn folder_of(cwd: &Path, location: &str) -> Option<PathBuf> {
    match location.contains("://") {
        true => {
            url::Url::parse(location).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
        }
        false => Some(cwd.join(location)),
    }
}

/// A `--dir` keeps its `.git` from the sandbox.
fn is_within_reach(path: &Path, folder: &Path) -> bool {
    path.strip_prefix(folder).is_ok_and(|rest| rest.iter().all(|name| name != ".git"))
}

/// Says whether `path` is a process's open pipe or deleted file, as from `<(...)`: it has no other name.
pub(crate) fn is_descriptor(path: &Path) -> bool {
    path.starts_with("/proc")
        && path.parent().is_some_and(|folder| folder.ends_with("fd"))
        && fs::canonicalize(path).is_err()
}
