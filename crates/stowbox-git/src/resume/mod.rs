//! Takes up a project that an agent has already had, from inside an enclosure.
//!
//! Uncommitted work is never touched: where git would have to overwrite it, the step is left
//! undone and reported.

mod submodules;

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use crate::enclosure::{Inside, pipe};
use crate::gitdir;
use crate::process::Job;
use crate::refs::Refs;
use crate::rescue::UNPUSHED_REFS;
use crate::text::{records, revisions};
use crate::{Enclosure, Error, Oid, Result, RunRepo};

/// What the user should know of a [`RunRepo::resume`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resumed {
    /// Why the remote's newer commits are not merged. They are fetched, so the agent can do it.
    pub not_merged: Option<String>,
    /// The project's `.git` was unusable. It is now `.git/unusable`, inside a new one.
    pub history_replaced: bool,
}

/// The project as it was found.
#[derive(Default)]
struct Found {
    head: Option<Oid>,
    head_ref: Option<String>,
    merging: bool,
    replaced: bool,
    /// A submodule has no files checked out yet.
    empty: bool,
    shallow: Vec<Oid>,
    /// The commits that only a reflog holds: stashes, and detached heads that were left.
    unnamed: Vec<Oid>,
    refs: Refs,
}

struct Resumer<'a> {
    repo: &'a RunRepo,
    enclosure: &'a dyn Enclosure,
    start: &'a Oid,
    found: Found,
}

impl RunRepo {
    /// Puts a project that holds files on the run's branch, and merges in what the remote has.
    ///
    /// A new branch starts from the project's `HEAD`, which also serves to give a copy of a
    /// workspace a branch of its own. Files with no history become uncommitted changes to the base.
    /// No other process may be at work in the project.
    pub fn resume(&self, enclosure: &dyn Enclosure) -> Result<Resumed> {
        let source = self.source();
        let start = source
            .start()
            .ok_or_else(|| Error::EmptyRemote { remote: source.remote.to_string() })?;
        let mut progress = self.progress();
        let resumer = Resumer { repo: self, enclosure, start, found: self.mend(enclosure)? };
        let offered = self.offered(self.refs()?, !resumer.found.shallow.is_empty()).as_cloned();
        resumer.send_objects(&offered)?;

        let related = resumer.is_related()?;
        if !related && resumer.found.head.is_some() && source.continued_from.is_none() {
            return Err(Error::ForeignProject { remote: source.remote.to_string() });
        }
        resumer.update_remote_refs(&offered)?;
        let mut resumed = Resumed { not_merged: None, history_replaced: resumer.found.replaced };
        if related {
            resumer.make_way()?;
            resumer.switch()?;
            let unpushed = ["rev-list", "-1", "HEAD", "--not", "--remotes=origin", start.as_str()];
            let is_pushed = resumer.git(&unpushed).run()?.is_empty();
            resumed.not_merged = resumer.merge()?;
            if is_pushed || resumer.drop_merged_commits()? {
                progress.idle_head = Some(resumer.git(&["rev-parse", "HEAD"]).oid(io::empty())?);
            }
        } else {
            resumer.adopt_files()?;
        }

        progress.warnings = self.complete_resumed(enclosure, start, resumer.found.head.as_ref())?;

        let Found { refs, unnamed, .. } = resumer.found;
        let unpushed: BTreeSet<_> = refs.under(UNPUSHED_REFS).map(|(_, tip)| tip).collect();
        let tips = refs.0.values().chain(&unnamed);
        progress.inherited = tips.filter(|tip| !unpushed.contains(tip)).cloned().collect();
        progress.behind = resumed.not_merged.is_some();
        self.save(&progress)?;
        Ok(resumed)
    }

