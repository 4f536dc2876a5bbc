//! The agent's repository, seen from an enclosure through a git directory of our own.
//!
//! That directory shares the agent's objects and refs and nothing else, so its hooks, filters,
//! locks and half-done operations cannot stop a rescue.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;

use super::worktrees::Worktree;
use crate::enclosure::{Inside, pipe};
use crate::process::Job;
use crate::refs::Refs;
use crate::text::{printable, revisions};
use crate::tree::{self, Entries};
use crate::{BranchName, Byproducts, Enclosure, Error, Oid, Result, RunRepo};

/// Keeps the originals of rebuilt commits in the workspace.
pub(super) const WITHHELD_REFS: &str = "refs/stowbox/withheld/";
/// Keeps the working trees' commits, so that a later run knows them for an earlier one's.
pub(super) const WORKTREE_REFS: &str = "refs/stowbox/worktrees/";
/// Marks the side work of a run that pushes nothing, for the next run that does.
pub(crate) const UNPUSHED_REFS: &str = "refs/stowbox/unpushed/";
const MAX_PACK: u64 = 2 << 30;

/// A commit that the agent can still name, other than `HEAD`.
pub(super) struct Tip {
    pub(super) commit: Oid,
    pub(super) holder: Holder,
}

pub(super) enum Holder {
    /// A branch or tag, by its full name.
    Ref(String),
    Stash,
    /// A detached `HEAD` that was left, or a rebase or merge in progress, whose state the rescue clears.
    Operation,
    /// A ref that kept what an earlier run could not push.
    Withheld,
    /// A linked working tree, by its name.
    Worktree(String),
}

pub(super) struct Project<'a> {
    pub(super) repo: &'a RunRepo,
    pub(super) enclosure: &'a dyn Enclosure,
    pub(super) own_dir: String,
    /// The agent's git directory, unless it is unusable.
    pub(super) real_dir: Option<String>,
    /// The part of that which is this working tree's own: for the main one, all of it.
    pub(super) admin_dir: Option<String>,
    /// Its name, if this is a linked working tree.
    pub(super) worktree: Option<String>,
    pub(super) state: State,
    /// The blobs that its filters have made for us.
    pub(super) cleaned: Rc<RefCell<BTreeSet<Oid>>>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) head: Option<Oid>,
    pub(super) head_tree: Option<Oid>,
    pub(super) head_ref: Option<String>,
    /// The commit that was checked out first.
    pub(super) first_head: Option<Oid>,
    pub(super) merge_head: Option<Oid>,
    pub(super) operation: Option<String>,
    pub(super) has_index: bool,
    pub(super) tips: Vec<Tip>,
    pub(super) worktrees: Vec<Worktree>,
    /// The refs under [`UNPUSHED_REFS`].
    pub(super) unpushed: Refs,
    /// The refs under [`WITHHELD_REFS`].
    pub(super) withheld: Refs,
    /// Those of them that are no longer needed.
    pub(super) released: Vec<String>,
    /// The published commits that the project has too.
    pub(super) shared: BTreeSet<Oid>,
    /// The project holds commits that no rescue will deliver.
    pub(super) keeps_history: bool,
}

impl<'a> Project<'a> {
    /// Opens the agent's git directory, which is `real_dir` inside.
    pub(super) fn open(
        repo: &'a RunRepo,
        enclosure: &'a dyn Enclosure,
        real_dir: String,
        published: &BTreeSet<Oid>,
    ) -> Result<Self> {
        let mut project = Self::prepare(repo, enclosure, Some(real_dir), None)?;
        let list = ["for-each-ref", Refs::FORMAT, "refs/heads", "refs/tags", "refs/stowbox"];
        let mut named = Refs::parse(&project.git(&list).run()?).0;
        let mut take =
            |prefix| Refs(named.extract_if(.., |name, _| name.starts_with(prefix)).collect());
        project.state.withheld = take(WITHHELD_REFS);
        project.state.unpushed = take(UNPUSHED_REFS);
        take("refs/stowbox/");
        let named = named
            .into_iter()
            .filter(|(name, oid)| name.starts_with("refs/heads/") || !published.contains(oid));
        let mut tips: Vec<_> =
            named.map(|(name, commit)| Tip { commit, holder: Holder::Ref(name) }).collect();
        tips.append(&mut project.state.tips);
        let unpushed = project.state.unpushed.0.values().cloned();
        tips.extend(unpushed.map(|commit| Tip { commit, holder: Holder::Operation }));
        project.resolve(tips, published)
    }

