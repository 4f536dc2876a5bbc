//! Separates what a package manager installed from what a job wrote, by the manager's install
//! records ("receipts").
//!
//! A name alone proves nothing: `test/fixtures/node_modules/a.js` is work like any other file.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::mtimes::Mtimes;
use crate::Reason;
use crate::byproducts::RawPath;
use crate::repo_path::ancestors;

/// What npm, pnpm and Yarn write into `node_modules` when they have filled it.
const NODE_RECEIPTS: [&str; 4] =
    [".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"];
/// The lock files of the installers that fill `node_modules` and write no receipt.
const NO_RECEIPTS: [&str; 3] = ["bun.lock", "bun.lockb", "deno.lock"];
/// The longest pause that an installer makes between the files of one package.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(1);
/// Folders that a tool fills without a receipt, each with the manifest that lies beside it.
const TOOL_FOLDERS: [(&str, &str); 10] = [
    (".gradle", "settings.gradle"),
    (".gradle", "settings.gradle.kts"),
    (".npm", "package.json"),
    (".pnpm-store", "package.json"),
    (".terraform", ".terraform.lock.hcl"),
    (".tox", "tox.ini"),
    (".turbo", "package.json"),
    (".venv", "pyproject.toml"),
    ("bower_components", "bower.json"),
    ("node_modules", "package.json"),
];

/// The paths of a project.
pub(super) struct ProjectPaths<'a> {
    pub(super) untracked: &'a BTreeSet<Vec<u8>>,
    pub(super) is_tracked: &'a dyn Fn(&[u8]) -> bool,
    /// Returns whether any tracked file is in this folder.
    pub(super) holds_tracked: &'a dyn Fn(&[u8]) -> bool,
}

/// The tool that fills a folder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tool {
    Node,
    Python,
    Bytecode,
    /// The folder looks like a tool's, but no receipt says which files the tool wrote.
    Unknown,
}

/// The untracked files that lie in tools' folders.
pub(super) struct ToolFiles<'a>(BTreeMap<(&'a [u8], Tool), Vec<&'a [u8]>>);

impl<'a> ProjectPaths<'a> {
    pub(super) fn tool_files(&self) -> ToolFiles<'a> {
        let mut tools = BTreeMap::new();
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for path in self.untracked {
            let mut folders = [&path[..0]].into_iter().chain(ancestors(path));
            let found = folders.find_map(|folder| {
                let tool = (*tools.entry(folder).or_insert_with(|| self.tool(folder)))?;
                self.owns(tool, folder, path).then_some((folder, tool))
            });
            if let Some(found) = found {
                files.entry(found).or_default().push(&path[..]);
            }
        }
        ToolFiles(files)
    }

    /// Returns each file in a tool's folder, with the time after which a write is no longer the
    /// tool's.
    pub(super) fn install_times(&self, times: &Mtimes) -> BTreeMap<&'a [u8], Timestamp> {
        let ToolFiles(folders) = self.tool_files();
        let last_receipt = |tool, files: &[&[u8]]| {
            files.iter().filter(|it| is_receipt(tool, it)).filter_map(|it| times.newest(it)).max()
        };
        // In a monorepo, one receipt stands for every package's `node_modules`.
        let of_node = folders.iter().filter(|((_, tool), _)| *tool == Tool::Node);
        let node = of_node.filter_map(|(_, files)| last_receipt(Tool::Node, files)).max();
        let has_no_receipts = NO_RECEIPTS.iter().any(|lock| (self.is_tracked)(lock.as_bytes()));
        let mut found = BTreeMap::new();
        for (&(folder, tool), files) in &folders {
            let end = match tool {
                Tool::Python => last_receipt(tool, files),
                _ if split(folder).1 == b"node_modules" && !has_no_receipts => node,
                _ => Some(Timestamp::MAX),
            };
            let end_of = |file: &[u8]| is_tools_own(file).then_some(Timestamp::MAX).or(end);
            found.extend(files.iter().filter_map(|file| Some((*file, end_of(file)?))));
        }
        found
    }

    fn tool(&self, folder: &[u8]) -> Option<Tool> {
        let has = |name: &str| self.untracked.contains(&join(folder, name));
        let (parent, name) = split(folder);
        let is_beside = |file: &str| {
            let path = join(parent, file);
            parent.is_empty() || (self.is_tracked)(&path) || self.untracked.contains(&path)
        };
        let has_tool_name =
            || TOOL_FOLDERS.iter().any(|(own, file)| name == own.as_bytes() && is_beside(file));
        if name == b"node_modules" && has_tool_name() && NODE_RECEIPTS.into_iter().any(has) {
            Some(Tool::Node)
        } else if has("pyvenv.cfg") && has("bin/python") {
            Some(Tool::Python)
        } else if name == b"__pycache__" {
            Some(Tool::Bytecode)
        } else {
            let is_marked = !folder.is_empty() && (has("CACHEDIR.TAG") || has_tool_name());
            (is_marked && !(self.holds_tracked)(folder)).then_some(Tool::Unknown)
        }
    }

    fn owns(&self, tool: Tool, folder: &[u8], path: &[u8]) -> bool {
        match tool {
            Tool::Node | Tool::Unknown => true,
            Tool::Bytecode => path.ends_with(b".pyc"),
            Tool::Python => {
                let starts = |starts: &[&str]| {
                    starts.iter().any(|start| path.starts_with(&join(folder, start)))
                };
                // A virtual environment made among other files shares `bin` and similar folders
                // with them.
                let is_apart = || !folder.is_empty() && !(self.holds_tracked)(folder);
                starts(&["pyvenv.cfg", "lib64", "lib/python", "bin/python", "bin/pip"])
                    || starts(&["bin/activate", "bin/Activate"])
                    || (starts(&["bin/", "etc/", "include/", "share/"]) && is_apart())
            }
        }
    }
}

