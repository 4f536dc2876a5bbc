//! The agent's repository, seen from an enclosure through a git directory of our own.
//!
//! That directory shares the agent's objects and refs and nothing else, so its hooks, filters,
//! locks and half-done operations cannot stop a rescue.

use std::collections::BTreeSet;
use std::io;

use crate::enclosure::{Inside, pipe};
use crate::process::Job;
use crate::refs::Refs;
use crate::text::{printable, revisions};
use crate::{BranchName, Enclosure, Error, Oid, Result, RunRepo};

/// Keeps the originals of rebuilt commits in the workspace.
pub(super) const WITHHELD_REFS: &str = "refs/stowbox/withheld/";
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
    /// A rebase or merge in progress, whose state the rescue clears.
    Operation,
}

pub(super) struct Project<'a> {
    pub(super) repo: &'a RunRepo,
    pub(super) enclosure: &'a dyn Enclosure,
    own_dir: String,
    /// The agent's git directory, unless it is unusable.
    pub(super) real_dir: Option<String>,
    pub(super) state: State,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) head: Option<Oid>,
    pub(super) head_tree: Option<Oid>,
    pub(super) head_ref: Option<String>,
    pub(super) merge_head: Option<Oid>,
    pub(super) operation: Option<String>,
    pub(super) has_index: bool,
    pub(super) tips: Vec<Tip>,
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
        let mut project = Self::prepare(repo, enclosure, Some(real_dir))?;
        let list = ["for-each-ref", Refs::FORMAT, "refs/heads", "refs/tags", WITHHELD_REFS];
        let refs = Refs::parse(&project.git(&list).run()?);
        let (withheld, named): (Vec<_>, Vec<_>) =
            refs.0.into_iter().partition(|(n, _)| n.starts_with(WITHHELD_REFS));
        let named = named
            .into_iter()
            .filter(|(name, oid)| name.starts_with("refs/heads/") || !published.contains(oid));
        let mut tips: Vec<_> =
            named.map(|(name, commit)| Tip { commit, holder: Holder::Ref(name) }).collect();
        tips.append(&mut project.state.tips);

        let mut questions = "HEAD^{commit}\nHEAD^{tree}\nMERGE_HEAD^{commit}\n".to_owned();
        questions.extend(tips.iter().map(|tip| format!("{}^{{commit}}\n", tip.commit)));
        questions.extend(published.iter().map(|oid| format!("{oid}\n")));
        let ask = project.git(&["cat-file", "--batch-check=%(objectname)", "--buffer"]);
        let answers = ask.feed(questions.as_bytes())?;
        let mut answers = answers.split(|byte| *byte == b'\n').map(Oid::parse);
        let mut answer = || answers.next().flatten();

        let state = &mut project.state;
        (state.head, state.head_tree, state.merge_head) = (answer(), answer(), answer());
        state.tips =
            tips.into_iter().filter_map(|tip| Some(Tip { commit: answer()?, ..tip })).collect();
        state.shared = published.iter().filter(|_| answer().is_some()).cloned().collect();
        state.keeps_history |= !withheld.is_empty();
        Ok(project)
    }

    /// Ignores the agent's git directory, and takes the files as changes to `anchor`.
    pub(super) fn on_top_of(
        repo: &'a RunRepo,
        enclosure: &'a dyn Enclosure,
        anchor: &Oid,
    ) -> Result<Self> {
        let mut project = Self::prepare(repo, enclosure, None)?;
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
    ) -> Result<Self> {
        let own_dir = format!("{}/stowbox-rescue", enclosure.scratch().display());
        let report = Inside::script(
            enclosure,
            "opening the workspace's repository",
            include_str!("open.sh"),
        )
        .args([&own_dir, repo.setup.format.name()])
        .args(&real_dir)
        .run()?;
        let mut state = State::default();
        for line in String::from_utf8_lossy(&report).lines() {
            let (word, value) = line.split_once(' ').unwrap_or((line, ""));
            let tip = |holder| Oid::parse(value).map(|commit| Tip { commit, holder });
            match word {
                "ref:" => state.head_ref = Some(value.to_owned()),
                "index" => state.has_index = true,
                "abandoned" => state.keeps_history = true,
                "operation" => state.operation = Some(printable(value)),
                "previous" => state.tips.extend(tip(Holder::Operation)),
                "stash" => state.tips.extend(tip(Holder::Stash)),
                _ => {}
            }
        }
        Ok(Self { repo, enclosure, own_dir, real_dir, state })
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
