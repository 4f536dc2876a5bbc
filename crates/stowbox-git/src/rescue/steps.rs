//! Records what setup and the check change, and undoes those changes in the project's files.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::byproducts::Versions;
use super::linked_worktree::Worktree;
use super::project::Project;
use super::stage::{Staged, stage};
use super::worktrees::{MAX_WORKTREES, WorktreeFiles};
use crate::byproducts::{OpenStep, RawPath, StepChange};
use crate::git_sandbox::SandboxCommand;
use crate::process::Runnable;
use crate::text::terminated;
use crate::{Byproducts, Error, GitSandbox, Policy, Reason, Result, RunRepo, Step};

impl RunRepo {
    /// Records the project's state at the start of `step`, in the [byproducts](Self::byproducts).
    pub fn begin_step(&self, sandbox: &dyn GitSandbox, step: Step) -> Result<()> {
        self.byproducts().open_step = None;
        let begin = |project: Project<'_>| {
            project.note_start(step)?;
            let mut earlier = std::mem::take(&mut self.byproducts().worktrees);
            for Worktree { name, .. } in &project.state.worktrees {
                let record =
                    Byproducts { open_step: None, ..earlier.remove(name).unwrap_or_default() };
                self.byproducts().worktrees.insert(name.clone(), record);
            }
            project.each_worktree(|worktree| worktree.note_start(step))
        };
        unless_unusable(self.open_project(sandbox).and_then(begin))?;
        Ok(())
    }

    /// Attributes all changes since [`Self::begin_step`] to the open step, if there is one.
    /// `is_uncertain` means that another process could write meanwhile.
    pub fn end_step(&self, sandbox: &dyn GitSandbox, is_uncertain: bool) -> Result<()> {
        let Some(open_step) = self.byproducts().open_step.clone() else { return Ok(()) };
        let end = |project: Project<'_>| {
            project.note_changes(&open_step, is_uncertain)?;
            project.each_worktree(|worktree| match worktree.start_of(open_step.step) {
                Some(open_step) => worktree.note_changes(&open_step, is_uncertain),
                None => Ok(()),
            })
        };
        unless_unusable(self.open_project(sandbox).and_then(end))?;
        let mut byproducts = self.byproducts();
        byproducts.open_step = None;
        byproducts.worktrees.retain(|_, record| {
            record.open_step = None;
            *record != Byproducts::default()
        });
        Ok(())
    }

    /// Puts the files that the check changed back as the job left them.
    pub fn undo_check(&self, sandbox: &dyn GitSandbox) -> Result<()> {
        self.undo(sandbox, |_, change| change.step == Step::Check)
    }

    /// Takes the `wanted` changes out of the project's files, and out of the byproducts.
    pub(crate) fn undo(
        &self,
        sandbox: &dyn GitSandbox,
        wanted: impl Fn(&[u8], &StepChange) -> bool,
    ) -> Result<()> {
        let undo = |project: Project<'_>| {
            let now = project.entries(&stage(&project, &Policy::default())?.tree)?;
            let (committed, mut byproducts) = (project.committed()?, self.byproducts().clone());
            let mut versions = Versions::new();
            for (RawPath(path), changes) in &mut byproducts.files {
                let mut version = now.get(path).cloned();
                while let Some(last) = changes.pop_if(|last| {
                    last.after == version && !last.is_uncertain && wanted(path, last)
                }) {
                    version = last.undone(committed.get(path)).cloned();
                    versions.insert(path.clone(), version.clone());
                }
            }
            project.write_files(&versions)?;
            byproducts.files.retain(|_, changes| !changes.is_empty());
            *self.byproducts() = byproducts;
            Ok(())
        };
        unless_unusable(self.open_project(sandbox).and_then(undo)).map(drop)
    }
}

/// Ignores a project that git cannot read. No byproducts are recorded then, so all changes count as
/// work.
fn unless_unusable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Failed { .. }) => Ok(None),
        other => other.map(Some),
    }
}

