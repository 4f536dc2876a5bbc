//! Saves the project's other working trees, each as a commit for a side branch.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::project::{Holder, Project, Tip};
use super::stage::stage;
use crate::enclosure::Within;
use crate::process::Job;
use crate::{Error, Oid, Policy, Reason, Result, Withheld};

const MAX_WORKTREES: usize = 100;
/// In the project's git directory: copies of the working trees that go with their sandbox.
const COPIES: &str = "stowbox-worktrees";
const COPY: &str = r#"mkdir -p "$1" && cp -a --remove-destination . "$1" && rm -f "$1/.git""#;

/// A linked working tree, as the project's git directory lists it.
pub(super) struct Worktree {
    pub(super) name: String,
    /// Its folder, as the job saw it.
    pub(super) folder: PathBuf,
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
        Self { name: name.to_owned(), folder }
    }
}

impl Project<'_> {
    /// Adds each working tree's commits and files to the tips, and returns what stays behind.
    pub(super) fn save_worktrees(&mut self, policy: &Policy) -> Result<Vec<Withheld>> {
        let (mut tips, mut withheld) = (Vec::new(), Vec::new());
        for (number, worktree) in self.state.worktrees.iter().enumerate() {
            let saved = (number < MAX_WORKTREES).then(|| self.save(worktree, policy, &mut tips));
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

    fn save(&self, tree: &Worktree, policy: &Policy, tips: &mut Vec<Tip>) -> Result<Vec<Withheld>> {
        let tip = |commit: &Oid| Tip {
            commit: commit.clone(),
            holder: Holder::Worktree(tree.name.clone()),
        };
        let mut opened = self.open_worktree(&tree.name, self.enclosure)?;
        tips.append(&mut opened.state.tips);
        tips.extend(opened.state.head.iter().map(tip));
        let Some(location) = self.enclosure.locate(&tree.folder) else {
            return Ok(vec![name(&tree.folder, Reason::WorktreeGone, policy)]);
        };
        let folder = location.path.to_string_lossy();
        if !self.script("finding a working tree", r#"test -d "$1""#).args([&folder]).test()? {
            return Ok(Vec::new());
        }

        let within = Within::new(self.enclosure, &folder);
        let opened = self.open_worktree(&tree.name, &within)?;
        let staged = stage(&opened, policy).and_then(|staged| {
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
        let mut place = tree.folder.clone();
        let is_at_risk = !location.is_kept && held.values().any(|reason| reason.is_work());
        if let Some(git_dir) = self.real_dir.as_ref().filter(|_| is_at_risk) {
            let copy = format!("{git_dir}/{COPIES}/{}", tree.name);
            opened.script("copying a working tree", COPY).args([copy]).run()?;
            place = Path::new(".git").join(COPIES).join(&tree.name);
        }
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