    /// Adds submodules and LFS content to a project whose `HEAD` was `before`, and returns warnings.
    fn complete_resumed(
        &self,
        enclosure: &dyn Enclosure,
        start: &Oid,
        before: Option<&Oid>,
    ) -> Result<Vec<String>> {
        let search = ["grep", "-q", "-e", "filter=lfs", "-e", "submodule", start.as_str(), "--"];
        if !self.git(&search).args([".gitmodules", ":(glob)**/.gitattributes"]).test()? {
            return Ok(Vec::new());
        }
        let mut warnings = self.fetch_submodules()?;
        warnings.extend(submodules::update(self, enclosure, before)?);
        match self.fill_resumed(enclosure) {
            Err(error @ Error::Failed { .. }) => warnings.push(error.to_string()),
            other => warnings.extend(other?),
        }
        Ok(warnings)
    }

    fn mend(&self, enclosure: &dyn Enclosure) -> Result<Found> {
        let report = Inside::script(
            enclosure,
            "opening the workspace's repository",
            concat!(include_str!("../reflog.sh"), include_str!("mend.sh")),
        )
        .args([self.setup.format.name(), &self.origin_config(), self.source().remote.as_str()])
        .run()?;
        Ok(Found::parse(&report))
    }
}

impl Found {
    fn parse(report: &[u8]) -> Self {
        let mut found = Self { refs: Refs::parse(report), ..Self::default() };
        for line in String::from_utf8_lossy(report).lines() {
            match line.split_once(' ').unwrap_or((line, "")) {
                ("head", commit) => found.head = Oid::parse(commit),
                ("branch", name) => found.head_ref = Some(name.to_owned()),
                ("replaced", _) => found.replaced = true,
                ("empty", _) => found.empty = true,
                ("merging", _) => found.merging = true,
                ("shallow", commit) => found.shallow.extend(Oid::parse(commit)),
                ("stash" | "previous", commit) => found.unnamed.extend(Oid::parse(commit)),
                _ => {}
            }
        }
        found
    }
}

