//! Resumes a project that an agent has already used, from inside a git sandbox.
//!
//! Uncommitted work is never touched: where git would have to overwrite it, the step is left
//! undone and reported.

mod resumer;
mod submodules;

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use self::resumer::{InitialState, Resumer};
use crate::git_sandbox::SandboxCommand;
use crate::process::Runnable;
use crate::rescue::UNPUSHED_REFS;
use crate::{Error, GitSandbox, Oid, Result, RunRepo};

/// The outcome of [`RunRepo::resume`], to report to the user.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resumed {
    /// Why the remote's newer commits are not merged. They are fetched, so the agent can do it.
    pub not_merged: Option<String>,
    /// The project's `.git` was unusable. It is now `.git/unusable`, inside a new one.
    pub history_replaced: bool,
}

impl RunRepo {
    /// Puts a project that holds files on the run's branch, and merges in what the remote has.
    ///
    /// A new branch starts from the project's `HEAD`, which also serves to give a copy of a
    /// workspace a branch of its own. Files with no history become uncommitted changes to the base.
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
        let mut resumed = Resumed { not_merged: None, history_replaced: resumer.initial.replaced };
        if related {
            resumer.undo_blocking_byproducts()?;
            resumer.switch()?;
            let unpushed = ["rev-list", "-1", "HEAD", "--not", "--remotes=origin", start.as_str()];
            let is_pushed = resumer.git(&unpushed).run()?.is_empty();
            resumed.not_merged = resumer.merge()?;
            if is_pushed || resumer.drop_merged_commits()? {
                progress.pushed_head = Some(resumer.git(&["rev-parse", "HEAD"]).oid(io::empty())?);
            }
        } else {
            resumer.adopt_files()?;
        }

        progress.warnings = self.complete_resumed(sandbox, start, resumer.initial.head.as_ref())?;

        let InitialState { refs, unnamed, .. } = resumer.initial;
        let unpushed: BTreeSet<_> = refs.under(UNPUSHED_REFS).map(|(_, tip)| tip).collect();
        let tips = refs.0.values().chain(&unnamed);
        progress.inherited = tips.filter(|tip| !unpushed.contains(tip)).cloned().collect();
        progress.behind = resumed.not_merged.is_some();
        self.save(&progress)?;
        Ok(resumed)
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
