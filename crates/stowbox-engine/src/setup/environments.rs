//! The installed environments of a host folder, such as `.venv` and `node_modules`.
//!
//! Invariant: setup never alters one. The sandbox has its own, mounted over each.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use stowbox_files::{Entry, EntryKind, Folder, Root};
use stowbox_sandbox::Bind;

use super::Plan;
use super::cache::short_hash;
use super::tool::Ecosystem;
use crate::error::{Attempt, Result};
use crate::home::make_folder;

/// One level below the deepest manifest that setup looks for.
const SEARCH_DEPTH: usize = 4;
/// Yarn 2 and later install into these, in place of `node_modules`.
const YARN_FILES: [&str; 2] = [".pnp.cjs", ".yarn/unplugged"];

/// The sandbox's own environments, which last from one run on the folder to the next.
#[derive(Default)]
pub(crate) struct Environments {
    /// Holds each under a hash of its path.
    store: PathBuf,
    /// Each one's path from the project's root, and whether it is a folder.
    found: Vec<(PathBuf, bool)>,
}

impl Environments {
    /// Finds those in `dir` that `plan` could write to. What git tracks is source, and is left in sight.
    pub(crate) fn find(
        dir: &Path,
        store: PathBuf,
        plan: &Plan,
        is_tracked: impl Fn(&Path) -> Result<bool>,
    ) -> Result<Self> {
        let project = Folder::open(dir, Root::Project)?;
        let (has_node, has_commands) = (plan.uses(Ecosystem::Node), plan.has_commands());
        let mut found = Vec::new();
        let mut pending = Vec::from_iter((has_node || has_commands).then(PathBuf::new));
        while let Some(folder) = pending.pop() {
            let entries = project.list(&folder).unwrap_or_default();
            let depth = folder.iter().count();
            // From lock files, Python packages go into an environment that has a name of its own.
            if depth > 0 && entries.iter().any(marks_python_environment) {
                found.extend(has_commands.then_some((folder, true)));
                continue;
            }
            for Entry { name, kind, .. } in entries {
                let (path, is_folder) = (folder.join(&name), kind == EntryKind::Directory);
                let is_yarns = YARN_FILES.iter().any(|file| path.ends_with(file));
                if is_folder && name.ends_with("node_modules")
                    || is_yarns && kind != EntryKind::Symlink
                {
                    found.push((path, is_folder));
                } else if is_folder && !name.ends_with(".git") && depth < SEARCH_DEPTH {
                    pending.push(path);
                }
            }
        }
        // Otherwise the first run would install into the folder, and the second again beside it.
        let missing = plan.node_modules().filter(|path| project.list(path).is_err());
        found.extend(missing.map(|path| (path.to_owned(), true)));
        found.sort();

        let mut own = Self { store, found: Vec::new() };
        for (path, is_folder) in found {
            if !is_tracked(&path)? {
                own.found.push((path, is_folder));
            }
        }
        Ok(own)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.found.iter().map(|(path, _)| path.as_path())
    }

    /// Makes those that are missing, empty, and returns a mount for each.
    pub(crate) fn mounts(&self) -> Result<Vec<Bind>> {
        let mount = |(path, is_folder): &(PathBuf, bool)| {
            let own = self.store.join(name_of(path));
            let made = make_folder(&self.store).and_then(|()| match is_folder {
                true => fs::create_dir_all(&own),
                false => File::options().create(true).append(true).open(&own).map(drop),
            });
            made.cannot(format_args!("make the sandbox's own {}", path.display()))?;
            Ok(Bind::new(own, Root::Project.mount_point().join(path), true))
        };
        self.found.iter().map(mount).collect()
    }

    /// Returns the store, and the place in it of the project's `path`, if that is in an environment.
    pub(super) fn locate(&self, path: &Path) -> Option<(&Path, PathBuf)> {
        let (top, below) =
            self.paths().find_map(|top| Some((top, path.strip_prefix(top).ok()?)))?;
        Some((&self.store, Path::new(&name_of(top)).iter().chain(below).collect()))
    }
}

fn marks_python_environment(entry: &Entry) -> bool {
    entry.name.ends_with("pyvenv.cfg") || entry.name.ends_with("conda-meta")
}

fn name_of(path: &Path) -> String {
    short_hash(&format!("{path:?}"))
}
