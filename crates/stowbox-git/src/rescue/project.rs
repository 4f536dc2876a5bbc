//! The agent's repository, opened in a git sandbox through a scratch git directory.
//!
//! That directory shares only the agent's objects and refs, so the agent's hooks, filters, locks
//! and unfinished operations cannot stop a rescue.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::rc::Rc;

use super::linked_worktree::Worktree;
use crate::git_sandbox::{SandboxCommand, pipe};
use crate::process::Runnable;
use crate::refs::Refs;
use crate::text::{printable, revisions};
use crate::tree::{self, Entries};
use crate::{BranchName, Byproducts, Error, GitSandbox, Oid, Result, RunRepo};

/// The refs that keep the originals of rebuilt commits in the workspace.
pub(super) const WITHHELD_REFS: &str = "refs/stowbox/withheld/";
/// The refs that keep the worktrees' commits, so that a later run does not count them as new.
pub(super) const WORKTREE_REFS: &str = "refs/stowbox/worktrees/";
/// The refs that mark the side branches of a `--no-push` run, for the next run that pushes.
pub(crate) const UNPUSHED_REFS: &str = "refs/stowbox/unpushed/";
const MAX_PACK: u64 = 2 << 30;

/// A commit, other than `HEAD`, that a ref, a reflog or a worktree points to.
pub(super) struct Tip {
    pub(super) commit: Oid,
    pub(super) source: TipSource,
}

pub(super) enum TipSource {
    /// A branch or tag, by its full name.
    Ref(String),
    Stash,
    /// A previous detached `HEAD`, or a rebase or merge in progress, whose state the rescue clears.
    Operation,
    /// The present `HEAD`, if it is detached and lacks commits of the run's branch.
    Detached,
    /// A ref that kept what an earlier run could not push.
    Withheld,
    /// A linked worktree, by its name.
    Worktree(String),
}

pub(super) struct Project<'a> {
    pub(super) repo: &'a RunRepo,
    pub(super) sandbox: &'a dyn GitSandbox,
    pub(super) scratch_dir: String,
    /// The agent's git directory, unless it is unusable.
    pub(super) agent_dir: Option<String>,
    /// This worktree's own part of the agent's git directory. For the main worktree, it is the
    /// whole.
    pub(super) admin_dir: Option<String>,
    /// The worktree's name, if this is a linked one.
    pub(super) worktree: Option<String>,
    pub(super) state: State,
    /// The blobs that the project's clean filters produced during this rescue.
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
    /// What runs the project's commit hooks, if it has any.
    pub(super) hooks: Option<String>,
    pub(super) has_index: bool,
    pub(super) tips: Vec<Tip>,
    pub(super) worktrees: Vec<Worktree>,
    /// The refs under [`UNPUSHED_REFS`].
    pub(super) unpushed: Refs,
    /// The refs under [`WITHHELD_REFS`].
    pub(super) withheld: Refs,
    /// The withheld refs that are no longer needed.
    pub(super) released: Vec<String>,
    /// The published commits that the project has too.
    pub(super) shared: BTreeSet<Oid>,
    /// The project holds commits that no rescue will deliver.
    pub(super) keeps_history: bool,
}

impl RunRepo {
    pub(super) fn open_project<'a>(&'a self, sandbox: &'a dyn GitSandbox) -> Result<Project<'a>> {
        let git_dir = self.spec.private_git_dir.git_dir().map(Path::to_owned);
        let git_dir = git_dir.unwrap_or_else(|| sandbox.project().join(".git"));
        let published = self.published(&self.refs()?);
        Project::open(self, sandbox, git_dir.to_string_lossy().into_owned(), &published)
    }
}

