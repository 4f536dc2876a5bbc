//! Writes a plan's files into the home and the project.
//!
//! Every write is worked out and recorded first. So an unreadable settings file stops the injection
//! before it has changed anything, and a kill at any point leaves what `withdraw` can undo.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use super::journal::{FileWrite, Journal, Ours, Root};
use super::plan::{Change, Item};
use super::settings::Syntax;
use super::sources::MAX_SIZE;
use super::{File, Plan, withdraw};
use crate::beneath::{self, Content, if_present};
use crate::error::IoContext;
use crate::{Error, Result};

/// What was injected. Paths are relative to the home or the project.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Applied {
    /// The files in the project, with their content. None may reach the remote or a checkpoint.
    pub project_files: Vec<File>,
    /// The files in the home that checkpoints should leave out: those that we made, and `.env`.
    pub home_paths: Vec<PathBuf>,
    /// What was not written because the home has something else there.
    pub skipped: Vec<PathBuf>,
}

impl Plan {
    /// Writes the plan's files into `home` and `project`, in which nothing may be running.
    ///
    /// `journal` is a private folder of the caller's, which must last until [`withdraw`] has
    /// succeeded. Call that after a failure here too.
    pub fn apply(&self, home: &Dir, project: &Dir, journal: &Path) -> Result<Applied> {
        withdraw(home, project, journal)?;
        let (mut record, mut applied) = (Journal::new(), Applied::default());
        for item in &self.items {
            let root = item.root.pick(home, project);
            let writes = match item.root == Root::Project || self.home_is_users {
                true if is_taken(root, item) => Ok(Vec::new()),
                _ => prepare(root, item),
            };
            let writes = if item.required { writes? } else { writes.unwrap_or_default() };
            if writes.is_empty() && item.root == Root::Home {
                applied.skipped.push(item.path.clone());
            }
            for write in writes {
                let missing = beneath::folders_above(&write.path)
                    .into_iter()
                    .filter(|folder| !exists(root, folder));
                record.folders.extend(missing.map(|folder| (item.root, folder.into())));
                record.writes.push(write);
            }
        }
        // A bare command in a workspace of ours must not wait for the disk.
        let at_stake = record.writes.iter().any(|write| write.before.is_some());
        record.save(journal, at_stake || self.home_is_users || self.launcher.is_some())?;

        for write in record.writes {
            perform(write.root.pick(home, project), &write)
                .cannot("write", write.root.show(&write.path))?;
            let FileWrite { root, path, before, after: Content { bytes, mode }, .. } = write;
            match root {
                Root::Project => applied.project_files.push(File { path, bytes, mode }),
                // A file that the home had is mostly its own, but `.env` may now hold a secret.
                Root::Home if before.is_none() || path == Path::new(".env") => {
                    applied.home_paths.push(path)
                }
                Root::Home => {}
            }
        }
        Ok(applied)
    }
}

fn exists(root: &Dir, path: &Path) -> bool {
    !matches!(if_present(root.symlink_metadata(path)), Ok(None))
}

/// The files that an item writes.
fn paths(item: &Item) -> Vec<&Path> {
    match &item.change {
        Change::Create(files) => files.iter().map(|file| file.path.as_path()).collect(),
        Change::Append(..) | Change::Merge(_) => vec![&item.path],
    }
}

/// Says whether something is at one of the item's paths or its rivals, or a link is on the way.
///
/// A skill's folder alone does not count: a cache that its script left could keep it there.
fn is_taken(root: &Dir, item: &Item) -> bool {
    let is_other = |folder: &Path| root.symlink_metadata(folder).is_ok_and(|found| !found.is_dir());
    let is_blocked =
        |path: &Path| exists(root, path) || beneath::folders_above(path).into_iter().any(is_other);
    paths(item).into_iter().any(is_blocked)
        || item.rivals.iter().any(|rival| exists(root, Path::new(rival)))
}

/// Works out an item's writes. There are none if it has nothing to add to what is there.
fn prepare(root: &Dir, item: &Item) -> Result<Vec<FileWrite>> {
    let shown = item.root.show(&item.path);
    let folders: BTreeSet<_> = paths(item).into_iter().flat_map(beneath::folders_above).collect();
    for folder in folders.into_iter().filter(|folder| exists(root, folder)) {
        root.open_dir(folder).cannot("enter", item.root.show(folder))?;
    }
    let write =
        |path, before, after, ours| FileWrite { root: item.root, path, before, after, ours };
    match &item.change {
        Change::Create(files) if files.iter().any(|file| exists(root, &file.path)) => {
            Ok(Vec::new())
        }
        Change::Append(lines, _) if lines.is_empty() && exists(root, &item.path) => Ok(Vec::new()),
        Change::Create(files) => {
            let create = |file: &File| {
                write(file.path.clone(), None, Content::new(&*file.bytes, file.mode), Ours::All)
            };
            Ok(files.iter().map(create).collect())
        }
        Change::Append(lines, comments) => {
            let (path, mut before) = existing(root, &item.path).cannot("read", &shown)?;
            let mut text = text_of(before.as_ref(), &shown)?;
            // A checkpoint taken during a run brings that run's lines back with it.
            if let (Some((head, _, tail)), Some(before)) = (comments.split(&text), &mut before) {
                text = [head, tail].concat();
                before.bytes = text.clone().into_bytes();
            }
            let after = Content::new(comments.add(&text, lines), 0o600);
            Ok(vec![write(path, before, after, Ours::Lines(lines.clone(), *comments))])
        }
        Change::Merge(keys) => {
            let (path, before) = existing(root, &item.path).cannot("read", &shown)?;
            let merged = Syntax::of(&path).merge(&text_of(before.as_ref(), &shown)?, keys);
            let after =
                Content::new(merged.map_err(|error| Error::malformed(&shown, error))?, 0o600);
            Ok(vec![write(path, before, after, Ours::Keys(keys.clone()))])
        }
    }
}

/// The file at `path` and where it really is, since a link within the home should stay a link.
fn existing(root: &Dir, path: &Path) -> std::io::Result<(PathBuf, Option<Content>)> {
    if !exists(root, path) {
        return Ok((path.into(), None));
    }
    let content = beneath::read(root, path, MAX_SIZE)?;
    Ok((root.canonicalize(path)?, Some(content)))
}

fn text_of(content: Option<&Content>, shown: &Path) -> Result<String> {
    let bytes = content.map(|content| content.bytes.clone()).unwrap_or_default();
    String::from_utf8(bytes).map_err(|_| Error::malformed(shown, "it is not UTF-8 text"))
}

fn perform(root: &Dir, write: &FileWrite) -> std::io::Result<()> {
    match write.before {
        Some(_) => beneath::replace(root, &write.path, &write.after)?,
        None => drop(beneath::create(root, &write.path, &write.after)?),
    }
    if matches!(write.ours, Ours::Keys(_))
        && beneath::read(root, &write.path, 2 * MAX_SIZE)?.bytes != write.after.bytes
    {
        return Err(std::io::Error::other("it does not read back as it was written"));
    }
    Ok(())
}