    /// Opens the linked working tree `name`, whose files are `enclosure`'s project.
    pub(super) fn open_worktree<'e>(
        &self,
        name: &str,
        enclosure: &'e dyn Enclosure,
    ) -> Result<Project<'e>>
    where
        'a: 'e,
    {
        let mut project =
            Project::prepare(self.repo, enclosure, self.real_dir.clone(), Some(name))?;
        project.cleaned = Rc::clone(&self.cleaned);
        let tips = std::mem::take(&mut project.state.tips);
        project.resolve(tips, &BTreeSet::new())
    }

    /// Learns `HEAD`, the commits of `tips`, and which of `published` the project has.
    fn resolve(mut self, tips: Vec<Tip>, published: &BTreeSet<Oid>) -> Result<Self> {
        let mut questions = "HEAD^{commit}\nHEAD^{tree}\nMERGE_HEAD^{commit}\n".to_owned();
        questions.extend(tips.iter().map(|tip| format!("{}^{{commit}}\n", tip.commit)));
        questions.extend(published.iter().map(|oid| format!("{oid}\n")));
        let ask = self.git(&["cat-file", "--batch-check=%(objectname)", "--buffer"]);
        let answers = ask.feed(questions.as_bytes())?;
        let mut answers = answers.split(|byte| *byte == b'\n').map(Oid::parse);
        let mut answer = || answers.next().flatten();

        let state = &mut self.state;
        (state.head, state.head_tree, state.merge_head) = (answer(), answer(), answer());
        state.tips =
            tips.into_iter().filter_map(|tip| Some(Tip { commit: answer()?, ..tip })).collect();
        state.shared = published.iter().filter(|_| answer().is_some()).cloned().collect();
        Ok(self)
    }

    /// Ignores the agent's git directory, and takes the files as changes to `anchor`.
    pub(super) fn on_top_of(
        repo: &'a RunRepo,
        enclosure: &'a dyn Enclosure,
        anchor: &Oid,
    ) -> Result<Self> {
        let mut project = Self::prepare(repo, enclosure, None, None)?;
        let tree = repo.git(&["rev-parse", &format!("{anchor}^{{tree}}")]).oid(io::empty())?;
        let objects = repo.pack([anchor], [], std::slice::from_ref(anchor))?;
        pipe(objects, project.git(&["index-pack", "--stdin"]))?;
        let adopt = r#"echo "$1" >"$GIT_DIR/shallow" && echo "$1" >"$GIT_DIR/HEAD""#;
        project.script("starting a new history", adopt).args([anchor]).run()?;
        project.state.head = Some(anchor.clone());
        project.state.head_tree = Some(tree);
        project.state.shared.insert(anchor.clone());
        Ok(project)
    }

    fn prepare(
        repo: &'a RunRepo,
        enclosure: &'a dyn Enclosure,
        real_dir: Option<String>,
        worktree: Option<&str>,
    ) -> Result<Self> {
        let own_name = if worktree.is_some() { "stowbox-worktree" } else { "stowbox-rescue" };
        let own_dir = format!("{}/{own_name}", enclosure.scratch().display());
        let admin_dir = (real_dir.clone())
            .map(|dir| worktree.map_or(dir.clone(), |name| format!("{dir}/worktrees/{name}")));
        let report = Inside::script(
            enclosure,
            "opening the workspace's repository",
            concat!(include_str!("../reflog.sh"), include_str!("open.sh")),
        )
        .args([&own_dir, repo.setup.format.name()])
        .args(real_dir.iter().chain(&admin_dir))
        .run()?;
        let mut state = State::default();
        for line in String::from_utf8_lossy(&report).lines() {
            let (word, value) = line.split_once(' ').unwrap_or((line, ""));
            let tip = |holder| Oid::parse(value).map(|commit| Tip { commit, holder });
            match word {
                "ref:" => state.head_ref = Some(value.to_owned()),
                "first" => state.first_head = Oid::parse(value),
                "index" => state.has_index = true,
                "abandoned" => state.keeps_history = true,
                "operation" => state.operation = Some(printable(value)),
                "previous" => state.tips.extend(tip(Holder::Operation)),
                "stash" => state.tips.extend(tip(Holder::Stash)),
                "worktree" => {
                    let found = real_dir.as_ref().zip(value.split_once(' '));
                    let found = found.map(|(dir, (name, link))| Worktree::new(dir, name, link));
                    state.worktrees.extend(found);
                }
                _ => {}
            }
        }
        let (worktree, cleaned) = (worktree.map(str::to_owned), Rc::default());
        Ok(Self { repo, enclosure, own_dir, real_dir, admin_dir, worktree, state, cleaned })
    }

    /// Returns the record of this working tree's byproducts.
    pub(super) fn byproducts(&self) -> Byproducts {
        let all = self.repo.byproducts();
        let own = self.worktree.as_ref().map_or(Some(&*all), |name| all.worktrees.get(name));
        own.cloned().unwrap_or_default()
    }

    pub(super) fn set_byproducts(&self, record: Byproducts) {
        let mut all = self.repo.byproducts();
        match &self.worktree {
            Some(name) => drop(all.worktrees.insert(name.clone(), record)),
            None => *all = record,
        }
    }

    pub(super) fn git(&self, args: &[&str]) -> Inside<'a> {
        Inside::git(self.enclosure, args).envs(self.directories())
    }

    pub(super) fn script(&self, step: &str, script: &str) -> Inside<'a> {
        Inside::script(self.enclosure, step, script).envs(self.directories())
    }

    /// LFS content belongs with the agent's objects.
    fn directories(&self) -> [(&str, &str); 2] {
        [
            ("GIT_DIR", &self.own_dir),
            ("LFS_GIT_DIR", self.real_dir.as_ref().unwrap_or(&self.own_dir)),
        ]
    }

    pub(super) fn head_tree(&self) -> Result<&Oid> {
        self.state.head_tree.as_ref().ok_or_else(|| Error::garbled("git cat-file"))
    }

    pub(super) fn entries(&self, tree: &Oid) -> Result<Entries> {
        let listing = self.git(&["ls-tree", "-r", "-z", "--full-tree", tree.as_str()]).run()?;
        tree::parse(&listing).ok_or_else(|| Error::garbled("git ls-tree"))
    }

    /// Stores our index as a tree.
    pub(super) fn write_tree(&self) -> Result<Oid> {
        self.git(&["write-tree"]).oid(io::empty())
    }

    /// Commits `tree` on `head`, and on the other side of a merge that is under way.
    pub(super) fn commit(&self, tree: &Oid, head: &Oid, date: &str, message: &[u8]) -> Result<Oid> {
        let parents = [head].into_iter().chain(&self.state.merge_head);
        (self.git(&["commit-tree", tree.as_str()]))
            .args(parents.flat_map(|parent| ["-p", parent.as_str()]))
            .envs(self.repo.setup.identity.variables())
            .envs([("GIT_AUTHOR_DATE", date), ("GIT_COMMITTER_DATE", date)])
            .oid(message)
    }

    pub(super) fn is_on(&self, branch: &BranchName) -> bool {
        self.state.head_ref == Some(branch.to_ref())
    }

    /// Returns `HEAD`, unless it is unborn or has nothing to do with the run's history.
    pub(super) fn related_head(&self) -> Result<Oid> {
        let source = self.repo.source();
        let roots = source.base_commit.iter().chain(&source.continued_from);
        let roots: Vec<_> = roots.filter(|root| self.state.shared.contains(root)).collect();
        match &self.state.head {
            Some(head) if self.real_dir.is_none() => Ok(head.clone()),
            Some(head) if roots.contains(&head) => Ok(head.clone()),
            Some(head)
                if !roots.is_empty()
                    && self.git(&["merge-base", head.as_str()]).args(roots).test()? =>
            {
                Ok(head.clone())
            }
            _ => Err(Error::Failed {
                step: "opening the workspace's repository".to_owned(),
                detail: "HEAD shares no history with the base".to_owned(),
            }),
        }
    }

    /// Brings what `tips` reach into the run's repository.
    pub(super) fn export(&self, tips: &[&Oid]) -> Result<()> {
        let shared = &self.state.shared;
        if tips.iter().all(|tip| shared.contains(tip)) {
            return Ok(());
        }
        let pack =
            self.git(&["pack-objects", "--revs", "--stdout", "--delta-base-offset", "--quiet"]);
        pipe(
            pack.start(revisions(tips.iter().copied(), shared))?,
            self.repo.pack_receiver(MAX_PACK),
        )
    }

    /// Applies `updates`, as `git update-ref --stdin` reads them, to the project's refs.
    pub(super) fn update_refs(&self, updates: &str) -> Result<()> {
        if updates.is_empty() || self.real_dir.is_none() {
            return Ok(());
        }
        // Ours has only a link to `packed-refs`, which git follows.
        let update =
            self.git(&["update-ref", "--stdin"]).envs(self.repo.setup.identity.variables());
        update.feed(updates.as_bytes()).map(drop)
    }

    /// Puts the project on the run's branch at `work`, leaving its files as they are.
    ///
    /// Our index is at `staged`. The `kept` refs hold what the branch no longer will.
    pub(super) fn settle(&self, work: &Oid, staged: &Oid, kept: &Refs) -> Result<()> {
        let Some(real_dir) = &self.real_dir else { return Ok(()) };
        if work != staged {
            pipe(self.repo.pack([work], [staged], &[])?, self.git(&["index-pack", "--stdin"]))?;
            self.git(&["read-tree", "--reset", "-i", work.as_str()]).run()?;
        }
        let branch = self.repo.source().branch.to_ref();
        let mut updates = kept.clone();
        updates.0.insert(branch.clone(), work.clone());
        self.script("updating the workspace's branch", include_str!("settle.sh"))
            .envs(self.repo.setup.identity.variables())
            .args([real_dir, &branch])
            .feed(updates.to_updates().as_bytes())
            .map(drop)
    }
}
