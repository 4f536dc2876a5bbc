//! Brings the remote's news into the project of a sandbox that is running.

use std::io;
use std::sync::Arc;

use super::Resumed;
use super::resumer::{InitialState, Resumer};
use crate::follow::Graph;
use crate::git_sandbox::SandboxCommand;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::{GitSandbox, Result, RunRepo};

/// Reports what `repair.sh` does, but repairs nothing: other processes may be at work.
const INSPECT: &str = r#"
if head=$(git rev-parse --quiet --verify HEAD); then echo "head $head"; fi
if branch=$(git symbolic-ref --quiet HEAD); then echo "branch $branch"; fi
if [ -e .git/MERGE_HEAD ]; then echo merging; fi
sed 's/^/shallow /' .git/shallow 2>/dev/null
git for-each-ref "$1""#;

impl RunRepo {
    /// Fetches, and merges in what others have pushed to the run's branch, as [`Self::resume`] does.
    /// Uncommitted work stays as it is, and so does a project that is on another branch.
    pub fn refresh(&self, sandbox: &dyn GitSandbox) -> Result<Resumed> {
        let (mut progress, branch) = (self.progress(), &self.source().branch);
        let refs = self.update(self.list_remote()?)?;
        self.observe(&refs, &mut progress.history)?;
        progress.project_drift = None;
        let (tip, base) = (refs.branch(branch), self.base_tip(&refs));
        let Some(start) = tip.or(base) else { return Ok(Resumed::default()) };

        // The run as if it began now. This copy is never saved.
        let mut now = self.clone();
        let source = &mut Arc::make_mut(&mut now.spec).source;
        (source.continued_from, source.base_commit) = (tip.cloned(), base.cloned());

        let inspect = SandboxCommand::script(sandbox, "listing the refs", INSPECT);
        let initial =
            InitialState::parse(&inspect.args([Refs::FORMAT]).output(io::empty())?.stdout);
        let resumer = Resumer { repo: &now, sandbox, start, initial };
        let is_shallow = !resumer.initial.shallow.is_empty();
        let mut project_refs = self.project_refs(refs.clone(), is_shallow).as_cloned();
        resumer.send_objects(&project_refs)?;
        if let Some(shown) = progress.shown_tip(branch, &refs) {
            project_refs.0.insert(format!("refs/remotes/origin/{branch}"), shown.clone());
        }
        resumer.update_remote_refs(&project_refs)?;

        let mut resumed = Resumed::default();
        // A branch that the base has merged is left to the push, which starts it anew.
        let is_merged = match tip.zip(base) {
            Some((tip, base)) => !self.is_on_default_branch()? && self.has_merged(base, tip)?,
            None => false,
        };
        if tip.is_none() || is_merged {
            return self.save(&progress).map(|()| resumed);
        }
        if resumer.initial.head_ref != Some(branch.to_ref()) {
            let known = progress.delivered.as_ref().or(self.source().continued_from.as_ref());
            resumed.not_merged = (tip != known)
                .then(|| format!("origin/{branch} (the workspace is not on {branch})"));
            return self.save(&progress).map(|()| resumed);
        }
        let pushed_head = progress.pushed_head.clone();
        let refusal = resumer.catch_up(&mut progress, &mut resumed.removed)?;
        resumed.not_merged = refusal.map(|why| format!("origin/{branch} ({why})"));
        // An idle project stands for the last delivery, which must then have been of all its work.
        if progress.rescue.as_ref().is_some_and(|rescue| rescue.commit != progress.delivered) {
            progress.pushed_head = pushed_head;
        }
        progress.warnings = now.complete_resumed(sandbox, start, resumer.initial.head.as_ref())?;
        self.save(&progress).map(|()| resumed)
    }
}
