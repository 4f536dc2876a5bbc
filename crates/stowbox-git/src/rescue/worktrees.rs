//! Saves the project's other working trees, each as a commit for a side branch.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::project::{Holder, Project, Tip};
use super::stage::stage;
use crate::enclosure::Within;
use crate::process::Job;
use crate::text::{records, revisions};
use crate::{Error, Location, Oid, Policy, Reason, Result, Withheld};

pub(super) const MAX_WORKTREES: usize = 100;
/// In the project's git directory: copies of the working trees that go with their sandbox.
const COPIES: &str = "stowbox-worktrees";
const COPY: &str = r#"mkdir -p "$2" && cp -a --remove-destination "$1/." "$2" &&
    if [ -f "$2/.git" ]; then rm "$2/.git"; fi"#;

/// A linked working tree, as the project's git directory lists it.
pub(super) struct Worktree {
    pub(super) name: String,
    /// Its folder, as the job saw it.
    pub(super) folder: PathBuf,
    /// The folders that say that they are this working tree.
    found_at: Vec<PathBuf>,
}

/// Where a linked working tree's files are.
pub(super) enum Files {
    At(Location),
    Deleted,
    /// In a folder that the enclosure lacks.
    OutOfReach,
}

impl Worktree {
    /// `link` is the path of its `.git` file, which may be relative to its entry in `git_dir`.
    pub(super) fn new(git_dir: &str, name: &str, link: &str) -> Self {
        let mut folder = PathBuf::new();
        for part in Path::new(git_dir).join("worktrees").join(name).join(link).components() {
            match part {
                Component::ParentDir => drop(folder.pop()),
                part => folder.push(part),
            }
        }
        folder.pop();
        Self { name: name.to_owned(), folder, found_at: Vec::new() }
    }

    /// Returns where it is now.
    fn place(&self) -> &Path {
        self.found_at
            .first()
            .filter(|_| !self.found_at.contains(&self.folder))
            .unwrap_or(&self.folder)
    }
}

impl Project<'_> {
    /// Finds the working trees that were moved without git, and returns the clones that hold work.
    pub(super) fn find_checkouts(&mut self, policy: &Policy) -> Result<Vec<Withheld>> {
        let Some(base) = self.repo.source().start() else { return Ok(Vec::new()) };
        let located = |folder: PathBuf| Some((self.enclosure.locate(&folder)?, folder));
        let folders = Vec::from_iter(self.enclosure.folders().into_iter().filter_map(located));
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

    /// Copies a folder that goes with its sandbox into the project, and returns its path there.
    fn keep_copy(&self, folder: &str, name: &str) -> Result<Option<PathBuf>> {
        let Some(git_dir) = &self.real_dir else { return Ok(None) };
        let copy = format!("{git_dir}/{COPIES}/{name}");
        self.script("copying a working tree", COPY).args([folder, &copy]).run()?;
        Ok(Some(Path::new(".git").join(COPIES).join(name)))
    }

    /// Adds each working tree's commits and files to the tips, and returns what stays behind.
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

    /// Opens a linked working tree for `work`, which also learns where its files are.
    pub(super) fn in_worktree<T>(
        &self,
        tree: &Worktree,
        work: impl FnOnce(Project<'_>, Files) -> Result<T>,
    ) -> Result<T> {
        let Some(location) = self.enclosure.locate(tree.place()) else {
            return work(self.open_worktree(&tree.name, self.enclosure)?, Files::OutOfReach);
        };
        let folder = location.path.to_string_lossy().into_owned();
        if !self.script("finding a working tree", r#"test -d "$1""#).args([&folder]).test()? {
            return work(self.open_worktree(&tree.name, self.enclosure)?, Files::Deleted);
        }
        let within = Within::new(self.enclosure, &folder);
        work(self.open_worktree(&tree.name, &within)?, Files::At(location))
    }

    /// Tells the record of a working tree's byproducts which commits it applies to.
    fn note_own_commits(&self, opened: &Project<'_>) -> Result<()> {
        let mut record = opened.byproducts();
        if let Some(head) = opened.state.head.as_ref().filter(|_| !record.files.is_empty()) {
            let others = self.state.head.iter().chain(&self.state.shared);
            let listing = self.git(&["rev-list", "--stdin"]).feed(revisions([head], others))?;
            record.commits = listing.split(|byte| *byte == b'\n').filter_map(Oid::parse).collect();
            opened.set_byproducts(record);
        }
        Ok(())
    }

    fn save(
        &self,
        tree: &Worktree,
        (mut opened, files): (Project<'_>, Files),
        policy: &Policy,
        tips: &mut Vec<Tip>,
    ) -> Result<Vec<Withheld>> {
        let tip = |commit: &Oid| Tip {
            commit: commit.clone(),
            holder: Holder::Worktree(tree.name.clone()),
        };
        tips.append(&mut opened.state.tips);
        tips.extend(opened.state.head.iter().map(tip));
        self.note_own_commits(&opened)?;
        let location = match files {
            Files::At(location) => location,
            Files::Deleted => return Ok(Vec::new()),
            Files::OutOfReach => return Ok(vec![name(&tree.folder, Reason::WorktreeGone, policy)]),
        };
        let folder = location.path.to_string_lossy();
        let staged = stage(&opened, policy).and_then(|mut staged| {
            opened.leave_out_byproducts(&mut staged)?;
            if let Some(commit) = opened.commit_files(&staged.tree, &tree.name, policy)? {
                // It holds `HEAD`, which then needs no branch of its own.
                tips.pop();
                tips.push(tip(&commit));
            }
            Ok(staged.held)
        });
        let held = match staged {
            Err(Error::Failed { .. }) => [(Vec::new(), Reason::Worktree)].into(),
            other => other?,
        };
        let is_at_risk = !location.is_kept && held.values().any(|reason| reason.is_work());
        let copy = if is_at_risk { self.keep_copy(&folder, &tree.name)? } else { None };
        let place = copy.unwrap_or_else(|| tree.place().to_owned());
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
            self.git(&["log", "-1", "--format=@%ct +0000", head.as_str()]).feed(io::empty())?;
        let message = policy.mask(format!("Save the uncommitted work in {name}\n").as_bytes());
        self.commit(tree, head, String::from_utf8_lossy(&time).trim(), &message).map(Some)
    }
}

fn name(path: &Path, reason: Reason, policy: &Policy) -> Withheld {
    Withheld::new(policy.show(path.to_string_lossy().as_bytes()), reason)
}