impl<'a> Project<'a> {
    /// Opens the agent's git directory, which is `agent_dir` inside.
    pub(super) fn open(
        repo: &'a RunRepo,
        sandbox: &'a dyn GitSandbox,
        agent_dir: String,
        published: &BTreeSet<Oid>,
    ) -> Result<Self> {
        let mut project = Self::prepare(repo, sandbox, Some(agent_dir), None)?;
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
            named.map(|(name, commit)| Tip { commit, source: TipSource::Ref(name) }).collect();
        tips.append(&mut project.state.tips);
        let unpushed = project.state.unpushed.0.values().cloned();
        tips.extend(unpushed.map(|commit| Tip { commit, source: TipSource::Operation }));
        project.resolve(tips, published)
    }

    /// Opens the linked worktree `name`, whose files are `sandbox`'s project.
    pub(super) fn open_worktree<'e>(
        &self,
        name: &str,
        sandbox: &'e dyn GitSandbox,
    ) -> Result<Project<'e>>
    where
        'a: 'e,
    {
        let mut project = Project::prepare(self.repo, sandbox, self.agent_dir.clone(), Some(name))?;
        project.cleaned = Rc::clone(&self.cleaned);
        let tips = std::mem::take(&mut project.state.tips);
        project.resolve(tips, &BTreeSet::new())
    }

    /// Resolves `HEAD` and `tips` to commits, and finds which of `published` the project has.
    fn resolve(mut self, tips: Vec<Tip>, published: &BTreeSet<Oid>) -> Result<Self> {
        let mut questions = "HEAD^{commit}\nHEAD^{tree}\nMERGE_HEAD^{commit}\n".to_owned();
        questions.extend(tips.iter().map(|tip| format!("{}^{{commit}}\n", tip.commit)));
        questions.extend(published.iter().map(|oid| format!("{oid}\n")));
        let ask = self.git(&["cat-file", "--batch-check=%(objectname)", "--buffer"]);
        let answers = ask.run_with(questions.as_bytes())?;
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
        sandbox: &'a dyn GitSandbox,
        anchor: &Oid,
    ) -> Result<Self> {
        let mut project = Self::prepare(repo, sandbox, None, None)?;
        let tree = repo.tree_of(anchor)?;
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
        sandbox: &'a dyn GitSandbox,
        agent_dir: Option<String>,
        worktree: Option<&str>,
    ) -> Result<Self> {
        let own_name = if worktree.is_some() { "stowbox-worktree" } else { "stowbox-rescue" };
        let scratch_dir = format!("{}/{own_name}", sandbox.scratch().display());
        let admin_dir = (agent_dir.clone())
            .map(|dir| worktree.map_or(dir.clone(), |name| format!("{dir}/worktrees/{name}")));
        let report = SandboxCommand::script(
            sandbox,
            "opening the workspace's repository",
            concat!(
                include_str!("../reflog.sh"),
                include_str!("hooks.sh"),
                include_str!("open.sh")
            ),
        )
        .args([&scratch_dir, repo.spec.format.name()])
        .args(agent_dir.iter().chain(&admin_dir))
        .run()?;
        let mut state = State::default();
        for line in String::from_utf8_lossy(&report).lines() {
            let (word, value) = line.split_once(' ').unwrap_or((line, ""));
            let tip = |source| Oid::parse(value).map(|commit| Tip { commit, source });
            match word {
                "ref:" => state.head_ref = Some(value.to_owned()),
                "first" => state.first_head = Oid::parse(value),
                "index" => state.has_index = true,
                "abandoned" => state.keeps_history = true,
                "operation" => state.operation = Some(printable(value)),
                "hooks" => state.hooks = Some(printable(value)),
                "previous" => state.tips.extend(tip(TipSource::Operation)),
                "stash" => state.tips.extend(tip(TipSource::Stash)),
                "worktree" => {
                    let found = agent_dir.as_ref().zip(value.split_once(' '));
                    let found = found.map(|(dir, (name, link))| Worktree::new(dir, name, link));
                    state.worktrees.extend(found);
                }
                _ => {}
            }
        }
        let (worktree, cleaned) = (worktree.map(str::to_owned), Rc::default());
        Ok(Self { repo, sandbox, scratch_dir, agent_dir, admin_dir, worktree, state, cleaned })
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

    pub(super) fn git(&self, args: &[&str]) -> SandboxCommand<'a> {
        SandboxCommand::git(self.sandbox, args).envs(self.directories())
    }

    pub(super) fn script(&self, step: &str, script: &str) -> SandboxCommand<'a> {
        SandboxCommand::script(self.sandbox, step, script).envs(self.directories())
    }

    /// LFS content belongs with the agent's objects.
    fn directories(&self) -> [(&str, &str); 2] {
        [
            ("GIT_DIR", &self.scratch_dir),
            ("LFS_GIT_DIR", self.agent_dir.as_ref().unwrap_or(&self.scratch_dir)),
        ]
    }

    pub(super) fn head_tree(&self) -> Result<&Oid> {
        self.state.head_tree.as_ref().ok_or_else(|| Error::bad_output("git cat-file"))
    }

    pub(super) fn entries(&self, tree: &Oid) -> Result<Entries> {
        let listing = self.git(&["ls-tree", "-r", "-z", "--full-tree", tree.as_str()]).run()?;
        tree::parse(&listing).ok_or_else(|| Error::bad_output("git ls-tree"))
    }

    /// Writes the scratch index as a tree.
    pub(super) fn write_tree(&self) -> Result<Oid> {
        self.git(&["write-tree"]).oid(io::empty())
    }

    /// Commits `tree` on `head`, and on the other side of a merge that is under way.
    pub(super) fn commit(&self, tree: &Oid, head: &Oid, date: &str, message: &[u8]) -> Result<Oid> {
        let parents = [head].into_iter().chain(&self.state.merge_head);
        (self.git(&["commit-tree", tree.as_str()]))
            .args(parents.flat_map(|parent| ["-p", parent.as_str()]))
            .envs(self.repo.spec.identity.variables())
            .envs([("GIT_AUTHOR_DATE", date), ("GIT_COMMITTER_DATE", date)])
            .oid(message)
    }

    pub(super) fn is_on(&self, branch: &BranchName) -> bool {
        self.state.head_ref == Some(branch.to_ref())
    }

    /// Returns `HEAD`, unless it is unborn or shares no history with the run's start.
    pub(super) fn related_head(&self) -> Result<Oid> {
        let source = self.repo.source();
        let roots = source.base_commit.iter().chain(&source.continued_from);
        let roots: Vec<_> = roots.filter(|root| self.state.shared.contains(root)).collect();
        match &self.state.head {
            Some(head) if self.agent_dir.is_none() => Ok(head.clone()),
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

    /// Copies the objects that `tips` reach into the run's repository.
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
        if updates.is_empty() || self.agent_dir.is_none() {
            return Ok(());
        }
        // The scratch git directory has only a symlink to `packed-refs`, which git follows.
        let update = self.git(&["update-ref", "--stdin"]).envs(self.repo.spec.identity.variables());
        update.run_with(updates.as_bytes()).map(drop)
    }

    /// Puts the project on the run's branch at `work`, leaving its files as they are.
    ///
    /// The scratch index is at `staged`. The `kept` refs preserve the commits that the branch
    /// drops. With `is_detached`, only `HEAD` moves.
    pub(super) fn update_branch(
        &self,
        work: &Oid,
        staged: &Oid,
        kept: &Refs,
        is_detached: bool,
    ) -> Result<()> {
        let Some(agent_dir) = &self.agent_dir else { return Ok(()) };
        if work != staged {
            pipe(self.repo.pack([work], [staged], &[])?, self.git(&["index-pack", "--stdin"]))?;
            self.git(&["read-tree", "--reset", "-i", work.as_str()]).run()?;
        }
        let branch = self.repo.source().branch.to_ref();
        let mut updates = kept.clone();
        let head = if is_detached { work.to_string() } else { format!("ref: {branch}") };
        updates.0.extend((!is_detached).then(|| (branch, work.clone())));
        self.script("updating the workspace's branch", include_str!("update_branch.sh"))
            .envs(self.repo.spec.identity.variables())
            .args([agent_dir, &head])
            .run_with(updates.to_updates().as_bytes())
            .map(drop)
    }
}
