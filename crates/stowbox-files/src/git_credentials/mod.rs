//! Finds git's credentials in a folder, and returns each file that holds one, cleaned of it.
//!
//! It looks in every repository, be it nested, bare or a submodule's, and in the files that git
//! keeps in a HOME. Git never runs, no link is followed, and nothing is written.

mod clean;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};

use self::clean::Syntax;
use crate::FileError;
use crate::dir::Dir;
use crate::relative::{MAX_DEPTH, normalize, split_last};

/// Git's settings and logs are far smaller.
const MAX_FILE: u64 = 256 << 20;
/// The folders of a git directory whose files may name a remote.
const FOLDERS_WITH_URLS: [&str; 4] = ["branches", "hooks", "logs", "remotes"];

/// What a search found. Paths are relative to the folder.
#[derive(Debug, Default)]
pub struct Found {
    /// The files that hold a credential, each with its content without that.
    pub files: BTreeMap<PathBuf, Cleaned>,
    /// The settings of repositories that hold none now, each with its content.
    pub clean_settings: BTreeMap<PathBuf, Vec<u8>>,
    /// The folders that could not be searched.
    pub unreadable: Vec<PathBuf>,
}

/// A file without its credentials.
#[derive(Debug)]
pub struct Cleaned {
    /// What is left. Of a credential store, that is nothing.
    pub content: Vec<u8>,
    /// Whether it is in a git directory, and so no part of anyone's work.
    pub is_in_git_dir: bool,
}

/// Tells whether `path` is one of the files in which `git credential-store` keeps passwords.
pub(crate) fn is_store(path: &Path) -> bool {
    path.ends_with(".git-credentials") || path.ends_with(".config/git/credentials")
}

/// Searches all of `folder`, but for the `skipped` paths in it. It lists each folder once, and
/// opens only git's files.
pub fn find(folder: &Path, skipped: &BTreeSet<PathBuf>) -> Result<Found, FileError> {
    let failed = |source| FileError::from_io("search", folder.into(), source);
    let top = Dir::open_trusted(folder).map_err(failed)?;
    let mut search = Search { folder, skipped, found: Found::default(), named: Vec::new() };
    search.visit(&top, Path::new(""), Within::WorkTree).map_err(failed)?;
    let mut seen = BTreeSet::new();
    while let Some((path, syntax)) = search.named.pop() {
        if let Ok(dir) = top.descend(split_last(&path).0)
            && seen.insert(path.clone())
        {
            search.check(&dir, &path, syntax, path.iter().any(|name| name == ".git"));
        }
    }
    Ok(search.found)
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    WorkTree,
    /// Below a git directory, where those of submodules and worktrees are.
    GitDir,
    /// In or below one of [`FOLDERS_WITH_URLS`].
    FolderWithUrls,
}

struct Search<'a> {
    folder: &'a Path,
    skipped: &'a BTreeSet<PathBuf>,
    found: Found,
    /// The files that settings include or keep passwords in, which are still to be read.
    named: Vec<(PathBuf, Syntax)>,
}

impl Search<'_> {
    fn visit(&mut self, dir: &Dir, path: &Path, within: Within) -> io::Result<()> {
        let entries = entries(dir)?;
        let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
        // A sandbox can rename or delete all of a git directory but the settings that are covered.
        let has_settings = || {
            let content = read(dir, "config".as_ref()).unwrap_or_default();
            clean::contains(&content, "repositoryformatversion")
        };
        let is_git_dir = path.ends_with(".git")
            || (has("HEAD") && (has("objects") || has("commondir")))
            || (has("config") && has_settings());
        for (name, is_folder) in &entries {
            let child = path.join(name);
            if self.skipped.contains(&child) {
                continue;
            }
            if !is_folder {
                let is_in_git_dir = is_git_dir || within != Within::WorkTree;
                if let Some(syntax) = syntax_of(&child, is_git_dir, within) {
                    self.check(dir, &child, syntax, is_in_git_dir);
                }
                continue;
            }
            let within = match name.to_str().filter(|_| is_git_dir) {
                Some("objects" | "refs" | "lfs") => continue,
                Some(name) if FOLDERS_WITH_URLS.contains(&name) => Within::FolderWithUrls,
                Some(_) => Within::GitDir,
                None => within,
            };
            if child.iter().count() > MAX_DEPTH {
                self.found.unreadable.push(child);
                continue;
            }
            self.enter(dir.child(name), child, within)?;
        }
        Ok(())
    }

    fn enter(&mut self, dir: io::Result<Dir>, path: PathBuf, within: Within) -> io::Result<()> {
        match dir.and_then(|dir| self.visit(&dir, &path, within)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.found.unreadable.push(path);
            }
            Err(error) if crate::tree::is_inaccessible(&error) => {}
            other => other?,
        }
        Ok(())
    }

    fn check(&mut self, dir: &Dir, path: &Path, syntax: Syntax, is_in_git_dir: bool) {
        let (parent, name) = split_last(path);
        let Some(original) = read(dir, name) else { return };
        let clean::Outcome { content, includes, stores } = syntax.clean(&original, is_in_git_dir);
        // Git runs a credential helper at the top of the working tree.
        let work_tree = if is_in_git_dir { split_last(parent).0 } else { parent };
        let includes = includes.iter().map(|to| (parent.join(to), Syntax::Settings));
        for (to, syntax) in
            includes.chain(stores.iter().map(|to| (work_tree.join(to), Syntax::Store)))
        {
            let inside = normalize(to.strip_prefix(self.folder).unwrap_or(&to));
            self.named.extend(inside.map(|inside| (inside, syntax)));
        }
        if content != original {
            self.found.files.insert(path.into(), Cleaned { content, is_in_git_dir });
        } else if syntax == Syntax::Settings && path.iter().any(|name| name == ".git") {
            self.found.clean_settings.insert(path.into(), content);
        }
    }
}

fn syntax_of(path: &Path, is_at_top_of_git_dir: bool, within: Within) -> Option<Syntax> {
    let name = split_last(path).1.as_bytes();
    if is_store(path) {
        Some(Syntax::Store)
    } else if name == b".gitconfig" || path.ends_with(".config/git/config") {
        Some(Syntax::Settings)
    } else if is_at_top_of_git_dir && name.starts_with(b"config") {
        // That takes in `config.worktree`, and an editor's backup.
        Some(Syntax::Settings)
    } else if is_at_top_of_git_dir {
        let is_large = name == b"index" || name == b"packed-refs" || name.starts_with(b"shared");
        (!is_large).then_some(Syntax::Text)
    } else {
        (within == Within::FolderWithUrls).then_some(Syntax::Text)
    }
}

/// Lists each name, and whether it is a folder's.
fn entries(dir: &Dir) -> io::Result<Vec<(OsString, bool)>> {
    let mut entries = Vec::new();
    for entry in rustix::fs::Dir::new(dir.reopen()?)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let is_folder = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            FileType::Unknown => dir.child(name).is_ok(),
            kind => kind.is_dir(),
        };
        entries.push((name.to_owned(), is_folder));
    }
    Ok(entries)
}

fn read(dir: &Dir, name: &OsStr) -> Option<Vec<u8>> {
    let (file, mut content) = (dir.regular_file(name, OFlags::RDONLY).ok()??, Vec::new());
    file.take(MAX_FILE).read_to_end(&mut content).ok().map(|_| content)
}
