//! The git operations of a resume, on the project or on one of its submodules.

use std::collections::BTreeSet;
use std::io;

use crate::follow::Graph;
use crate::git_sandbox::{SandboxCommand, pipe};
use crate::gitdir;
use crate::process::{Output, Runnable};
use crate::refs::Refs;
use crate::text::{records, revisions};
use crate::{GitSandbox, Oid, Result, RunRepo};

/// The project's state before the resume.
#[derive(Default)]
pub(super) struct InitialState {
    pub(super) head: Option<Oid>,
    pub(super) head_ref: Option<String>,
    pub(super) merging: bool,
    pub(super) replaced: bool,
    /// A submodule has no files checked out yet.
    pub(super) empty: bool,
    pub(super) shallow: Vec<Oid>,
    /// The commits that only a reflog holds: stashes and previous detached heads.
    pub(super) unnamed: Vec<Oid>,
    pub(super) refs: Refs,
}

pub(super) struct Resumer<'a> {
    pub(super) repo: &'a RunRepo,
    pub(super) sandbox: &'a dyn GitSandbox,
    pub(super) start: &'a Oid,
    pub(super) initial: InitialState,
}

impl InitialState {
    pub(super) fn parse(report: &[u8]) -> Self {
        let mut initial = Self { refs: Refs::parse(report), ..Self::default() };
        for line in String::from_utf8_lossy(report).lines() {
            match line.split_once(' ').unwrap_or((line, "")) {
                ("head", commit) => initial.head = Oid::parse(commit),
                ("branch", name) => initial.head_ref = Some(name.to_owned()),
                ("replaced", _) => initial.replaced = true,
                ("empty", _) => initial.empty = true,
                ("merging", _) => initial.merging = true,
                ("shallow", commit) => initial.shallow.extend(Oid::parse(commit)),
                ("stash" | "previous", commit) => initial.unnamed.extend(Oid::parse(commit)),
                _ => {}
            }
        }
        initial
    }
}

impl Graph for Resumer<'_> {
    fn call(&self, args: &[&str], env: &[(&str, &str)], input: &[u8]) -> Result<Output> {
        self.git(args).envs(env.iter().copied()).output(input)
    }
}

impl Resumer<'_> {
    pub(super) fn head(&self) -> Result<Oid> {
        self.git(&["rev-parse", "HEAD"]).oid(io::empty())
    }

    pub(super) fn git(&self, args: &[&str]) -> SandboxCommand<'_> {
        SandboxCommand::git(self.sandbox, args).envs(self.repo.spec.identity.variables())
    }

    pub(super) fn send_objects(&self, project_refs: &Refs) -> Result<()> {
        let held: BTreeSet<_> = self.initial.refs.0.values().collect();
        let wanted = project_refs.0.values().chain([self.start]).filter(|oid| !held.contains(oid));
        let wanted: Vec<_> = wanted.collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let ask = self.repo.git(&["cat-file", "--batch-check=%(objectname)"]);
        let answers = ask.run_with(revisions(held, []))?;
        let shared: Vec<_> = answers.split(|byte| *byte == b'\n').filter_map(Oid::parse).collect();
        pipe(
            self.repo.pack(wanted, &shared, &self.initial.shallow)?,
            self.git(&["index-pack", "--stdin"]),
        )?;

        let Some(boundary) = gitdir::read_if_present(&self.repo.dir.join("shallow"))? else {
            return Ok(());
        };
        let merge_lists = r#"list=$(git rev-parse --git-path shallow); touch "$list" && sort -u -o "$list" "$list" -"#;
        SandboxCommand::script(self.sandbox, "updating the shallow list", merge_lists)
            .run_with(&boundary[..])
            .map(drop)
    }

    pub(super) fn is_related(&self) -> Result<bool> {
        let Some(head) = &self.initial.head else { return Ok(false) };
        self.git(&["merge-base", head.as_str(), self.start.as_str()]).test()
    }

    /// Updates the refs as `git fetch --prune` would.
    pub(super) fn update_remote_refs(&self, project_refs: &Refs) -> Result<()> {
        let tracks =
            |name: &str| name.starts_with("refs/remotes/origin/") && !name.ends_with("/HEAD");
        let held = &self.initial.refs.0;
        let gone = held.keys().filter(|name| tracks(name) && !project_refs.0.contains_key(*name));
        let moved = project_refs
            .0
            .iter()
            .filter(|(name, new)| held.get(*name).is_none_or(|old| tracks(name) && old != *new));
        let steps: [String; 2] = [
            gone.map(|name| format!("delete {name}\n")).collect(),
            Refs(moved.map(|(name, commit)| (name.clone(), commit.clone())).collect()).to_updates(),
        ];
        for step in steps.iter().filter(|step| !step.is_empty()) {
            self.git(&["update-ref", "--no-deref", "--stdin"]).run_with(step.as_bytes())?;
        }
        Ok(())
    }

    /// Undoes the byproducts that would block the changes in `range`.
    pub(super) fn undo_blocking_byproducts(&self, range: &str) -> Result<()> {
        if self.repo.byproducts().files.is_empty() {
            return Ok(());
        }
        let listing = self.git(&["diff", "--name-only", "--no-renames", "-z", range]).run()?;
        let incoming: BTreeSet<_> = records(&listing).collect();
        if incoming.is_empty() {
            return Ok(());
        }
        self.repo.undo(self.sandbox, |path, _| incoming.contains(path))
    }

    /// Makes the project's files uncommitted changes to the start, and adds those that it lacks.
    pub(super) fn adopt_files(&self) -> Result<()> {
        let branch = &self.repo.source().branch;
        self.git(&["read-tree", self.start.as_str()]).run()?;
        // `checkout-index` leaves an existing file alone, and reports that as a failure.
        self.git(&["checkout-index", "--all", "--quiet", "--index"]).output(io::empty())?;
        let displaced = self.initial.refs.branch(branch).into_iter().chain(&self.initial.head);
        let mut updates = Refs::default();
        for commit in displaced {
            updates.0.insert(
                branch.side(&format!("previous-{}", commit.short())).to_ref(),
                commit.clone(),
            );
        }
        updates.0.insert(branch.to_ref(), self.start.clone());
        self.git(&["update-ref", "--stdin"]).run_with(updates.to_updates().as_bytes())?;
        self.git(&["symbolic-ref", "HEAD", &branch.to_ref()]).run().map(drop)
    }
}
