//! Learns what setup and the check change, and takes that out of the job's work.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::project::Project;
use super::stage::{Staged, stage};
use super::worktrees::{Files, MAX_WORKTREES, Worktree};
use crate::byproducts::{Begun, Change, RawPath, reason_for};
use crate::enclosure::Inside;
use crate::policy::ancestors;
use crate::process::Job;
use crate::text::terminated;
use crate::tree::{Entries, Entry, holds, index_info};
use crate::{Byproducts, Enclosure, Error, Policy, Reason, Result, RunRepo, Step};

/// Files, each as it should be. `None` is no file.
type Versions = BTreeMap<Vec<u8>, Option<Entry>>;

impl RunRepo {
    /// Notes how `step` finds the project, in the [byproducts](Self::byproducts).
    pub fn begin_step(&self, enclosure: &dyn Enclosure, step: Step) -> Result<()> {
        self.byproducts().begun = None;
        let begin = |project: Project<'_>| {
            project.note_start(step)?;
            let mut earlier = std::mem::take(&mut self.byproducts().worktrees);
            for Worktree { name, .. } in &project.state.worktrees {
                let record = Byproducts { begun: None, ..earlier.remove(name).unwrap_or_default() };
                self.byproducts().worktrees.insert(name.clone(), record);
            }
            project.each_worktree(|worktree| worktree.note_start(step))
        };
        unless_unusable(self.open_project(enclosure).and_then(begin))?;
        Ok(())
    }

    /// Puts down to the step that has begun, if one has, all that has changed since. With
    /// `is_uncertain`, something else could write meanwhile.
    pub fn end_step(&self, enclosure: &dyn Enclosure, is_uncertain: bool) -> Result<()> {
        let Some(begun) = self.byproducts().begun.clone() else { return Ok(()) };
        let end = |project: Project<'_>| {
            project.note_changes(&begun, is_uncertain)?;
            project.each_worktree(|worktree| match worktree.start_of(begun.step) {
                Some(begun) => worktree.note_changes(&begun, is_uncertain),
                None => Ok(()),
            })
        };
        unless_unusable(self.open_project(enclosure).and_then(end))?;
        let mut byproducts = self.byproducts();
        byproducts.begun = None;
        byproducts.worktrees.retain(|_, record| {
            record.begun = None;
            *record != Byproducts::default()
        });
        Ok(())
    }

    /// Puts the files that the check changed back as the job left them.
    pub fn undo_check(&self, enclosure: &dyn Enclosure) -> Result<()> {
        self.undo(enclosure, |_, change| change.step == Step::Check)
    }

    /// Takes the `wanted` changes out of the project's files, and out of the byproducts.
    pub(crate) fn undo(
        &self,
        enclosure: &dyn Enclosure,
        wanted: impl Fn(&[u8], &Change) -> bool,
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
        unless_unusable(self.open_project(enclosure).and_then(undo)).map(drop)
    }
}

/// Where git cannot read the project, no change is known for a byproduct, and so all count as work.
fn unless_unusable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Failed { .. }) => Ok(None),
        other => other.map(Some),
    }
}

