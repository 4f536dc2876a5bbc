//! Finds the environments in a host folder that a setup could write to.

use std::path::{Path, PathBuf};

use stowbox_files::{Entry, EntryKind, Folder, Root};
use stowbox_model::error::Result;

use super::environments::Environments;
use super::plan::Plan;
use super::tool::Ecosystem;
use crate::state::home::read_at_most;

/// Yarn 2 and later install into these, in place of `node_modules`.
const YARN_FILES: [&str; 2] = [".pnp.cjs", ".yarn/unplugged"];
/// As much as is read of an `activate` script, or of a file that keeps a folder in git.
const MAX_BYTES: u64 = 1 << 20;

impl Environments {
    /// Finds the environments in `dir` that `plan` could write to. What git tracks is source, and stays
    /// visible.
    pub(crate) fn in_project(
        dir: &Path,
        store: PathBuf,
        plan: &Plan,
        tracked: impl Fn(&Path) -> Result<Vec<PathBuf>>,
    ) -> Result<Self> {
        let folder = Folder::open(dir, Root::Project)?;
        let mut found = search(&folder, plan.uses(Ecosystem::Node), plan.has_commands());
        // Otherwise the first run would install into the folder, and the second again beside it.
        let is_unused = |path: &PathBuf| {
            let is_placeholder = |entry: &Entry| is_placeholder(Path::new(&entry.name));
            let is_covered = found.iter().any(|(top, _)| path.starts_with(top));
            let is_link = path.ancestors().any(|above| dir.join(above).is_symlink());
            let entries = folder.list(path).unwrap_or_default();
            !is_covered
                && !is_link
                && !dir.join(path).is_file()
                && entries.iter().all(is_placeholder)
        };
        let expected = plan.node_modules().map(Path::to_owned).chain(plan.named_venvs());
        let missing = Vec::from_iter(expected.filter(is_unused));
        found.extend(missing.into_iter().map(|path| (path, true)));
        found.sort();
        found.dedup();

        let mount_point = Root::Project.mount_point().into();
        let mut own = Self { store, mount_point, ..Self::default() };
        for (path, is_folder) in found {
            let files = tracked(&path)?;
            if files.iter().all(|it| it.parent() == Some(&path) && is_placeholder(it)) {
                let with_content = |file: PathBuf| read(&folder, &file).map(|bytes| (file, bytes));
                own.placeholders.extend(files.into_iter().filter_map(with_content));
                own.found.push((path, is_folder));
            }
        }
        Ok(own)
    }

    /// Finds the Python environments that were made on the host in a `--home`. They hold the host's
    /// paths, so the sandbox loses nothing with them. A `node_modules` there may hold the user's tools,
    /// so it is taken only if setup names its place.
    pub(crate) fn in_home(home: &Path, store: PathBuf, plan: &Plan) -> Result<Self> {
        let (folder, mount_point) = (Folder::open(home, Root::Home)?, Root::Home.mount_point());
        let mut found = search(&folder, plan.has_commands(), plan.has_commands());
        found.retain(|(path, _)| {
            if !folder.list(path).unwrap_or_default().iter().any(marks_python_environment) {
                return plan.installs_in_home(path);
            }
            let scripts = ["bin/activate", "conda-meta/history"].map(|name| path.join(name));
            let text = scripts.iter().filter_map(|it| read(&folder, it)).collect::<Vec<_>>();
            let text = String::from_utf8_lossy(&text.concat()).into_owned();
            let names = |top: &Path| text.contains(&*top.join(path).to_string_lossy());
            names(home) || !names(mount_point)
        });
        found.sort();
        Ok(Self { store, mount_point: mount_point.into(), found, placeholders: Vec::new() })
    }
}

/// Lists the environments of the wanted kinds, each with whether it is a folder.
fn search(top: &Folder, wants_node: bool, wants_python: bool) -> Vec<(PathBuf, bool)> {
    let mut found = Vec::new();
    let mut pending = Vec::from_iter((wants_node || wants_python).then(PathBuf::new));
    while let Some(folder) = pending.pop() {
        let entries = top.list(&folder).unwrap_or_default();
        // From lock files, Python packages go into an environment that has a name of its own.
        if folder != Path::new("") && entries.iter().any(marks_python_environment) {
            found.extend(wants_python.then_some((folder, true)));
            continue;
        }
        for Entry { name, kind, .. } in entries {
            let (path, is_folder) = (folder.join(&name), kind == EntryKind::Directory);
            let is_yarns = YARN_FILES.iter().any(|file| path.ends_with(file));
            if is_folder && name.ends_with("node_modules") || is_yarns && kind != EntryKind::Symlink
            {
                found.extend(wants_node.then_some((path, is_folder)));
            } else if is_folder && !name.ends_with(".git") {
                pending.push(path);
            }
        }
    }
    found
}

/// Says whether a file only keeps its folder in git, or says what that is for.
fn is_placeholder(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    [".gitkeep", ".gitignore", ".keep", "README"].iter().any(|start| name.starts_with(start))
}

fn read(folder: &Folder, path: &Path) -> Option<Vec<u8>> {
    read_at_most(folder.read(path).ok()?, MAX_BYTES).ok()
}

fn marks_python_environment(entry: &Entry) -> bool {
    entry.name.ends_with("pyvenv.cfg") || entry.name.ends_with("conda-meta")
}