impl<'a> ToolFiles<'a> {
    /// Returns the files whose times [`Self::classify`] needs.
    pub(super) fn with_receipts(&self) -> impl Iterator<Item = &'a [u8]> {
        let all = self.0.iter().filter(|((_, it), _)| matches!(it, Tool::Node | Tool::Python));
        all.flat_map(|(_, files)| files.iter().copied())
    }

    /// Returns the folders to withhold, each with its reason, and all the files in them. `steps`
    /// says when setup or the check last wrote in a folder.
    pub(super) fn classify(
        &self,
        times: &Mtimes,
        steps: &BTreeMap<RawPath, Timestamp>,
    ) -> (BTreeMap<Vec<u8>, Reason>, BTreeSet<&'a [u8]>) {
        let mut withheld = BTreeMap::new();
        for (&(folder, tool), files) in &self.0 {
            let receipts = files.iter().filter(|path| is_receipt(tool, path));
            let installed_at = receipts.filter_map(|path| times.newest(path)).max();
            let is_later =
                |path: &&[u8]| !path.ends_with(b".pyc") && times.newest(path) > installed_at;
            let is_edited = || {
                files.iter().any(is_later)
                    || has_edited_package(tool, files, times, steps.get(folder).copied())
            };
            let reason = match tool {
                Tool::Unknown => Reason::Cache,
                Tool::Node | Tool::Python if is_edited() => Reason::EditedPackages,
                _ => Reason::Installed,
            };
            // The project's root cannot be withheld, so each of the environment's folders is.
            let named = files.iter().map(|path| match folder.is_empty() {
                true => ancestors(path).next().unwrap_or(path),
                false => folder,
            });
            withheld.extend(BTreeSet::from_iter(named).into_iter().map(|it| (it.to_vec(), reason)));
        }
        (withheld, self.0.values().flatten().copied().collect())
    }
}

/// Detects an edit that a later install has hidden by renewing the receipt. An installer writes
/// each package at once, so a package was edited if its mtimes have a gap, or lie on both sides of
/// a step's end.
fn has_edited_package(
    tool: Tool,
    files: &[&[u8]],
    times: &Mtimes,
    step_end: Option<Timestamp>,
) -> bool {
    let written = files.iter().filter_map(|path| package_of(tool, path).zip(times.newest(path)));
    let written = BTreeSet::from_iter(written);
    written.iter().zip(written.iter().skip(1)).any(|((package, earlier), (next, later))| {
        package == next
            && match step_end {
                // Files that the step wrote are not edits, however long the step took.
                Some(end) if *earlier <= end => *later > end,
                _ => later.duration_since(*earlier) > LONGEST_PAUSE,
            }
    })
}

/// Returns the start of `path` that all the files from one package's archive share.
fn package_of(tool: Tool, path: &[u8]) -> Option<&[u8]> {
    let parent: &[u8] = if tool == Tool::Node { b"node_modules/" } else { b"site-packages/" };
    let start = memchr::memmem::rfind(path, parent)? + parent.len();
    let rest = &path[start..];
    let length = if tool == Tool::Node {
        memchr::memchr_iter(b'/', rest).nth(usize::from(rest.starts_with(b"@")))?
    } else {
        // `six.py` goes with `six-1.17.dist-info/METADATA`. The installer writes the rest there.
        let is_receipt =
            memchr::memmem::find(rest, b".dist-info/").is_some() && !rest.ends_with(b"/METADATA");
        memchr::memchr3(b'/', b'-', b'.', rest).filter(|_| !is_receipt)?
    };
    (!rest.starts_with(b".") && !rest.ends_with(b".pyc")).then_some(&path[..start + length])
}

/// Returns whether tools write `path` as they run: compiled Python, or `node_modules/.bin` and the
/// like, which hold no package.
fn is_tools_own(path: &[u8]) -> bool {
    let last = memchr::memmem::rfind(path, b"node_modules/");
    path.ends_with(b".pyc") || last.is_some_and(|at| path[at..].starts_with(b"node_modules/."))
}

fn is_receipt(tool: Tool, path: &[u8]) -> bool {
    let (_, name) = split(path);
    match tool {
        Tool::Node => NODE_RECEIPTS.iter().any(|receipt| name == receipt.as_bytes()),
        // Making the environment ends with its activation scripts, and installing with a RECORD.
        _ => {
            path.ends_with(b".dist-info/RECORD")
                || name.to_ascii_lowercase().starts_with(b"activate")
        }
    }
}

fn split(path: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', path).map_or((&[], path), |slash| (&path[..slash], &path[slash + 1..]))
}

fn join(folder: &[u8], name: &str) -> Vec<u8> {
    [folder, if folder.is_empty() { b"" } else { b"/" }, name.as_bytes()].concat()
}