impl Project<'_> {
    /// Calls `work` with each linked worktree whose files git can read. It drops the byproducts of
    /// a deleted worktree, which a step may recreate.
    fn each_worktree(&self, work: impl Fn(&Project<'_>) -> Result<()>) -> Result<()> {
        for tree in self.state.worktrees.iter().take(MAX_WORKTREES) {
            unless_unusable(self.in_worktree(tree, |opened, files| match files {
                WorktreeFiles::At(_) => work(&opened),
                WorktreeFiles::Deleted if !opened.byproducts().files.is_empty() => {
                    self.repo.byproducts().worktrees.remove(&tree.name);
                    Ok(())
                }
                WorktreeFiles::Deleted | WorktreeFiles::NotMounted => Ok(()),
            }))?;
        }
        Ok(())
    }

    fn note_start(&self, step: Step) -> Result<()> {
        let Staged { tree, withheld, .. } = stage(self, &Policy::default())?;
        let work = withheld.into_iter().filter(|(_, reason)| reason.is_work());
        let head = self.state.head.clone().filter(|_| self.worktree.is_some());
        let open_step =
            OpenStep { step, tree, head, withheld: work.map(|(path, _)| RawPath(path)).collect() };
        self.set_byproducts(Byproducts { open_step: Some(open_step), ..self.byproducts() });
        Ok(())
    }

    /// Returns this linked worktree's state at the start of `step`. A worktree with no record was
    /// made by the step.
    fn start_of(&self, step: Step) -> Option<OpenStep> {
        if let Some(record) = self.repo.byproducts().worktrees.get(self.worktree.as_ref()?) {
            return record.open_step.clone();
        }
        let head = self.state.first_head.as_ref().or(self.state.head.as_ref())?;
        Some(OpenStep {
            step,
            tree: head.clone(),
            head: Some(head.clone()),
            withheld: BTreeSet::new(),
        })
    }

    fn note_changes(&self, open_step: &OpenStep, is_uncertain: bool) -> Result<()> {
        let time = Timestamp::now();
        let staged = stage(self, &Policy::default())?;
        let mut byproducts = self.byproducts();
        let mut gone = open_step.withheld.clone();
        gone.retain(|RawPath(path)| !staged.withheld.get(path).is_some_and(|it| it.is_work()));
        if staged.tree != open_step.tree || !byproducts.files.is_empty() {
            let (before, after) = (self.entries(&open_step.tree)?, self.entries(&staged.tree)?);
            let committed = self.entries(open_step.head.as_ref().unwrap_or(self.head_tree()?))?;
            let changed = before.keys().chain(after.keys());
            let changed = changed.filter(|path| before.get(*path) != after.get(*path));
            for path in BTreeSet::from_iter(changed) {
                // The step only made the file storable, for example by defining its filter.
                if after.contains_key(path) && gone.remove(&path[..]) {
                    continue;
                }
                let [committed, before, after] =
                    [&committed, &before, &after].map(|entries| entries.get(path).cloned());
                let step = open_step.step;
                byproducts.add(path, StepChange { step, is_uncertain, committed, before, after });
            }
            // What another step wrote may be gone from the files, and still be in a stash or a
            // commit.
            byproducts.files.retain(|RawPath(path), changes| {
                changes
                    .iter()
                    .any(|it| it.step != open_step.step || it.after.as_ref() == after.get(path))
            });
        }
        byproducts.destroyed.append(&mut gone);
        let withheld =
            staged.withheld.into_iter().filter(|(_, reason)| *reason != Reason::Byproduct);
        let new = withheld
            .map(|(path, _)| RawPath(path))
            .filter(|path| !open_step.withheld.contains(path));
        byproducts.unread.extend(new.filter(|_| !is_uncertain).map(|path| (path, time)));
        self.set_byproducts(byproducts);
        Ok(())
    }

    pub(super) fn write_files(&self, versions: &Versions) -> Result<()> {
        if versions.is_empty() {
            return Ok(());
        }
        self.update_index(versions)?;
        let paths = |is_present: bool| {
            let those = versions.iter().filter(move |(_, entry)| entry.is_some() == is_present);
            terminated(those.map(|(path, _)| path))
        };
        self.script("removing files", "exec xargs -0 rm -f --").run_with(paths(false))?;
        // The project's own settings hold the filters that a checkout applies.
        SandboxCommand::git(self.sandbox, &["checkout-index", "--force", "-z", "--stdin"])
            .envs([("GIT_INDEX_FILE", format!("{}/index", self.scratch_dir).as_str())])
            .run_with(paths(true))
            .map(drop)
    }
}
