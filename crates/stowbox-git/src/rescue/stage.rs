//! Turns the project's files into a tree, starting from `HEAD`.
//!
//! The agent's index serves only to find the changed paths quickly. Each of those is then read
//! from the working tree, so what was staged, unmerged or hidden makes no difference.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use super::exclude::{Excluder, Tracked};
use super::project::Project;
use super::submodules::inspect;
use crate::lfs::lfs_paths_in;
use crate::process::Runnable;
use crate::repo_path::{ancestors, is_within};
use crate::submodule::Submodule;
use crate::text::{records, terminated};
use crate::tree::index_info;
use crate::{Byproducts, Error, Oid, Policy, Reason, Result};

const MAX_NESTING: usize = 16;

type Path = Vec<u8>;

/// What is at a path, by the letters of `probe.sh`.
#[derive(Clone, Copy, PartialEq)]
enum PathKind {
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
    pub(super) withheld: BTreeMap<Path, Reason>,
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
            withheld: BTreeMap::new(),
            flattened: BTreeSet::new(),
            index_was_stale: true,
        },
    };
    let mut changed = stager.changed_paths()?;
    for _ in 0..MAX_NESTING {
        let nested = stager.stage_paths(changed)?;
        changed = stager.files_within(&nested)?;
    }
    for path in changed {
        stager.withhold(&path, Reason::Unreadable);
    }
    stager.write_tree()?;
    let (excluder, staged) = stager.excluder();
    excluder.mark_byproducts(&mut staged.withheld, &mut staged.flattened)?;
    Ok(stager.staged)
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
    /// The regular files in `add`.
    files: BTreeSet<Path>,
    staged: Staged,
}

