//! Turns the project's files into a tree, starting from `HEAD`.
//!
//! The agent's index serves only to find the changed paths quickly. Each of those is then read
//! from the working tree, so what was staged, unmerged or hidden makes no difference.

mod leave_out;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use super::project::Project;
use super::submodules::inspect;
use crate::lfs::given_to_lfs;
use crate::policy::{ancestors, is_within};
use crate::process::Job;
use crate::submodule::Submodule;
use crate::text::{records, terminated};
use crate::tree::index_info;
use crate::{Byproducts, Error, Oid, Policy, Reason, Result};

const MAX_NESTING: usize = 16;

type Path = Vec<u8>;

/// What is at a path, by the letters of `probe.sh`.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File,
    Link,
    Oversized,
    Unreadable,
    Missing,
    Folder { empty: bool },
    Repository { has_commits: bool },
    Worktree,
}

/// The project's files as a tree, and what is not in it.
pub(super) struct Staged {
    pub(super) tree: Oid,
    pub(super) held: BTreeMap<Path, Reason>,
    /// The repositories inside the project, whose files count as its own.
    pub(super) flattened: BTreeSet<Path>,
    /// The agent's index differs from `HEAD`.
    pub(super) index_was_stale: bool,
}

pub(super) fn stage(project: &Project<'_>, policy: &Policy) -> Result<Staged> {
    let tree = project.head_tree()?.clone();
    let mut stager = Stager {
        project,
        policy,
        byproducts: project.byproducts(),
        files: BTreeSet::new(),
        tracked: BTreeMap::new(),
        submodules: BTreeSet::new(),
        fetched: project.repo.submodules()?,
        remove: BTreeSet::new(),
        add: BTreeSet::new(),
        staged: Staged {
            tree,
            held: BTreeMap::new(),
            flattened: BTreeSet::new(),
            index_was_stale: true,
        },
    };
    let mut changed = stager.changed_paths()?;
    for _ in 0..MAX_NESTING {
        let nested = stager.sort(changed)?;
        changed = stager.files_within(&nested)?;
    }
    for path in changed {
        stager.withhold(&path, Reason::Unreadable);
    }
    stager.write_tree()?;
    stager.excuse_byproducts()?;
    Ok(stager.staged)
}

/// An entry of `HEAD`.
struct Tracked {
    /// The commit, for a submodule.
    gitlink: Option<Oid>,
    /// A sparse checkout leaves the file out, so its absence is no deletion.
    sparse: bool,
}

struct Stager<'a> {
    project: &'a Project<'a>,
    policy: &'a Policy,
    byproducts: Byproducts,
    tracked: BTreeMap<Path, Tracked>,
    submodules: BTreeSet<Path>,
    fetched: Vec<Submodule>,
    remove: BTreeSet<Path>,
    add: BTreeSet<Path>,
    /// The regular files among those.
    files: BTreeSet<Path>,
    staged: Staged,
}

