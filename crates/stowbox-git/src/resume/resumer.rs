//! The git operations of a resume, on the project or on one of its submodules.

use std::collections::BTreeSet;
use std::io;

use crate::git_sandbox::{SandboxCommand, pipe};
use crate::gitdir;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::text::{records, revisions};
use crate::{Error, GitSandbox, Oid, Result, RunRepo};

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

impl Resumer<'_> {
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

    /// Undoes the byproducts that would block the merge of the remote's commits.
    pub(super) fn undo_blocking_byproducts(&self) -> Result<()> {
        if self.repo.byproducts().files.is_empty() {
            return Ok(());
        }
        let range = format!("HEAD...{}", self.start);
        let listing = self.git(&["diff", "--name-only", "--no-renames", "-z", &range]).run()?;
        let incoming: BTreeSet<_> = records(&listing).collect();
        if incoming.is_empty() {
            return Ok(());
        }
        self.repo.undo(self.sandbox, |path, _| incoming.contains(path))
    }

    pub(super) fn switch(&self) -> Result<()> {
        let source = self.repo.source();
        let name = source.branch.as_str();
        if self.initial.head_ref == Some(source.branch.to_ref()) {
            return Ok(());
        }
        let checkout = self.git(&["checkout", "--quiet", "--no-overwrite-ignore"]);
        let checkout = match self.initial.refs.branch(&source.branch) {
            Some(_) => checkout.args([name, "--"]),
            None => checkout.args(["-b", name]).args(&source.continued_from),
        };
        checkout.run().map(drop).map_err(|error| match error {
            Error::Failed { detail, .. } => {
                Error::CannotSwitch { branch: source.branch.to_string(), detail }
            }
            other => other,
        })
    }

    /// Merges the remote's commits, or returns why that was not possible.
    pub(super) fn merge(&self) -> Result<Option<String>> {
        if self.git(&["merge-base", "--is-ancestor", self.start.as_str(), "HEAD"]).test()? {
            return Ok(None);
        }
        let message = format!("Merge the remote's commits into {}", self.repo.source().branch);
        let options =
            ["--ff", "--no-edit", "--no-autostash", "--no-overwrite-ignore", "-m", &message];
        let merge = self.git(&["merge"]).args(options).args([self.start]).output(io::empty())?;
        if merge.code == 0 {
            return Ok(None);
        }
        // A merge that was already under way is the agent's uncommitted work.
        if !self.initial.merging
            && self.git(&["rev-parse", "--quiet", "--verify", "MERGE_HEAD"]).test()?
        {
            self.git(&["merge", "--abort"]).run()?;
            return Ok(Some("they conflict with the workspace's commits".to_owned()));
        }
        Ok(Some(merge.detail()))
    }

    /// After a squashed or rebased merge, the base has an earlier run's changes but not its
    /// commits. A new branch then starts from the base, and the earlier branch keeps the commits.
    pub(super) fn drop_merged_commits(&self) -> Result<bool> {
        let source = self.repo.source();
        let leaves_a_branch =
            self.initial.head_ref.is_some() && self.initial.refs.branch(&source.branch).is_none();
        let start = self.start.as_str();
        let is_merged = leaves_a_branch
            && source.continued_from.is_none()
            && self.git(&["diff-tree", "--quiet", "-r", start, "HEAD"]).test()?;
        if is_merged {
            self.git(&["update-ref", "HEAD", start]).run()?;
        }
        Ok(is_merged)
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