impl Stager<'_> {
    fn excluder(&mut self) -> (Excluder<'_>, &mut Staged) {
        let Self { project, byproducts, tracked, staged, .. } = self;
        (Excluder { project, byproducts, tracked }, staged)
    }

    fn withhold(&mut self, path: &[u8], reason: Reason) {
        self.staged.withheld.insert(path.to_vec(), reason);
    }

    /// Lists every path that may differ from `HEAD`, and leaves the scratch index at `HEAD`.
    fn changed_paths(&mut self) -> Result<BTreeSet<Path>> {
        let project = self.project;
        let status = || {
            let options = ["--untracked-files=all", "--no-renames", "--ignore-submodules=dirty"];
            project.git(&["status", "--porcelain", "-z"]).args(options).output(io::empty())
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
            records(&status).filter_map(|line| line.get(3..)).map(without_slash).collect();
        if self.staged.index_was_stale {
            project.git(&["read-tree", "--reset", "-i", "HEAD"]).run()?;
        }

        // Each line is `TAG MODE OID STAGE\tPATH`. Any tag but H hides the file from `git status`.
        for line in records(&project.git(&["ls-files", "--stage", "-v", "-z"]).run()?) {
            let tab =
                memchr::memchr(b'\t', line).ok_or_else(|| Error::bad_output("git ls-files"))?;
            let (tag, path) = (line[0], line[tab + 1..].to_vec());
            let commit = line[1..tab].strip_prefix(b" 160000 ");
            let gitlink = commit.and_then(|rest| Oid::parse(rest.split(|b| *b == b' ').next()?));
            if gitlink.is_some() || tag != b'H' {
                changed.insert(path.clone());
            }
            self.tracked.insert(path, Tracked { gitlink, sparse: tag.eq_ignore_ascii_case(&b'S') });
        }

        // After `git rm --cached`, an ignored file is removed from the tree. That does not apply if
        // the whole index was emptied.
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

    /// Adds, removes or withholds each path, and returns the nested repositories among them.
    fn stage_paths(&mut self, mut paths: BTreeSet<Path>) -> Result<Vec<Path>> {
        let (excluder, staged) = self.excluder();
        excluder.exclude_installed(&mut paths, &mut staged.withheld)?;
        excluder.exclude_assumed(&mut paths, &mut staged.withheld)?;
        let mut kinds = self.probe(&paths)?;
        self.exempt_lfs_files(&mut kinds)?;
        let embedded =
            |kind: &PathKind| matches!(kind, PathKind::Repository { .. } | PathKind::Worktree);
        if kinds.iter().any(|(path, kind)| embedded(kind) || self.is_gitlink(path)) {
            self.find_submodules()?;
        }
        let mut nested = Vec::new();
        for (path, kind) in &kinds {
            let behind_link =
                ancestors(path).any(|folder| kinds.get(folder) == Some(&PathKind::Link));
            match if behind_link { PathKind::Missing } else { *kind } {
                kind @ (PathKind::File | PathKind::Link) => {
                    self.files.extend((kind == PathKind::File).then(|| path.clone()));
                    self.remove.insert(path.clone());
                    self.add.insert(path.clone());
                }
                PathKind::Oversized => self.withhold(path, Reason::TooLarge),
                PathKind::Unreadable => self.withhold(path, Reason::Unreadable),
                PathKind::Missing if self.tracked.get(path).is_some_and(|entry| entry.sparse) => {}
                kind @ (PathKind::Folder { .. }
                | PathKind::Repository { .. }
                | PathKind::Worktree)
                    if self.submodules.contains(path) =>
                {
                    self.stage_submodule(path, kind)?;
                }
                PathKind::Missing | PathKind::Folder { .. } => {
                    self.remove.insert(path.clone());
                }
                // A linked worktree goes to its own side branch.
                PathKind::Worktree if self.is_worktree(path) => {
                    self.remove.insert(path.clone());
                }
                PathKind::Worktree => self.withhold(path, Reason::Worktree),
                PathKind::Repository { has_commits } => {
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

    /// Exempts LFS files from the size limit, since a commit holds only their pointers.
    fn exempt_lfs_files(&self, kinds: &mut BTreeMap<Path, PathKind>) -> Result<()> {
        let oversized = kinds.iter().filter(|(_, kind)| **kind == PathKind::Oversized);
        let paths = terminated(oversized.map(|(path, _)| path));
        if !paths.get_ref().is_empty() {
            let answer =
                self.project.git(&["check-attr", "--stdin", "-z", "filter"]).run_with(paths)?;
            kinds.extend(lfs_paths_in(&answer).into_iter().map(|path| (path, PathKind::File)));
        }
        Ok(())
    }

    fn is_gitlink(&self, path: &[u8]) -> bool {
        self.tracked.get(path).is_some_and(|entry| entry.gitlink.is_some())
    }

    fn is_worktree(&self, path: &[u8]) -> bool {
        let sandbox = self.project.sandbox;
        let folder = sandbox.project().join(OsStr::from_bytes(path));
        let mut known = self.project.state.worktrees.iter();
        known.any(|it| sandbox.locate(&it.folder).is_some_and(|found| found.path == folder))
    }

    fn probe(&self, paths: &BTreeSet<Path>) -> Result<BTreeMap<Path, PathKind>> {
        let mut kinds = BTreeMap::new();
        if paths.is_empty() {
            return Ok(kinds);
        }
        let output =
            (self.project.script("examining the files", r#"exec xargs -0 sh -c "$1" sh "$2""#))
                .args([include_str!("probe.sh"), &self.policy.max_file_size.to_string()])
                .run_with(terminated(paths.iter().map(|path| [b"./", &path[..]].concat())))?;
        for record in records(&output) {
            let (kind, path) = match record {
                [b'.', b'/', path @ ..] => (PathKind::Oversized, path),
                [b'f', path @ ..] => (PathKind::File, path),
                [b'l', path @ ..] => (PathKind::Link, path),
                [b'u', path @ ..] => (PathKind::Unreadable, path),
                [b'm', path @ ..] => (PathKind::Missing, path),
                [b'w', path @ ..] => (PathKind::Worktree, path),
                [letter @ (b'd' | b'e'), path @ ..] => {
                    (PathKind::Folder { empty: *letter == b'e' }, path)
                }
                [letter @ (b'r' | b'R'), path @ ..] => {
                    (PathKind::Repository { has_commits: *letter == b'R' }, path)
                }
                _ => return Err(Error::bad_output("examining the files")),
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
        let declared = self.project.git(&ask).output(io::empty())?.stdout;
        let value =
            |record: &[u8]| Some(without_slash(&record[memchr::memchr(b'\n', record)? + 1..]));
        self.submodules.extend(records(&declared).filter_map(value));

        let repo = self.project.repo;
        let Some(start) = repo.source().start() else { return Ok(()) };
        let tree = repo.git(&["ls-tree", "-r", "-d", "-z", start.as_str()]).run()?;
        let gitlinks = records(&tree).filter(|line| line.starts_with(b"160000"));
        self.submodules.extend(
            gitlinks
                .filter_map(|line| Some(without_slash(&line[memchr::memchr(b'\t', line)? + 1..]))),
        );
        Ok(())
    }

    fn stage_submodule(&mut self, path: &[u8], kind: PathKind) -> Result<()> {
        let fetched = self.fetched.iter().find(|fetched| fetched.entry.path.as_bytes() == path);
        let Some(submodule) = fetched.filter(|_| !matches!(kind, PathKind::Folder { .. })) else {
            if self.submodule_changed(path, kind)? {
                self.withhold(path, Reason::SubmoduleWork);
            }
            return Ok(());
        };
        let mut found = inspect(self.project.sandbox, submodule)?;
        let recorded = self.tracked.get(path).and_then(|entry| entry.gitlink.as_ref());
        if let Some(head) = found.head.as_ref().filter(|head| recorded != Some(head)) {
            // An older commit usually means that the submodule was not updated after a merge.
            let is_behind = |recorded| submodule.repo.contains(recorded, head).unwrap_or(true);
            if submodule.has_published([head]) && !recorded.is_some_and(is_behind) {
                self.remove.insert(path.to_vec());
                self.add.insert(path.to_vec());
            } else {
                found.with_work.push(submodule.entry.path.clone());
            }
        }
        for path in found.with_work {
            self.withhold(path.as_bytes(), Reason::SubmoduleWork);
        }
        Ok(())
    }

    fn submodule_changed(&self, path: &[u8], kind: PathKind) -> Result<bool> {
        if let PathKind::Folder { empty } = kind {
            return Ok(!empty);
        }
        let Ok(path) = str::from_utf8(path) else { return Ok(true) };
        let status =
            self.project.git(&["status", "--porcelain", "--ignore-submodules=none", "--", path]);
        let status = status.output(io::empty())?;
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
            .run_with(terminated(lines))?;
        self.remove.extend(entries);
        let others =
            self.project.git(&["ls-files", "--others", "--exclude-standard", "-z"]).run()?;
        let within = |path: &&[u8]| repositories.iter().any(|root| is_within(path, root));
        Ok(records(&others).filter(within).map(without_slash).collect())
    }

    fn write_tree(&mut self) -> Result<()> {
        let converted =
            self.project.conversions(&self.files, |it| self.tracked.contains_key(it))?;
        let mut cleaned = converted.filtered;
        for (path, _) in cleaned.extract_if(.., |_, entry| entry.is_none()) {
            // `--allow-secrets-in` lets the file be committed unfiltered.
            if !self.policy.allows_secrets_in(&path) {
                self.staged.withheld.insert(path.clone(), Reason::Filter);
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
        update(&["--force-remove"]).run_with(terminated(&self.remove))?;
        let added = update(&["--add", "--remove", "--replace"]).output(terminated(&self.add))?;
        for path in added.stderr.lines().filter_map(|line| line.strip_prefix("Ignoring path ")) {
            self.withhold(path.as_bytes(), Reason::Unreadable);
        }
        added.success()?;
        if !cleaned.is_empty() {
            let entries = cleaned.iter().map(|(path, entry)| (&path[..], entry.as_ref()));
            (self.project.git(&["update-index", "--add", "--replace", "-z", "--index-info"]))
                .run_with(index_info(self.project.repo.spec.format, entries))?;
        }
        self.staged.tree = self.project.write_tree()?;
        Ok(())
    }
}

/// Strips the trailing slash with which git marks a nested repository.
fn without_slash(path: &[u8]) -> Path {
    path.strip_suffix(b"/").unwrap_or(path).to_vec()
}
