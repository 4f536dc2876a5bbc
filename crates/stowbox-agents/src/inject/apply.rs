//! Writes a plan's files into the home and the project.
//!
//! Every write is worked out and recorded first. So an unreadable settings file stops the injection
//! before it has changed anything, and a kill at any point leaves what `withdraw` can undo.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use stowbox_util::if_reachable;

use super::journal::{FileWrite, InjectedPart, InjectionRoot, Journal};
use super::plan::{FileChange, PlannedWrite};
use super::sources::MAX_SIZE;
use super::{InjectionPlan, withdraw};
use crate::beneath::{self, FileContent};
use crate::error::IoContext;
use crate::layout::InjectedFile;
use crate::settings_file::Syntax;
use crate::{Error, Result};

/// The files that were injected. Paths are relative to the home or the project.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Applied {
    /// The files in the project, with their content. None may reach the remote or a checkpoint.
    pub project_files: Vec<InjectedFile>,
    /// The files in the home that checkpoints should leave out: those that we made, and `.env`.
    pub home_paths: Vec<PathBuf>,
    /// The paths that were not written, because the home has something else there.
    pub skipped: Vec<PathBuf>,
}

impl InjectionPlan {
    /// Writes the plan's files into `home` and `project`, in which nothing may be running.
    ///
    /// `journal` is a private folder of the caller's, which must last until [`withdraw`] has
    /// succeeded. Call that after a failure here too.
    pub fn apply(&self, home: &Dir, project: &Dir, journal: &Path) -> Result<Applied> {
        withdraw(home, project, journal)?;
        let (mut record, mut applied) = (Journal::new(), Applied::default());
        for item in &self.items {
            let root = item.root.pick(home, project);
            let writes = match item.root == InjectionRoot::Project || self.home_is_users {
                true if is_taken(root, item) => Ok(Vec::new()),
                _ => prepare(root, item),
            };
            let writes = if item.required { writes? } else { writes.unwrap_or_default() };
            if writes.is_empty() && item.root == InjectionRoot::Home {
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
        // Sync the journal only if needed: a plain command in a stored workspace must not wait for
        // the disk.
        let at_stake = record.writes.iter().any(|write| write.before.is_some());
        record.save(journal, at_stake || self.home_is_users || self.turn_config.is_some())?;

        for write in record.writes {
            perform(write.root.pick(home, project), &write)
                .cannot("write", write.root.show(&write.path))?;
            let FileWrite { root, path, before, after: FileContent { bytes, mode }, .. } = write;
            match root {
                InjectionRoot::Project => {
                    applied.project_files.push(InjectedFile { path, bytes, mode })
                }
                // A file that the home already had stays in checkpoints, except `.env`, which may
                // now hold a secret.
                InjectionRoot::Home if before.is_none() || path == Path::new(".env") => {
                    applied.home_paths.push(path)
                }
                InjectionRoot::Home => {}
            }
        }
        Ok(applied)
    }
}

fn exists(root: &Dir, path: &Path) -> bool {
    !matches!(if_reachable(root.symlink_metadata(path)), Ok(None))
}

/// The files that an item writes.
fn paths(item: &PlannedWrite) -> Vec<&Path> {
    match &item.change {
        FileChange::Create(files) => files.iter().map(|file| file.path.as_path()).collect(),
        FileChange::Append(..) | FileChange::Merge(_) => vec![&item.path],
    }
}

/// Returns whether one of the item's paths or their alternatives exists, or has a link above it.
///
/// A skill's folder alone does not count: a cache that its script left could keep it there.
fn is_taken(root: &Dir, item: &PlannedWrite) -> bool {
    let is_other = |folder: &Path| root.symlink_metadata(folder).is_ok_and(|found| !found.is_dir());
    let is_blocked =
        |path: &Path| exists(root, path) || beneath::folders_above(path).into_iter().any(is_other);
    paths(item).into_iter().any(is_blocked)
        || item.alternatives.iter().any(|alternative| exists(root, Path::new(alternative)))
}

/// Works out an item's writes. There are none if it has nothing to add to what is there.
fn prepare(root: &Dir, item: &PlannedWrite) -> Result<Vec<FileWrite>> {
    let shown = item.root.show(&item.path);
    let folders: BTreeSet<_> = paths(item).into_iter().flat_map(beneath::folders_above).collect();
    for folder in folders.into_iter().filter(|folder| exists(root, folder)) {
        root.open_dir(folder).cannot("enter", item.root.show(folder))?;
    }
    let write =
        |path, before, after, ours| FileWrite { root: item.root, path, before, after, ours };
    match &item.change {
        FileChange::Create(files) if files.iter().any(|file| exists(root, &file.path)) => {
            Ok(Vec::new())
        }
        FileChange::Append(lines, _) if lines.is_empty() && exists(root, &item.path) => {
            Ok(Vec::new())
        }
        FileChange::Create(files) => {
            let create = |file: &InjectedFile| {
                write(
                    file.path.clone(),
                    None,
                    FileContent::new(&*file.bytes, file.mode),
                    InjectedPart::All,
                )
            };
            Ok(files.iter().map(create).collect())
        }
        FileChange::Append(lines, comments) => {
            let (path, mut before) = existing(root, &item.path).cannot("read", &shown)?;
            let mut text = text_of(before.as_ref(), &shown)?;
            // A checkpoint taken during a run still holds that run's injected lines, so they are
            // removed first.
            if let (Some((head, _, tail)), Some(before)) = (comments.split(&text), &mut before) {
                text = [head, tail].concat();
                before.bytes = text.clone().into_bytes();
            }
            let after = FileContent::new(comments.add(&text, lines), 0o600);
            Ok(vec![write(path, before, after, InjectedPart::Lines(lines.clone(), *comments))])
        }
        FileChange::Merge(keys) => {
            let (path, before) = existing(root, &item.path).cannot("read", &shown)?;
            let merged = Syntax::of(&path).merge(&text_of(before.as_ref(), &shown)?, keys);
            let after =
                FileContent::new(merged.map_err(|error| Error::malformed(&shown, error))?, 0o600);
            Ok(vec![write(path, before, after, InjectedPart::Keys(keys.clone()))])
        }
    }
}

/// The file at `path` and where it really is, since a link within the home should stay a link.
fn existing(root: &Dir, path: &Path) -> std::io::Result<(PathBuf, Option<FileContent>)> {
    if !exists(root, path) {
        return Ok((path.into(), None));
    }
    let content = beneath::read(root, path, MAX_SIZE)?;
    Ok((root.canonicalize(path)?, Some(content)))
}

fn text_of(content: Option<&FileContent>, shown: &Path) -> Result<String> {
    let bytes = content.map(|content| content.bytes.clone()).unwrap_or_default();
    String::from_utf8(bytes).map_err(|_| Error::malformed(shown, "it is not UTF-8 text"))
}

fn perform(root: &Dir, write: &FileWrite) -> std::io::Result<()> {
    match write.before {
        Some(_) => beneath::replace(root, &write.path, &write.after)?,
        None => drop(beneath::create(root, &write.path, &write.after)?),
    }
    if matches!(write.ours, InjectedPart::Keys(_))
        && beneath::read(root, &write.path, 2 * MAX_SIZE)?.bytes != write.after.bytes
    {
        return Err(std::io::Error::other("it does not read back as it was written"));
    }
    Ok(())
}