impl Project<'_> {
    fn committed(&self) -> Result<Entries> {
        self.entries(self.head_tree()?)
    }

    /// Calls `work` with each linked working tree whose files git can read. It forgets the
    /// byproducts of a deleted one, which a step may then make anew.
    fn each_worktree(&self, work: impl Fn(&Project<'_>) -> Result<()>) -> Result<()> {
        for tree in self.state.worktrees.iter().take(MAX_WORKTREES) {
            unless_unusable(self.in_worktree(tree, |opened, files| match files {
                Files::At(_) => work(&opened),
                Files::Deleted if !opened.byproducts().files.is_empty() => {
                    self.repo.byproducts().worktrees.remove(&tree.name);
                    Ok(())
                }
                Files::Deleted | Files::OutOfReach => Ok(()),
            }))?;
        }
        Ok(())
    }

    fn note_start(&self, step: Step) -> Result<()> {
        let Staged { tree, held, .. } = stage(self, &Policy::default())?;
        let work = held.into_iter().filter(|(_, reason)| reason.is_work());
        let head = self.state.head.clone().filter(|_| self.worktree.is_some());
        let begun = Begun { step, tree, head, held: work.map(|(path, _)| RawPath(path)).collect() };
        self.set_byproducts(Byproducts { begun: Some(begun), ..self.byproducts() });
        Ok(())
    }

    /// Returns how `step` found this linked working tree. One with no record is the step's own.
    fn start_of(&self, step: Step) -> Option<Begun> {
        if let Some(record) = self.repo.byproducts().worktrees.get(self.worktree.as_ref()?) {
            return record.begun.clone();
        }
        let head = self.state.first_head.as_ref().or(self.state.head.as_ref())?;
        Some(Begun { step, tree: head.clone(), head: Some(head.clone()), held: BTreeSet::new() })
    }

    fn note_changes(&self, begun: &Begun, is_uncertain: bool) -> Result<()> {
        let time = Timestamp::now();
        let staged = stage(self, &Policy::default())?;
        let mut byproducts = self.byproducts();
        let mut gone = begun.held.clone();
        gone.retain(|RawPath(path)| !staged.held.get(path).is_some_and(|it| it.is_work()));
        if staged.tree != begun.tree || !byproducts.files.is_empty() {
            let (before, after) = (self.entries(&begun.tree)?, self.entries(&staged.tree)?);
            let committed = self.entries(begun.head.as_ref().unwrap_or(self.head_tree()?))?;
            let changed = before.keys().chain(after.keys());
            let changed = changed.filter(|path| before.get(*path) != after.get(*path));
            for path in BTreeSet::from_iter(changed) {
                // The step has only made it readable, as by defining its filter.
                if after.contains_key(path) && gone.remove(&path[..]) {
                    continue;
                }
                let [committed, before, after] =
                    [&committed, &before, &after].map(|entries| entries.get(path).cloned());
                let step = begun.step;
                byproducts.add(path, Change { step, is_uncertain, committed, before, after });
            }
            // What another step wrote may be gone from the files, and still be in a stash or a commit.
            byproducts.files.retain(|RawPath(path), changes| {
                changes
                    .iter()
                    .any(|it| it.step != begun.step || it.after.as_ref() == after.get(path))
            });
        }
        byproducts.destroyed.append(&mut gone);
        let held = staged.held.into_iter().filter(|(_, reason)| *reason != Reason::Byproduct);
        let new = held.map(|(path, _)| RawPath(path)).filter(|path| !begun.held.contains(path));
        byproducts.unread.extend(new.filter(|_| !is_uncertain).map(|path| (path, time)));
        self.set_byproducts(byproducts);
        Ok(())
    }

    /// Makes `staged`, and our index, hold the job's work alone.
    pub(super) fn leave_out_byproducts(&self, staged: &mut Staged) -> Result<()> {
        let byproducts = self.byproducts();
        for RawPath(path) in &byproducts.destroyed {
            if !staged.held.get(path).is_some_and(|reason| reason.is_work()) {
                staged.held.insert(path.clone(), Reason::Destroyed);
            }
        }
        if byproducts.files.is_empty() {
            return Ok(());
        }
        let (committed, mut entries) = (self.committed()?, self.entries(&staged.tree)?);
        let (mut versions, mut reasons) = (Versions::new(), Vec::new());
        for RawPath(path) in byproducts.files.keys() {
            let changes = byproducts.leading_to(path, entries.get(path));
            let version = changes.first().map(|first| first.undone(committed.get(path)));
            if let Some(version) = version.filter(|version| *version != entries.get(path)) {
                reasons.push((path, reason_for(changes)));
                versions.insert(path.clone(), version.cloned());
            }
        }
        if versions.is_empty() {
            return Ok(());
        }
        self.update_index(&versions)?;
        staged.tree = self.write_tree()?;

        // A folder of nothing but byproducts is named in place of its files.
        entries.retain(|path, _| versions.get(path) != Some(&None));
        for (path, reason) in reasons {
            let is_free = |folder: &&[u8]| !reason.is_work() && !holds(&entries, folder);
            let named = ancestors(path).find(is_free).unwrap_or(path);
            staged.held.entry(named.to_vec()).or_insert(reason);
        }
        Ok(())
    }

    fn update_index(&self, versions: &Versions) -> Result<()> {
        let updates = versions.iter().map(|(path, entry)| (&path[..], entry.as_ref()));
        let update = self.git(&["update-index", "--add", "--replace", "-z", "--index-info"]);
        update.feed(index_info(self.repo.setup.format, updates)).map(drop)
    }

    fn write_files(&self, versions: &Versions) -> Result<()> {
        if versions.is_empty() {
            return Ok(());
        }
        self.update_index(versions)?;
        let paths = |is_present: bool| {
            let those = versions.iter().filter(move |(_, entry)| entry.is_some() == is_present);
            terminated(those.map(|(path, _)| path))
        };
        self.script("removing files", "exec xargs -0 rm -f --").feed(paths(false))?;
        // The project's own settings hold the filters that a checkout applies.
        Inside::git(self.enclosure, &["checkout-index", "--force", "-z", "--stdin"])
            .envs([("GIT_INDEX_FILE", format!("{}/index", self.own_dir).as_str())])
            .feed(paths(true))
            .map(drop)
    }
}
