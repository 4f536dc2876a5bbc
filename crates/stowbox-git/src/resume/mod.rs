//! Resumes a project that an agent has already used, from inside a git sandbox.
//!
//! Uncommitted work is never touched: where git would have to overwrite it, the step is left
//! undone and reported.

mod catch_up;
mod refresh;
mod resumer;
mod submodules;
mod switch;

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use self::resumer::{InitialState, Resumer};
use crate::follow::Comparison;
use crate::git_sandbox::SandboxCommand;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::rescue::UNPUSHED_REFS;
use crate::{BranchName, Dropped, Error, GitSandbox, Oid, Result, RunRepo, base_drift};

/// The outcome of [`RunRepo::resume`], to report to the user.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resumed {
    /// Which ref of the remote is not merged, and why. It is fetched, so the agent can do it.
    pub not_merged: Option<String>,
    /// The commits that left the project, since someone had taken them off the branch.
    pub removed: Option<Dropped>,
    /// The project's `.git` was unusable. It is now `.git/unusable`, inside a new one.
    pub history_replaced: bool,
    /// The unmerged branch of another thread, on whose commits the new branch builds.
    pub stacked_on: Option<BranchName>,
}

impl RunRepo {
    /// Puts a project that holds files on the run's branch, and merges in what the remote has.
    ///
    /// A new branch starts from the project's `HEAD`, which also serves to give a copy of a
    /// workspace a branch of its own, or from the base if `HEAD` is another thread's.
    /// Files with no history become uncommitted changes to the base.
    /// No other process may be at work in the project.
    pub fn resume(&self, sandbox: &dyn GitSandbox) -> Result<Resumed> {
        let source = self.source();
        let start = source
            .start()
            .ok_or_else(|| Error::EmptyRemote { remote: source.remote.to_string() })?;
        let mut progress = self.progress();
        let resumer = Resumer { repo: self, sandbox, start, initial: self.repair(sandbox)? };
        let project_refs =
            self.project_refs(self.refs()?, !resumer.initial.shallow.is_empty()).as_cloned();
        resumer.send_objects(&project_refs)?;

        let related = resumer.is_related()?;
        if !related && resumer.initial.head.is_some() && source.continued_from.is_none() {
            return Err(Error::UnrelatedProject { remote: source.remote.to_string() });
        }
        resumer.update_remote_refs(&project_refs)?;
        let mut resumed =
            Resumed { history_replaced: resumer.initial.replaced, ..Resumed::default() };
        if related {
            let other_thread = resumer.switch(&progress)?;
            let refusal = resumer.catch_up(&mut progress, &mut resumed.removed)?;
            let followed = source.continued_from.as_ref().map(|_| &source.branch);
            resumed.not_merged =
                refusal.map(|why| match followed.or(source.base_branch.as_ref()) {
                    Some(branch) => format!("origin/{branch} ({why})"),
                    None => format!("{} ({why})", start.short()),
                });
            if let Some((tip, base)) =
                source.continued_from.as_ref().zip(source.base_commit.as_ref())
            {
                let head = resumer.head()?;
                let drift = (head != *tip).then(|| base_drift::measure(&resumer, &head, base));
                progress.project_drift = drift.transpose()?;
            }
            if let Some(other) = other_thread {
                resumed.stacked_on = self.has_unmerged(&other)?.then_some(other);
            }
        } else {
            resumer.adopt_files()?;
        }

        progress.warnings = self.complete_resumed(sandbox, start, resumer.initial.head.as_ref())?;

        let InitialState { refs, unnamed, .. } = resumer.initial;
        let unpushed: BTreeSet<_> = refs.under(UNPUSHED_REFS).map(|(_, tip)| tip).collect();
        let tips = refs.0.values().chain(&unnamed);
        progress.inherited = tips.filter(|tip| !unpushed.contains(tip)).cloned().collect();
        self.save(&progress)?;
        Ok(resumed)
    }

    /// Takes note of a rewind under a running sandbox, and changes none of the project's files.
    ///
    /// The project gets back the remote's commits that its checkpoint lacked, which a rescue needs.
    pub fn note_rewind(&self, sandbox: &dyn GitSandbox) -> Result<()> {
        let (source, mut progress, refs) = (self.source(), self.progress(), self.refs()?);
        let list = r#"sed 's/^/shallow /' .git/shallow 2>/dev/null; git for-each-ref "$1""#;
        let list = SandboxCommand::script(sandbox, "listing the refs", list).args([Refs::FORMAT]);
        let initial = InitialState::parse(&list.output(io::empty())?.stdout);
        progress.hidden = None;
        let work = initial.refs.branch(&source.branch).cloned();
        let Some((work, start)) = work.zip(source.start()) else { return Ok(()) };
        let is_shallow = !initial.shallow.is_empty();
        let resumer = Resumer { repo: self, sandbox, start, initial };
        resumer.send_objects(&self.project_refs(refs.clone(), is_shallow).as_cloned())?;

        let Some(tip) = refs.branch(&source.branch) else { return Ok(()) };
        let comparison =
            Comparison::new(&resumer, &progress.history, &work, tip, self.base_tip(&refs))?;
        if comparison.replaces_own() {
            progress.hidden = resumer.hide_beyond(&work, tip)?;
        }
        Ok(())
    }

    /// Adds submodules and LFS content to a project whose `HEAD` was `before`, and returns
    /// warnings.
    fn complete_resumed(
        &self,
        sandbox: &dyn GitSandbox,
        start: &Oid,
        before: Option<&Oid>,
    ) -> Result<Vec<String>> {
        let search = ["grep", "-q", "-e", "filter=lfs", "-e", "submodule", start.as_str(), "--"];
        if !self.git(&search).args([".gitmodules", ":(glob)**/.gitattributes"]).test()? {
            return Ok(Vec::new());
        }
        let mut warnings = self.fetch_submodules()?;
        warnings.extend(submodules::update(self, sandbox, before)?);
        match self.resume_lfs_files(sandbox) {
            Err(error @ Error::Failed { .. }) => warnings.push(error.to_string()),
            other => warnings.extend(other?),
        }
        Ok(warnings)
    }

    fn repair(&self, sandbox: &dyn GitSandbox) -> Result<InitialState> {
        let report = SandboxCommand::script(
            sandbox,
            "opening the workspace's repository",
            concat!(include_str!("../reflog.sh"), include_str!("repair.sh")),
        )
        .args([self.spec.format.name(), &self.origin_config(), self.source().remote.as_str()])
        .run()?;
        Ok(InitialState::parse(&report))
    }
}
