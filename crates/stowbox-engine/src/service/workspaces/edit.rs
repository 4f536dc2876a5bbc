//! Writing and removing a workspace's files, between two checkpoints so that it can be undone.

use std::io::{self, Read};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use stowbox_files::{FileVersion, Root, WorkspacePath};
use utoipa::ToSchema;

use super::files::{OpenFile, View};
use super::held::{Held, Need};
use super::remote::{Afar, Ask, Change};
use super::spool::Spool;
use super::{Moment, Workspaces, past};
use crate::model::error::{Cannot, Error, ErrorKind, Result};
use crate::model::names::WorkspaceName;

const MAX_STEPS: usize = 10_000;

/// Changes to one workspace's files that are gathered first, and then made in order.
pub struct Edit<'a> {
    workspaces: &'a Workspaces<'a>,
    name: WorkspaceName,
    spool: Spool<'a>,
    steps: Vec<Step>,
}

struct Step {
    path: WorkspacePath,
    condition: Condition,
    deed: Deed,
}

enum Deed {
    /// Write this part of the spool.
    Put(Range<u64>),
    Remove {
        recursive: bool,
    },
}

/// What a file's tag must be for a change to go ahead. `*` stands for any tag.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Condition {
    /// If given, the file must exist and have one of these.
    pub one_of: Option<Vec<String>>,
    /// If the file exists, it must have none of these.
    pub none_of: Vec<String>,
}

/// A file that has been written.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct StoredFile {
    /// Its path, as the sandbox sees it.
    pub path: String,
    /// Its length.
    pub size: u64,
    /// Its tag, for `If-Match`.
    pub etag: String,
}

impl Workspaces<'_> {
    /// Begins changes to a workspace's files. `announced` is how many bytes are to come, if known.
    pub fn edit(&self, name: &WorkspaceName, announced: Option<u64>) -> Result<Edit<'_>> {
        self.engine.principal.check_may_write()?;
        // A wrong name is told before the content is waited for.
        if !self.hold(name, Need::Look)?.exists()? {
            self.open(name, Need::Look)?;
        }
        let spool = self.spool(announced)?;
        Ok(Edit { workspaces: self, name: name.clone(), spool, steps: Vec::new() })
    }

    /// Writes a file and its parents atomically, and returns its size.
    pub fn put_file(
        &self,
        name: &WorkspaceName,
        path: &WorkspacePath,
        content: impl Read,
    ) -> Result<u64> {
        let mut edit = self.edit(name, None)?;
        edit.put(path.clone(), content, Condition::default())?;
        Ok(edit.apply()?.iter().map(|file| file.size).sum())
    }

    /// Removes a file, a link or a folder. One that is missing is no error.
    pub fn remove_file(
        &self,
        name: &WorkspaceName,
        path: &WorkspacePath,
        recursive: bool,
    ) -> Result<()> {
        let mut edit = self.edit(name, None)?;
        edit.remove(path.clone(), recursive, Condition::default())?;
        edit.apply().map(drop)
    }
}

impl Edit<'_> {
    /// Reads all of `content`, to be written to `path`.
    pub fn put(
        &mut self,
        path: WorkspacePath,
        content: impl Read,
        condition: Condition,
    ) -> Result<()> {
        let part = self.spool.add(content, &format!("the content for {path}"))?;
        self.add(Step { path, condition, deed: Deed::Put(part) })
    }

    /// Has `path` removed, if it is there.
    pub fn remove(
        &mut self,
        path: WorkspacePath,
        recursive: bool,
        condition: Condition,
    ) -> Result<()> {
        self.add(Step { path, condition, deed: Deed::Remove { recursive } })
    }

    fn add(&mut self, step: Step) -> Result<()> {
        if self.steps.len() == MAX_STEPS {
            let message = format!("a batch may change at most {MAX_STEPS} paths");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.steps.push(step);
        Ok(())
    }

    /// Makes the changes, and returns the files that were written. If a condition does not hold,
    /// nothing changes. If a step fails, those before it stand.
    pub fn apply(self) -> Result<Vec<StoredFile>> {
        let Self { workspaces, name, mut spool, mut steps } = self;
        let now = Moment { workspace: name.clone(), checkpoint: None };
        for step in &mut steps {
            step.path = workspaces.follow_project_link(&now, &step.path)?;
        }
        let message = match steps.as_slice() {
            [] => return Ok(Vec::new()),
            [Step { path, deed: Deed::Put(_), .. }] => format!("put {path}"),
            [Step { path, .. }] => format!("remove {path}"),
            several => format!("change {} files", several.len()),
        };
        if let Some(stored) =
            workspaces.if_remote(&now, |remote| send(&steps, &mut spool, &remote))?
        {
            return Ok(stored);
        }
        // A second try must not trip over what the first one wrote.
        let mut is_checked = false;
        workspaces.change(&name, |held| {
            steps.iter().try_for_each(|step| step.check_place(held))?;
            held.present(&format!("before {message}"))?;
            let mut versions = vec![None; steps.len()];
            if !is_checked {
                versions =
                    steps.iter().map(|it| it.check_condition(held)).collect::<Result<_>>()?;
                is_checked = true;
            }
            held.fill()?;
            held.note_change()?;
            let taken = steps.iter().zip(&versions).filter_map(|(step, version)| {
                step.take(held, &mut spool, version.as_ref()).transpose()
            });
            let stored = taken.collect::<Result<_>>()?;
            let saved = held.present(&message)?;
            refuse_ignored_if_remote(held, &steps, &saved.id).map(|()| stored)
        })
    }
}