impl Resumer<'_> {
    fn git(&self, args: &[&str]) -> Inside<'_> {
        Inside::git(self.enclosure, args).envs(self.repo.setup.identity.variables())
    }

    fn send_objects(&self, offered: &Refs) -> Result<()> {
        let held: BTreeSet<_> = self.found.refs.0.values().collect();
        let wanted = offered.0.values().chain([self.start]).filter(|oid| !held.contains(oid));
        let wanted: Vec<_> = wanted.collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let ask = self.repo.git(&["cat-file", "--batch-check=%(objectname)"]);
        let answers = ask.feed(revisions(held, []))?;
        let shared: Vec<_> = answers.split(|byte| *byte == b'\n').filter_map(Oid::parse).collect();
        pipe(
            self.repo.pack(wanted, &shared, &self.found.shallow)?,
            self.git(&["index-pack", "--stdin"]),
        )?;

        let Some(boundary) = gitdir::read_if_present(&self.repo.dir.join("shallow"))? else {
            return Ok(());
        };
        let merge_lists = r#"list=$(git rev-parse --git-path shallow); touch "$list" && sort -u -o "$list" "$list" -"#;
        Inside::script(self.enclosure, "marking the history's end", merge_lists)
            .feed(&boundary[..])
            .map(drop)
    }

    fn is_related(&self) -> Result<bool> {
        let Some(head) = &self.found.head else { return Ok(false) };
        self.git(&["merge-base", head.as_str(), self.start.as_str()]).test()
    }

    /// Does to the refs what `git fetch --prune` would.
    fn update_remote_refs(&self, offered: &Refs) -> Result<()> {
        let tracks =
            |name: &str| name.starts_with("refs/remotes/origin/") && !name.ends_with("/HEAD");
        let held = &self.found.refs.0;
        let gone = held.keys().filter(|name| tracks(name) && !offered.0.contains_key(*name));
        let moved = offered
            .0
            .iter()
            .filter(|(name, new)| held.get(*name).is_none_or(|old| tracks(name) && old != *new));
        let steps: [String; 2] = [
            gone.map(|name| format!("delete {name}\n")).collect(),
            Refs(moved.map(|(name, commit)| (name.clone(), commit.clone())).collect()).to_updates(),
        ];
        for step in steps.iter().filter(|step| !step.is_empty()) {
            self.git(&["update-ref", "--no-deref", "--stdin"]).feed(step.as_bytes())?;
        }
        Ok(())
    }

    /// Undoes the byproducts that would keep git from taking in the remote's commits.
    fn make_way(&self) -> Result<()> {
        if self.repo.byproducts().files.is_empty() {
            return Ok(());
        }
        let range = format!("HEAD...{}", self.start);
        let listing = self.git(&["diff", "--name-only", "--no-renames", "-z", &range]).run()?;
        let incoming: BTreeSet<_> = records(&listing).collect();
        if incoming.is_empty() {
            return Ok(());
        }
        self.repo.undo(self.enclosure, |path, _| incoming.contains(path))
    }

    fn switch(&self) -> Result<()> {
        let source = self.repo.source();
        let name = source.branch.as_str();
        if self.found.head_ref == Some(source.branch.to_ref()) {
            return Ok(());
        }
        let checkout = self.git(&["checkout", "--quiet", "--no-overwrite-ignore"]);
        let checkout = match self.found.refs.branch(&source.branch) {
            Some(_) => checkout.args([name, "--"]),
            None => checkout.args(["-b", name]).args(&source.continued_from),
        };
        checkout.run().map(drop).map_err(|error| match error {
            Error::Failed { detail, .. } => {
                Error::CannotSwitch { branch: source.branch.clone(), detail }
            }
            other => other,
        })
    }

    /// Returns why the merge was left undone, if it was.
    fn merge(&self) -> Result<Option<String>> {
        if self.git(&["merge-base", "--is-ancestor", self.start.as_str(), "HEAD"]).test()? {
            return Ok(None);
        }
        let message = format!("Merge the remote's commits into {}", self.repo.source().branch);
        let options =
            ["--ff", "--no-edit", "--no-autostash", "--no-overwrite-ignore", "-m", &message];
        let merge = self.git(&["merge"]).args(options).args([self.start]).attempt(io::empty())?;
        if merge.code == 0 {
            return Ok(None);
        }
        // A merge that was already under way is the agent's uncommitted work.
        if !self.found.merging
            && self.git(&["rev-parse", "--quiet", "--verify", "MERGE_HEAD"]).test()?
        {
            self.git(&["merge", "--abort"]).run()?;
            return Ok(Some("they conflict with the workspace's commits".to_owned()));
        }
        Ok(Some(merge.detail()))
    }

    /// After a squashed or rebased merge, the base has an earlier run's changes but not its commits.
    /// A new branch then starts from the base, and the earlier branch keeps the commits.
    fn drop_merged_commits(&self) -> Result<bool> {
        let source = self.repo.source();
        let leaves_a_branch =
            self.found.head_ref.is_some() && self.found.refs.branch(&source.branch).is_none();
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
    fn adopt_files(&self) -> Result<()> {
        let branch = &self.repo.source().branch;
        self.git(&["read-tree", self.start.as_str()]).run()?;
        // It leaves an existing file alone, and counts that as a failure.
        self.git(&["checkout-index", "--all", "--quiet", "--index"]).attempt(io::empty())?;
        let displaced = self.found.refs.branch(branch).into_iter().chain(&self.found.head);
        let mut updates = Refs::default();
        for commit in displaced {
            updates.0.insert(
                branch.side(&format!("previous-{}", commit.short())).to_ref(),
                commit.clone(),
            );
        }
        updates.0.insert(branch.to_ref(), self.start.clone());
        self.git(&["update-ref", "--stdin"]).feed(updates.to_updates().as_bytes())?;
        self.git(&["symbolic-ref", "HEAD", &branch.to_ref()]).run().map(drop)
    }
}
