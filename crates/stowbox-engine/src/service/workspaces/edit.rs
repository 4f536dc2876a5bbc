//! Writing and removing a workspace's files, between two checkpoints so that it can be undone.

use std::io::{self, Read};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use stowbox_files::{FileVersion, Root, WorkspacePath};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::WorkspaceName;
use utoipa::ToSchema;

use super::condition::Condition;
use super::files::{OpenFile, View};
use super::locked::{Intent, LockedWorkspace};
use super::remote::{RemoteEdit, RemoteFiles, RemoteOp};
use super::spool::Spool;
use super::{WorkspaceRef, Workspaces, checkpoint_paths};

const MAX_STEPS: usize = 10_000;

/// Changes to one workspace's files that are gathered first, and then made in order.
pub struct Edit<'a> {
    workspaces: &'a Workspaces<'a>,
    name: WorkspaceName,
    spool: Spool<'a>,
    steps: Vec<EditStep>,
}

struct EditStep {
    path: WorkspacePath,
    condition: Condition,
    kind: StepKind,
}

enum StepKind {
    /// Write this part of the spool.
    Put(Range<u64>),
    Remove {
        recursive: bool,
    },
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
        // Refuse a wrong name before waiting for the content.
        if !self.lock(name, Intent::Read)?.exists()? {
            self.open(name, Intent::Read)?;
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
        self.add(EditStep { path, condition, kind: StepKind::Put(part) })
    }

    /// Has `path` removed, if it is there.
    pub fn remove(
        &mut self,
        path: WorkspacePath,
        recursive: bool,
        condition: Condition,
    ) -> Result<()> {
        self.add(EditStep { path, condition, kind: StepKind::Remove { recursive } })
    }

    fn add(&mut self, step: EditStep) -> Result<()> {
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
        let now = WorkspaceRef { workspace: name.clone(), checkpoint: None };
        for step in &mut steps {
            step.path = workspaces.follow_project_link(&now, &step.path)?;
        }
        let message = match steps.as_slice() {
            [] => return Ok(Vec::new()),
            [EditStep { path, kind: StepKind::Put(_), .. }] => format!("put {path}"),
            [EditStep { path, .. }] => format!("remove {path}"),
            several => format!("change {} files", several.len()),
        };
        if let Some(stored) =
            workspaces.if_remote(&now, |remote| send(&steps, &mut spool, &remote))?
        {
            return Ok(stored);
        }
        // A second try must not trip over what the first one wrote.
        let mut is_checked = false;
        workspaces.change(&name, |locked| {
            steps.iter().try_for_each(|step| step.check_target(locked))?;
            locked.save(&format!("before {message}"))?;
            let mut versions = vec![None; steps.len()];
            if !is_checked {
                versions =
                    steps.iter().map(|it| it.check_condition(locked)).collect::<Result<_>>()?;
                is_checked = true;
            }
            locked.fill()?;
            locked.note_change()?;
            let taken = steps.iter().zip(&versions).filter_map(|(step, version)| {
                step.take(locked, &mut spool, version.as_ref()).transpose()
            });
            let stored = taken.collect::<Result<_>>()?;
            let saved = locked.save(&message)?;
            refuse_ignored_if_remote(locked, &steps, &saved.id).map(|()| stored)
        })
    }
}

/// Undoes an edit that wrote an ignored file of a remote workspace. The bucket must not get that
/// file, and no sandbox would find it here.
fn refuse_ignored_if_remote(
    locked: &LockedWorkspace,
    steps: &[EditStep],
    checkpoint: &str,
) -> Result<()> {
    let Some(remote) = locked.remote() else { return Ok(()) };
    if locked.history.ignored()?.is_empty() {
        return Ok(());
    }
    let snapshot = locked.snapshot(checkpoint)?;
    let is_left_out = |EditStep { path, kind, .. }: &&EditStep| {
        matches!(kind, StepKind::Put(_))
            && path.root() == Root::Project
            && checkpoint_paths::find_file(&snapshot, path)
                .is_err_and(|it| it.kind == ErrorKind::NotFound)
    };
    let Some(EditStep { path, .. }) = steps.iter().find(is_left_out) else { return Ok(()) };
    remote.discard_copy(&locked.row.name)?;
    let message = format!("git ignores {path}, and a cluster keeps such files only in a sandbox");
    Err(Error::conflict(message).with_hint(
        "Put it there while one runs, or import the folder with --upload-ignored to let it reach the bucket.",
    ))
}

fn send(steps: &[EditStep], spool: &mut Spool, remote: &RemoteFiles) -> Result<Vec<StoredFile>> {
    let describe = |EditStep { path, condition, kind }: &EditStep| {
        let change = match kind {
            StepKind::Put(part) => RemoteEdit::Put { length: part.end - part.start },
            StepKind::Remove { recursive } => RemoteEdit::Remove { recursive: *recursive },
        };
        (path.to_string(), condition.clone(), change)
    };
    remote.edit(&RemoteOp::Edit(steps.iter().map(describe).collect()), |out| {
        for EditStep { path, kind, .. } in steps {
            if let StepKind::Put(part) = kind {
                io::copy(&mut spool.read(part)?, out).cannot(format_args!("send {path}"))?;
            }
        }
        Ok(())
    })
}

impl EditStep {
    fn check_target(&self, locked: &LockedWorkspace) -> Result<()> {
        let path = &self.path;
        match locked.host_folder(path.root())? {
            Some(folder) if matches!(self.kind, StepKind::Remove { .. }) => {
                let message = format!("{path} is in the host folder {}", folder.display());
                Err(Error::conflict(message)
                    .with_hint("stowbox deletes nothing from a folder of yours. Remove it there."))
            }
            _ => Ok(()),
        }
    }

    /// Returns the version that was checked, which a sandbox may yet change before the step.
    fn check_condition(&self, locked: &LockedWorkspace) -> Result<Option<FileVersion>> {
        let Self { path, condition, .. } = self;
        if condition.one_of.is_none() && condition.none_of.is_empty() {
            return Ok(None);
        }
        let view = locked.view(path)?;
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
        locked: &LockedWorkspace,
        spool: &mut Spool,
        expected: Option<&FileVersion>,
    ) -> Result<Option<StoredFile>> {
        let (path, folder) = (&self.path, locked.folder(self.path.root())?);
        match &self.kind {
            StepKind::Remove { recursive } => {
                Ok(folder.remove_if(path, *recursive, expected).map(|()| None)?)
            }
            StepKind::Put(part) => {
                let size = folder.put_if(path, spool.read(part)?, expected)?;
                // The sandbox may have taken it away already. No file has the empty tag.
                let etag = OpenFile::in_folder(&folder, path).map_or("\"\"".into(), |it| it.etag);
                Ok(Some(StoredFile { path: path.to_string(), size, etag }))
            }
        }
    }
}
