//! Moves files out of the check's sight, and back.
//!
//! Invariant: a file that is set aside is only ever renamed, within the project's folder, and the
//! list of where each belongs is on disk first. So the project, or any checkpoint of it, holds all
//! that [`put_back`] needs, and that may be repeated after a kill at any point.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use jiff::Timestamp;
use stowbox_files::Root;
use stowbox_model::error::{Cannot, Result};
use stowbox_util::{if_present, if_reachable};

use super::handle::Run;
use super::injection;

/// Holds each file under its number in the list.
const FOLDER: &str = ".git/stowbox-set-aside";
const LIST: &str = ".git/stowbox-set-aside/paths";
/// Takes what has come to stand in the files' places.
const DISPLACED: &str = ".git/stowbox-displaced";
/// The sandbox can write the list, so these bound what it costs to read.
const MAX_LIST_BYTES: u64 = 64 << 20;
const MAX_PATHS: usize = 500_000;
const MAX_NAMED: usize = 10;

/// Moves `paths` away. After an error, some of them may have moved.
pub(crate) fn take(run: &Run, paths: &[Vec<u8>]) -> Result<()> {
    take_from(&injection::open(run, Root::Project)?, paths).cannot("set the unpushed files aside")
}

/// Returns whether any files are set aside.
pub(crate) fn is_in_effect(run: &Run) -> bool {
    project(run).is_some_and(|project| project.is_file(LIST))
}

/// Undoes [`take`], however far that got. What the check wrote in the files' places is deleted,
/// unless something else could have written it: then it is kept, and named.
pub(crate) fn put_back(run: &Run) -> Result<()> {
    let Some(project) = project(run).filter(|project| project.is_file(LIST)) else { return Ok(()) };
    run.effect("put-back", || {
        restore_all(&project).cannot(format_args!("put back the files in {FOLDER}"))?;
        // While the list is there, a kill leads back to this decision.
        if run.read(|entry| entry.progress.is_step_alone) {
            // What is left of it does no harm, and goes with the next check.
            let _ = project.remove_dir_all(DISPLACED);
        } else if let Some(warning) =
            keep_displaced(&project).cannot(format_args!("keep the files in {DISPLACED}"))?
        {
            run.update(|entry| entry.record.warn(warning))?;
        }
        (project.remove_file(LIST).and_then(|()| project.remove_dir(FOLDER)))
            .cannot(format_args!("remove {FOLDER}"))
    })
}

/// Nothing is ever set aside in a folder of the user's.
fn project(run: &Run) -> Option<Dir> {
    run.request.sandbox.dir.is_none().then(|| injection::open(run, Root::Project).ok()).flatten()
}

fn take_from(project: &Dir, paths: &[Vec<u8>]) -> io::Result<()> {
    let listed = paths.join(&0);
    if paths.len() > MAX_PATHS || listed.len() as u64 > MAX_LIST_BYTES {
        return Err(io::Error::other("there are too many"));
    }
    if_present(project.remove_dir_all(DISPLACED))?;
    if_present(project.remove_dir(FOLDER))?;
    project.create_dir(FOLDER)?;
    let mut list = project.create(LIST)?;
    list.write_all(&listed)?;
    list.sync_all()?;
    project.open(FOLDER)?.sync_all()?;
    for (number, path) in paths.iter().enumerate() {
        let (held, vacant) = places(number);
        if if_reachable(project.rename(as_path(path), project, held))?.is_none() {
            project.write(vacant, "")?;
        }
    }
    Ok(())
}

/// Returns the list's paths with their numbers. [`take`] writes no empty one, so that ends it.
fn listed(project: &Dir) -> io::Result<impl Iterator<Item = (usize, io::Result<Vec<u8>>)>> {
    let paths = BufReader::new(project.open(LIST)?.take(MAX_LIST_BYTES)).split(0);
    Ok(paths.take_while(|path| !path.as_ref().is_ok_and(Vec::is_empty)).take(MAX_PATHS).enumerate())
}

fn restore_all(project: &Dir) -> io::Result<()> {
    let mut result = Ok(());
    for (number, path) in listed(project)? {
        // One file that cannot go back does not keep the others away.
        result = result.and(restore(project, number, as_path(&path?)));
    }
    result
}

/// Moves the displaced files to a folder that no later check deletes, and returns a warning of that.
fn keep_displaced(project: &Dir) -> io::Result<Option<String>> {
    if !project.is_dir(DISPLACED) {
        return Ok(None);
    }
    let is_displaced = |(number, _): &(usize, _)| project.exists(format!("{DISPLACED}/{number}"));
    let mut displaced = listed(project)?.filter(is_displaced);
    let mut named = Vec::new();
    for (_, path) in displaced.by_ref().take(MAX_NAMED) {
        let name: String = String::from_utf8_lossy(&path?).escape_debug().take(200).collect();
        named.push(name);
    }
    let more = if displaced.next().is_some() { " and more" } else { "" };
    let kept = format!("{DISPLACED}-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ"));
    project.rename(DISPLACED, project, &kept)?;
    Ok(Some(format!(
        "what was written to {}{more} during the check was moved to {kept}",
        named.join(", ")
    )))
}

fn restore(project: &Dir, number: usize, path: &Path) -> io::Result<()> {
    let found = |path: &Path| if_reachable(project.symlink_metadata(path));
    let (held, vacant) = places(number);
    let is_held = found(&held)?.is_some();
    if !is_held && found(&vacant)?.is_none() {
        return Ok(());
    }
    // A file or a link may stand where one of the path's folders was.
    let mut partial = PathBuf::new();
    for name in path {
        partial.push(name);
        let Some(there) = found(&partial)? else { break };
        if partial == path || (is_held && !there.is_dir()) {
            let displaced = Path::new(DISPLACED).join(number.to_string());
            project.create_dir_all(&displaced)?;
            project.rename(&partial, project, displaced.join(name))?;
        }
        if !there.is_dir() {
            break;
        }
    }
    if !is_held {
        return project.remove_file(vacant);
    }
    project.create_dir_all(path.parent().unwrap_or(Path::new("")))?;
    project.rename(held, project, path)
}

/// Returns where a path's file is held, and the mark that says that the path had none.
fn places(number: usize) -> (PathBuf, PathBuf) {
    (format!("{FOLDER}/{number}").into(), format!("{FOLDER}/{number}.vacant").into())
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