impl Stager<'_> {
    fn withhold(&mut self, path: &[u8], reason: Reason) {
        self.staged.held.insert(path.to_vec(), reason);
    }

    /// Lists every path that may differ from `HEAD`, and leaves our index at `HEAD`.
    fn changed_paths(&mut self) -> Result<BTreeSet<Path>> {
        let project = self.project;
        let status = || {
            let options = ["--untracked-files=all", "--no-renames", "--ignore-submodules=dirty"];
            project.git(&["status", "--porcelain", "-z"]).args(options).attempt(io::empty())
        };
        let status = match project.state.has_index.then(status).transpose()? {
            Some(output) if output.code == 0 => {
                let staged =
                    |line: &[u8]| !matches!(line, [b'?', ..] | [b' ', b'M' | b'D' | b'T', ..]);
                self.staged.index_was_stale = records(&output.stdout).any(staged);
                output
            }
            _ => {
                project.git(&["read-tree", "HEAD"]).run()?;
                status()?
            }
        };
        let warnings = status.stderr.lines();
        for folder in
            warnings.filter_map(|line| line.strip_prefix("warning: could not open directory '"))
        {
            self.withhold(
                folder.rsplit_once("/'").map_or(folder, |(path, _)| path).as_bytes(),
                Reason::Unreadable,
            );
        }
        let status = status.success()?;
        let mut changed: BTreeSet<_> =
            records(&status).filter_map(|line| line.get(3..)).map(bare).collect();
        if self.staged.index_was_stale {
            project.git(&["read-tree", "--reset", "-i", "HEAD"]).run()?;
        }

        // Each line is `TAG MODE OID STAGE\tPATH`. Any tag but H hides the file from `git status`.
        for line in records(&project.git(&["ls-files", "--stage", "-v", "-z"]).run()?) {
            let tab = memchr::memchr(b'\t', line).ok_or_else(|| Error::garbled("git ls-files"))?;
            let (tag, path) = (line[0], line[tab + 1..].to_vec());
            let commit = line[1..tab].strip_prefix(b" 160000 ");
            let gitlink = commit.and_then(|rest| Oid::parse(rest.split(|b| *b == b' ').next()?));
            if gitlink.is_some() || tag != b'H' {
                changed.insert(path.clone());
            }
            self.tracked.insert(path, Tracked { gitlink, sparse: tag.eq_ignore_ascii_case(&b'S') });
        }

        // After `git rm --cached`, a file that git ignores is no longer the project's. An emptied
        // index says nothing of any one file.
        let listed =
            |tag: &'static [u8]| records(&status).filter_map(move |it| it.strip_prefix(tag));
        let mut untracked: BTreeSet<_> = listed(b"D  ").collect();
        if untracked.len() < self.tracked.len() {
            for unignored in listed(b"?? ") {
                untracked.remove(unignored);
            }
            untracked.retain(|path| !self.is_gitlink(path));
            changed.retain(|path| !untracked.contains(&path[..]));
            self.remove.extend(untracked.into_iter().map(<[u8]>::to_vec));
        }
        Ok(changed)
    }

    /// Decides the fate of each path, and returns the repositories among them.
    fn sort(&mut self, mut paths: BTreeSet<Path>) -> Result<Vec<Path>> {
        self.leave_out_installed(&mut paths)?;
        self.leave_out_assumed(&mut paths)?;
        let mut kinds = self.probe(&paths)?;
        self.admit_lfs_files(&mut kinds)?;
        let embedded = |kind: &Kind| matches!(kind, Kind::Repository { .. } | Kind::Worktree);
        if kinds.iter().any(|(path, kind)| embedded(kind) || self.is_gitlink(path)) {
            self.find_submodules()?;
        }
        let mut nested = Vec::new();
        for (path, kind) in &kinds {
            let behind_link = ancestors(path).any(|folder| kinds.get(folder) == Some(&Kind::Link));
            match if behind_link { Kind::Missing } else { *kind } {
                kind @ (Kind::File | Kind::Link) => {
                    self.files.extend((kind == Kind::File).then(|| path.clone()));
                    self.remove.insert(path.clone());
                    self.add.insert(path.clone());
                }
                Kind::Oversized => self.withhold(path, Reason::TooLarge),
                Kind::Unreadable => self.withhold(path, Reason::Unreadable),
                Kind::Missing if self.tracked.get(path).is_some_and(|entry| entry.sparse) => {}
                kind @ (Kind::Folder { .. } | Kind::Repository { .. } | Kind::Worktree)
                    if self.submodules.contains(path) =>
                {
                    self.sort_submodule(path, kind)?;
                }
                Kind::Missing | Kind::Folder { .. } => drop(self.remove.insert(path.clone())),
                // It goes to a branch of its own.
                Kind::Worktree if self.is_worktree(path) => drop(self.remove.insert(path.clone())),
                Kind::Worktree => self.withhold(path, Reason::Worktree),
                Kind::Repository { has_commits } => {
                    if has_commits {
                        self.withhold(&[path, &b"/.git"[..]].concat(), Reason::NestedHistory);
                    }
                    self.staged.flattened.insert(path.clone());
                    nested.push(path.clone());
                }
            }
        }
        Ok(nested)
    }

    /// A commit holds only the pointer of an LFS file, so the size limit is not for those.
    fn admit_lfs_files(&self, kinds: &mut BTreeMap<Path, Kind>) -> Result<()> {
        let oversized = kinds.iter().filter(|(_, kind)| **kind == Kind::Oversized);
        let paths = terminated(oversized.map(|(path, _)| path));
        if !paths.get_ref().is_empty() {
            let answer =
                self.project.git(&["check-attr", "--stdin", "-z", "filter"]).feed(paths)?;
            kinds.extend(given_to_lfs(&answer).into_iter().map(|path| (path, Kind::File)));
        }
        Ok(())
    }

    fn is_gitlink(&self, path: &[u8]) -> bool {
        self.tracked.get(path).is_some_and(|entry| entry.gitlink.is_some())
    }

    fn is_worktree(&self, path: &[u8]) -> bool {
        let enclosure = self.project.enclosure;
        let folder = enclosure.project().join(OsStr::from_bytes(path));
        let mut known = self.project.state.worktrees.iter();
        known.any(|it| enclosure.locate(&it.folder).is_some_and(|found| found.path == folder))
    }

    fn probe(&self, paths: &BTreeSet<Path>) -> Result<BTreeMap<Path, Kind>> {
        let mut kinds = BTreeMap::new();
        if paths.is_empty() {
            return Ok(kinds);
        }
        let output =
            (self.project.script("examining the files", r#"exec xargs -0 sh -c "$1" sh "$2""#))
                .args([include_str!("../probe.sh"), &self.policy.max_file_size.to_string()])
                .feed(terminated(paths.iter().map(|path| [b"./", &path[..]].concat())))?;
        for record in records(&output) {
            let (kind, path) = match record {
                [b'.', b'/', path @ ..] => (Kind::Oversized, path),
                [b'f', path @ ..] => (Kind::File, path),
                [b'l', path @ ..] => (Kind::Link, path),
                [b'u', path @ ..] => (Kind::Unreadable, path),
                [b'm', path @ ..] => (Kind::Missing, path),
                [b'w', path @ ..] => (Kind::Worktree, path),
                [letter @ (b'd' | b'e'), path @ ..] => {
                    (Kind::Folder { empty: *letter == b'e' }, path)
                }
                [letter @ (b'r' | b'R'), path @ ..] => {
                    (Kind::Repository { has_commits: *letter == b'R' }, path)
                }
                _ => return Err(Error::garbled("examining the files")),
            };
            kinds.insert(path.to_vec(), kind);
        }
        Ok(kinds)
    }

    /// A submodule is declared in `.gitmodules` or was there at the start. Other gitlinks are
    /// what `git add` makes of a repository inside the project.
    fn find_submodules(&mut self) -> Result<()> {
        let ask =
            ["config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$"];
        let declared = self.project.git(&ask).attempt(io::empty())?.stdout;
        let value = |record: &[u8]| Some(bare(&record[memchr::memchr(b'\n', record)? + 1..]));
        self.submodules.extend(records(&declared).filter_map(value));

        let repo = self.project.repo;
        let Some(start) = repo.source().start() else { return Ok(()) };
        let tree = repo.git(&["ls-tree", "-r", "-d", "-z", start.as_str()]).run()?;
        let gitlinks = records(&tree).filter(|line| line.starts_with(b"160000"));
        self.submodules.extend(
            gitlinks.filter_map(|line| Some(bare(&line[memchr::memchr(b'\t', line)? + 1..]))),
        );
        Ok(())
    }

    fn sort_submodule(&mut self, path: &[u8], kind: Kind) -> Result<()> {
        let fetched = self.fetched.iter().find(|fetched| fetched.place.path.as_bytes() == path);
        let Some(submodule) = fetched.filter(|_| !matches!(kind, Kind::Folder { .. })) else {
            if self.submodule_changed(path, kind)? {
                self.withhold(path, Reason::SubmoduleWork);
            }
            return Ok(());
        };
        let mut found = inspect(self.project.enclosure, submodule)?;
        let recorded = self.tracked.get(path).and_then(|entry| entry.gitlink.as_ref());
        if let Some(head) = found.head.as_ref().filter(|head| recorded != Some(head)) {
            // A step back is most often a submodule that was not updated after a merge.
            let is_behind = |recorded| submodule.repo.contains(recorded, head).unwrap_or(true);
            if submodule.has_published([head]) && !recorded.is_some_and(is_behind) {
                self.remove.insert(path.to_vec());
                self.add.insert(path.to_vec());
            } else {
                found.with_work.push(submodule.place.path.clone());
            }
        }
        for path in found.with_work {
            self.withhold(path.as_bytes(), Reason::SubmoduleWork);
        }
        Ok(())
    }

    fn submodule_changed(&self, path: &[u8], kind: Kind) -> Result<bool> {
        if let Kind::Folder { empty } = kind {
            return Ok(!empty);
        }
        let Ok(path) = str::from_utf8(path) else { return Ok(true) };
        let status =
            self.project.git(&["status", "--porcelain", "--ignore-submodules=none", "--", path]);
        let status = status.attempt(io::empty())?;
        Ok(status.code != 0 || !status.stdout.is_empty())
    }

    /// Lists the files of repositories inside the project, as if those were plain folders.
    fn files_within(&mut self, repositories: &[Path]) -> Result<BTreeSet<Path>> {
        if repositories.is_empty() {
            return Ok(BTreeSet::new());
        }
        // Git looks into a folder, `.git` or not, once the index has an entry in it.
        let entries: Vec<Path> =
            repositories.iter().map(|root| [root, &b"/.stowbox-entry"[..]].concat()).collect();
        let prefix = format!("100644 {}\t", self.staged.tree);
        let lines = entries.iter().map(|entry| [prefix.as_bytes(), entry].concat());
        self.project
            .git(&["update-index", "--add", "--replace", "-z", "--index-info"])
            .feed(terminated(lines))?;
        self.remove.extend(entries);
        let others =
            self.project.git(&["ls-files", "--others", "--exclude-standard", "-z"]).run()?;
        let within = |path: &&[u8]| repositories.iter().any(|root| is_within(path, root));
        Ok(records(&others).filter(within).map(bare).collect())
    }

    fn write_tree(&mut self) -> Result<()> {
        let converted =
            self.project.conversions(&self.files, |it| self.tracked.contains_key(it))?;
        let mut cleaned = converted.filtered;
        for (path, _) in cleaned.extract_if(.., |_, entry| entry.is_none()) {
            // The user may say that its plain content is no secret.
            if !self.policy.admits_secrets_in(&path) {
                self.staged.held.insert(path.clone(), Reason::Filter);
                self.remove.remove(&path);
                self.add.remove(&path);
            }
        }
        self.remove.retain(|path| !converted.unchanged.contains(path));
        self.add.retain(|path| !converted.unchanged.contains(path) && !cleaned.contains_key(path));
        if self.remove.is_empty() {
            return Ok(());
        }
        // Removing an entry first also drops the flags that would make git skip the file.
        let project = self.project;
        let update =
            |options: &[&str]| project.git(&["update-index"]).args(options).args(["-z", "--stdin"]);
        update(&["--force-remove"]).feed(terminated(&self.remove))?;
        let added = update(&["--add", "--remove", "--replace"]).attempt(terminated(&self.add))?;
        for path in added.stderr.lines().filter_map(|line| line.strip_prefix("Ignoring path ")) {
            self.withhold(path.as_bytes(), Reason::Unreadable);
        }
        added.success()?;
        if !cleaned.is_empty() {
            let entries = cleaned.iter().map(|(path, entry)| (&path[..], entry.as_ref()));
            (self.project.git(&["update-index", "--add", "--replace", "-z", "--index-info"]))
                .feed(index_info(self.project.repo.setup.format, entries))?;
        }
        self.staged.tree = self.project.write_tree()?;
        Ok(())
    }
}

/// A path without the slash by which git marks a repository.
fn bare(path: &[u8]) -> Path {
    path.strip_suffix(b"/").unwrap_or(path).to_vec()
}
