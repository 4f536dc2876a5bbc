//! Saves the project's linked worktrees, each as a commit for a side branch.

use std::io;
use std::path::{Path, PathBuf};

use super::linked_worktree::Worktree;
use super::project::{Project, Tip, TipSource};
use super::stage::stage;
use crate::git_sandbox::SubProject;
use crate::process::Runnable;
use crate::text::{records, revisions};
use crate::{Error, Location, Oid, Policy, Reason, Result, Withheld};

pub(super) const MAX_WORKTREES: usize = 100;
/// The folder, in the project's git directory, for copies of worktrees that are deleted with the
/// sandbox.
const COPIES: &str = "stowbox-worktrees";
const COPY: &str = r#"mkdir -p "$2" && cp -a --remove-destination "$1/." "$2" &&
    if [ -f "$2/.git" ]; then rm "$2/.git"; fi"#;

/// Where a linked worktree's files are.
pub(super) enum WorktreeFiles {
    At(Location),
    Deleted,
    /// The files are in a folder that the git sandbox does not mount.
    NotMounted,
}

impl Project<'_> {
    /// Finds the working trees that were moved without git, and returns the clones that hold work.
    pub(super) fn find_checkouts(&mut self, policy: &Policy) -> Result<Vec<Withheld>> {
        let Some(base) = self.repo.source().start() else { return Ok(Vec::new()) };
        let located = |folder: PathBuf| Some((self.sandbox.locate(&folder)?, folder));
        let folders = Vec::from_iter(self.sandbox.folders().into_iter().filter_map(located));
        let listing = (self.script("looking for checkouts", include_str!("checkouts.sh")))
            .args([base])
            .args(folders.iter().map(|(location, _)| location.path.display()))
            .run()?;
        let mut clones = Vec::new();
        for (number, record) in records(&listing).enumerate() {
            let record = String::from_utf8_lossy(record);
            let Some((tree, path)) = record.split_once('/') else { continue };
            let found = folders.iter().find_map(|(location, folder)| {
                Some((folder.join(Path::new(path).strip_prefix(&location.path).ok()?), location))
            });
            let Some((folder, location)) = found else { continue };
            if let Some(worktree) = self.state.worktrees.iter_mut().find(|it| it.name == tree) {
                worktree.found_at.push(folder);
            } else if tree.is_empty() {
                let copy = match location.is_kept {
                    true => None,
                    false => self.keep_copy(path, &format!("clone-{}-{number}", base.short()))?,
                };
                clones.push(name(&copy.unwrap_or(folder), Reason::Clone, policy));
            }
        }
        Ok(clones)
    }

    /// Copies a folder that is deleted with the sandbox into the project, and returns the copy's
    /// path.
    fn keep_copy(&self, folder: &str, name: &str) -> Result<Option<PathBuf>> {
        let Some(git_dir) = &self.agent_dir else { return Ok(None) };
        let copy = format!("{git_dir}/{COPIES}/{name}");
        self.script("copying a working tree", COPY).args([folder, &copy]).run()?;
        Ok(Some(Path::new(".git").join(COPIES).join(name)))
    }

    /// Adds each worktree's commits and files to the tips, and returns what is withheld.
    pub(super) fn save_worktrees(&mut self, policy: &Policy) -> Result<Vec<Withheld>> {
        let (mut tips, mut withheld) = (Vec::new(), Vec::new());
        for (number, worktree) in self.state.worktrees.iter().enumerate() {
            let saved = (number < MAX_WORKTREES).then(|| {
                self.in_worktree(worktree, |it, files| {
                    self.save(worktree, (it, files), policy, &mut tips)
                })
            });
            match saved {
                None | Some(Err(Error::Failed { .. })) => {
                    withheld.push(name(&worktree.folder, Reason::Worktree, policy));
                }
                Some(other) => withheld.extend(other?),
            }
        }
        self.state.tips.append(&mut tips);
        Ok(withheld)
    }

    /// Opens a linked worktree once, and calls `work` with it and the location of its files.
    pub(super) fn in_worktree<T>(
        &self,
        tree: &Worktree,
        work: impl FnOnce(Project<'_>, WorktreeFiles) -> Result<T>,
    ) -> Result<T> {
        let Some(location) = self.sandbox.locate(tree.current_folder()) else {
            return work(self.open_worktree(&tree.name, self.sandbox)?, WorktreeFiles::NotMounted);
        };
        let folder = location.path.to_string_lossy().into_owned();
        if !self.script("finding a working tree", r#"test -d "$1""#).args([&folder]).test()? {
            return work(self.open_worktree(&tree.name, self.sandbox)?, WorktreeFiles::Deleted);
        }
        let within = SubProject::new(self.sandbox, &folder);
        work(self.open_worktree(&tree.name, &within)?, WorktreeFiles::At(location))
    }

    /// Records the commits to which a worktree's byproducts apply.
    fn note_own_commits(&self, opened: &Project<'_>) -> Result<()> {
        let mut record = opened.byproducts();
        if let Some(head) = opened.state.head.as_ref().filter(|_| !record.files.is_empty()) {
            let others = self.state.head.iter().chain(&self.state.shared);
            let listing = self.git(&["rev-list", "--stdin"]).run_with(revisions([head], others))?;
            record.commits = listing.split(|byte| *byte == b'\n').filter_map(Oid::parse).collect();
            opened.set_byproducts(record);
        }
        Ok(())
    }

    fn save(
        &self,
        tree: &Worktree,
        (mut opened, files): (Project<'_>, WorktreeFiles),
        policy: &Policy,
        tips: &mut Vec<Tip>,
    ) -> Result<Vec<Withheld>> {
        let tip = |commit: &Oid| Tip {
            commit: commit.clone(),
            source: TipSource::Worktree(tree.name.clone()),
        };
        tips.append(&mut opened.state.tips);
        tips.extend(opened.state.head.iter().map(tip));
        self.note_own_commits(&opened)?;
        let location = match files {
            WorktreeFiles::At(location) => location,
            WorktreeFiles::Deleted => return Ok(Vec::new()),
            WorktreeFiles::NotMounted => {
                return Ok(vec![name(&tree.folder, Reason::WorktreeGone, policy)]);
            }
        };
        let folder = location.path.to_string_lossy();
        let staged = stage(&opened, policy).and_then(|mut staged| {
            opened.exclude_byproducts(&mut staged)?;
            if let Some(commit) = opened.commit_files(&staged.tree, &tree.name, policy)? {
                // The new commit contains `HEAD`, which then needs no branch of its own.
                tips.pop();
                tips.push(tip(&commit));
            }
            Ok(staged.withheld)
        });
        let held = match staged {
            Err(Error::Failed { .. }) => [(Vec::new(), Reason::Worktree)].into(),
            other => other?,
        };
        let is_at_risk = !location.is_kept && held.values().any(|reason| reason.is_work());
        let copy = if is_at_risk { self.keep_copy(&folder, &tree.name)? } else { None };
        let place = copy.unwrap_or_else(|| tree.current_folder().to_owned());
        let path = |file: &[u8]| place.join(String::from_utf8_lossy(file).as_ref());
        Ok(held.iter().map(|(file, reason)| name(&path(file), *reason, policy)).collect())
    }

    /// Commits `tree` unless `HEAD` has it, with `HEAD`'s date, so that a repeat gives the same id.
    fn commit_files(&self, tree: &Oid, name: &str, policy: &Policy) -> Result<Option<Oid>> {
        let Some(head) =
            self.state.head.as_ref().filter(|_| self.state.head_tree.as_ref() != Some(tree))
        else {
            return Ok(None);
        };
        let time =
            self.git(&["log", "-1", "--format=@%ct +0000", head.as_str()]).run_with(io::empty())?;
        let message = policy.mask(format!("Save the uncommitted work in {name}\n").as_bytes());
        self.commit(tree, head, String::from_utf8_lossy(&time).trim(), &message).map(Some)
    }
}

fn name(path: &Path, reason: Reason, policy: &Policy) -> Withheld {
    Withheld::new(policy.show(path.to_string_lossy().as_bytes()), reason)
}