/// Undoes an edit that wrote an ignored file on a cluster's server. The bucket must not get that
/// file, and no pod would find it here.
fn refuse_ignored_if_remote(held: &Held, steps: &[Step], checkpoint: &str) -> Result<()> {
    let Some(remote) = held.remote() else { return Ok(()) };
    if held.history.ignored()?.is_empty() {
        return Ok(());
    }
    let snapshot = held.snapshot(checkpoint)?;
    let is_left_out = |Step { path, deed, .. }: &&Step| {
        matches!(deed, Deed::Put(_))
            && path.root() == Root::Project
            && past::find_file(&snapshot, path).is_err_and(|it| it.kind == ErrorKind::NotFound)
    };
    let Some(Step { path, .. }) = steps.iter().find(is_left_out) else { return Ok(()) };
    remote.discard_copy(&held.row.name)?;
    let message = format!("git ignores {path}, and a cluster keeps such files only in a sandbox");
    Err(Error::new(ErrorKind::Conflict, message).with_hint(
        "Put it there while one runs, or import the folder with --upload-ignored to let it reach the bucket.",
    ))
}

fn send(steps: &[Step], spool: &mut Spool, remote: &Afar) -> Result<Vec<StoredFile>> {
    let describe = |Step { path, condition, deed }: &Step| {
        let change = match deed {
            Deed::Put(part) => Change::Put { length: part.end - part.start },
            Deed::Remove { recursive } => Change::Remove { recursive: *recursive },
        };
        (path.to_string(), condition.clone(), change)
    };
    remote.edit(&Ask::Edit(steps.iter().map(describe).collect()), |out| {
        for Step { path, deed, .. } in steps {
            if let Deed::Put(part) = deed {
                io::copy(&mut spool.read(part)?, out).cannot(format_args!("send {path}"))?;
            }
        }
        Ok(())
    })
}

impl Step {
    fn check_place(&self, held: &Held) -> Result<()> {
        let path = &self.path;
        match held.host_folder(path.root())? {
            Some(folder) if matches!(self.deed, Deed::Remove { .. }) => {
                let message = format!("{path} is in the host folder {}", folder.display());
                Err(Error::new(ErrorKind::Conflict, message)
                    .with_hint("stowbox deletes nothing from a folder of yours. Remove it there."))
            }
            _ => Ok(()),
        }
    }

    /// Returns the version that was checked, which a sandbox may yet change before the step.
    fn check_condition(&self, held: &Held) -> Result<Option<FileVersion>> {
        let Self { path, condition, .. } = self;
        if condition.one_of.is_none() && condition.none_of.is_empty() {
            return Ok(None);
        }
        let view = held.view(path)?;
        let accepts_any = condition.one_of.iter().flatten().any(|tag| tag == "*");
        // Read before the tag, so that a write between the two fails one of the checks.
        let version = match &view {
            View::Folder(folder, _) if !accepts_any => Some(folder.version(path)?),
            _ => None,
        };
        match view.open_file(path) {
            Ok(file) => condition.check(path, Some(&file.etag)),
            Err(error) if error.kind == ErrorKind::NotFound => condition.check(path, None),
            Err(error) => Err(error),
        }?;
        Ok(version)
    }

    fn take(
        &self,
        held: &Held,
        spool: &mut Spool,
        expected: Option<&FileVersion>,
    ) -> Result<Option<StoredFile>> {
        let (path, folder) = (&self.path, held.folder(self.path.root())?);
        match &self.deed {
            Deed::Remove { recursive } => {
                Ok(folder.remove_if(path, *recursive, expected).map(|()| None)?)
            }
            Deed::Put(part) => {
                let size = folder.put_if(path, spool.read(part)?, expected)?;
                // The sandbox may have taken it away already. No file has the empty tag.
                let etag = OpenFile::in_folder(&folder, path).map_or("\"\"".into(), |it| it.etag);
                Ok(Some(StoredFile { path: path.to_string(), size, etag }))
            }
        }
    }
}

impl Condition {
    /// Says whether `tags` name a file that has the tag `etag`.
    pub fn names(tags: &[String], etag: &str) -> bool {
        tags.iter().any(|tag| tag == "*" || tag == etag)
    }

    /// Refuses the file at `path` unless it meets the condition. A missing one has no `etag`.
    pub fn check(&self, path: &WorkspacePath, etag: Option<&str>) -> Result<()> {
        let fault = match (etag, &self.one_of) {
            (None, Some(_)) => "does not exist",
            (Some(etag), Some(tags)) if !Self::names(tags, etag) => "has changed since it was read",
            (Some(etag), _) if Self::names(&self.none_of, etag) => "already exists",
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Stale, format_args!("{path} {fault}"))
            .with_hint("Read it again, and send its new ETag."))
    }
}
