//! Works out what a rescue would push now, and where the project's files differ from that.
//!
//! It takes the rescue's own steps, so the two agree, but it changes neither the project nor the
//! run's state.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::byproducts::Versions;
use super::lfs::ProjectStore;
use super::project::Project;
use super::stage::{Staged, stage};
use super::untracked::Environment;
use crate::git_sandbox::{SandboxCommand, SubProject};
use crate::process::Runnable;
use crate::repo_path::{ancestors, is_within};
use crate::text::records;
use crate::tree::{self, Entries};
use crate::{Error, GitSandbox, Oid, Policy, Reason, Result, RunRepo};

/// Writes the files of the submodule's commit `$1` that are missing, through the index `$2`.
const FILL_SUBMODULE: &str = r#"set -e
export GIT_INDEX_FILE="$2"
rm -f "$2"
git read-tree "$1"
git ls-files --deleted -z | git checkout-index -z --stdin"#;

/// What would be pushed, and how to make the project's files match it.
#[derive(Debug)]
pub struct Preview {
    /// The tree of the commit.
    pub tree: Oid,
    /// The paths at which the project differs from it, apart from what was installed. None lies
    /// within another.
    pub differences: Vec<Vec<u8>>,
    /// The same for people, with the changes that are withheld first.
    pub names: Vec<String>,
    /// What the commit has at those paths.
    versions: Versions,
    /// The submodules among them, each with its revision.
    submodules: Vec<(String, String)>,
}

impl RunRepo {
    /// Compares the project with what a rescue would push. Fails with [`Error::Failed`] if git
    /// cannot read the project.
    pub fn preview(
        &self,
        sandbox: &dyn GitSandbox,
        policy: &Policy,
        environment: Environment<'_>,
    ) -> Result<Preview> {
        let project = self.open_project(sandbox)?;
        let mut staged = stage(&project, policy)?;
        let untracked = project.untracked_work(&staged.tree, policy, environment)?;
        project.exclude_byproducts(&mut staged)?;
        let tree = project.tree_to_push(&staged.tree, policy)?;

        let is_unstaged = |reason: &Reason| {
            use Reason::{Filter, SubmoduleWork, TooLarge, UncertainAuthor, Unreadable};
            matches!(reason, Filter | SubmoduleWork | TooLarge | UncertainAuthor | Unreadable)
        };
        let Staged { withheld, .. } = &staged;
        let unstaged = withheld.iter().filter(|(_, reason)| is_unstaged(reason));
        let mut changed: BTreeSet<_> = unstaged.map(|(path, _)| path.clone()).collect();
        let mut pushed = Entries::new();
        if tree != staged.tree || !changed.is_empty() || !untracked.is_empty() {
            let listing = self.git(&["ls-tree", "-r", "-z", tree.as_str()]).run()?;
            pushed = tree::parse(&listing).ok_or_else(|| Error::bad_output("git ls-tree"))?;
        }
        if tree != staged.tree {
            let present = project.entries(&staged.tree)?;
            let paths = present.keys().chain(pushed.keys());
            changed.extend(paths.filter(|it| present.get(*it) != pushed.get(*it)).cloned());
        }
        changed.retain(|path| !policy.injected.iter().any(|file| file.path.covers(path)));

        let mut submodules = Vec::new();
        for path in changed.clone() {
            let revision = match pushed.get(&path).filter(|entry| entry.is_submodule()) {
                Some(entry) => entry.oid.as_str(),
                // One submodule within another is not in the tree.
                None if ancestors(&path)
                    .any(|it| pushed.get(it).is_some_and(|it| it.is_submodule())) =>
                {
                    "HEAD"
                }
                None => continue,
            };
            let folder = String::from_utf8_lossy(&path).into_owned();
            if let Some(files) = changes_in_submodule(sandbox, &folder, revision)? {
                changed.remove(&path);
                changed.extend(files.iter().map(|file| [&path, &b"/"[..], file].concat()));
                submodules.push((folder, revision.to_owned()));
            }
        }

        let mut all: BTreeSet<_> = changed.iter().chain(untracked.keys()).cloned().collect();
        let nested = all.iter().filter(|path| ancestors(path).any(|folder| all.contains(folder)));
        all = &all - &nested.cloned().collect();
        let is_replaced = |path: &[u8]| ancestors(path).chain([path]).any(|it| all.contains(it));
        pushed.retain(|path, _| is_replaced(path));
        let (first, rest): (Vec<_>, Vec<_>) = all.iter().partition(|it| changed.contains(*it));
        let names = first.into_iter().chain(rest).flat_map(|path| {
            let files = untracked.get(path).filter(|files| !files.is_empty());
            files.map_or(std::slice::from_ref(path), Vec::as_slice)
        });
        Ok(Preview {
            tree,
            names: names.map(|path| policy.show(path)).collect(),
            versions: pushed.into_iter().map(|(path, entry)| (path, Some(entry))).collect(),
            differences: Vec::from_iter(all),
            submodules,
        })
    }

    /// Writes the commit's files at the `preview`'s differences. The caller has moved the project's
    /// own away from there.
    pub fn write_pushed_files(&self, sandbox: &dyn GitSandbox, preview: &Preview) -> Result<()> {
        if !preview.versions.is_empty() {
            self.open_project(sandbox)?.write_files(&preview.versions)?;
        }
        let index = format!("{}/submodule-index", sandbox.scratch().display());
        for (folder, revision) in &preview.submodules {
            let has_moved = |path: &Vec<u8>| is_within(path, folder.as_bytes());
            if preview.differences.iter().any(has_moved) {
                let submodule = SubProject::new(sandbox, folder);
                SandboxCommand::script(&submodule, "checking a submodule out", FILL_SUBMODULE)
                    .args([revision, &index])
                    .run()?;
            }
        }
        Ok(())
    }
}

impl Project<'_> {
    /// Returns what is left of the `staged` tree once all that may not be pushed is taken out.
    fn tree_to_push(&self, staged: &Oid, policy: &Policy) -> Result<Oid> {
        let (head, repo) = (self.related_head()?, self.repo);
        let top = match self.state.head_tree.as_ref() == Some(staged) {
            true => head,
            false => {
                let date = format!("@{} +0000", Timestamp::now().as_second());
                self.commit(staged, &head, &date, b"Preview\n")?
            }
        };
        let _progress = repo.progress();
        self.export(&[&top])?;
        let store = ProjectStore { project: self, upload_failure: None };
        let validation = repo.validate(&[&top], &repo.refs()?, policy, &store)?;
        repo.tree_of(validation.rebuild(repo, policy)?.replacement(&top))
    }
}

/// Lists the files in which a submodule differs from `revision`, unless it is no repository that
/// has that revision.
fn changes_in_submodule(
    sandbox: &dyn GitSandbox,
    folder: &str,
    revision: &str,
) -> Result<Option<Vec<Vec<u8>>>> {
    const LIST: &str = r#"git diff --name-only --no-renames --ignore-submodules=all -z "$1" -- &&
git ls-files --others --exclude-standard -z"#;
    let submodule = SubProject::new(sandbox, folder);
    match SandboxCommand::script(&submodule, "comparing a submodule", LIST).args([revision]).run() {
        Ok(listing) => {
            let file = |path: &[u8]| path.strip_suffix(b"/").unwrap_or(path).to_vec();
            Ok(Some(records(&listing).map(file).collect()))
        }
        Err(Error::Failed { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}
