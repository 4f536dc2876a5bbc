//! What setup has done in a workspace, kept beside the project so that it travels with it.
//!
//! The sandbox can edit this file. The most that it gains is to have its own setup skipped.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stowbox_git::RepoPath;

use super::inputs::Project;
use super::plan::Step;
use crate::model::error::Result;
use crate::state::versioned_file::VersionedFile;

/// The untracked paths of a project. A folder stands for all that it holds.
pub(crate) type Listing = BTreeSet<String>;

pub(crate) struct Ledger {
    file: VersionedFile,
    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    steps: BTreeMap<String, Outcome>,
    /// A step that began and has not been settled, and what was untracked before it.
    begun: Option<(String, Listing)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Outcome {
    /// Of its inputs, if it succeeded.
    fingerprint: Option<String>,
    /// The paths that it made, each with the number of entries that it left there.
    made: BTreeMap<String, usize>,
}

impl Ledger {
    pub(crate) fn open(file: VersionedFile) -> Result<Self> {
        Ok(Self { state: file.read()?.unwrap_or_default(), file })
    }

    /// Returns all that any step has made.
    pub(crate) fn installed(&self) -> Vec<RepoPath> {
        let made = self.state.steps.values().flat_map(|outcome| outcome.made.keys());
        made.filter_map(|path| RepoPath::new(path).ok())
            .filter(|path| path.as_str() != ".")
            .collect()
    }

    /// Says whether the step's inputs are unchanged, and all that it made is still there.
    pub(crate) fn is_current(&self, step: &Step, project: &Project) -> bool {
        self.state.steps.get(&step.name).is_some_and(|Outcome { fingerprint, made }| {
            made.iter().all(|(path, count)| project.count(path) >= Some(*count))
                && *fingerprint == Some(self.fingerprint(step, project))
        })
    }

    pub(crate) fn fingerprint(&self, step: &Step, project: &Project) -> String {
        let installed = self.installed().iter().map(|path| path.as_str().into()).collect();
        step.fingerprint(project, &installed)
    }

    /// Notes that a step is about to run, so that a later run can settle it if this one cannot.
    pub(crate) fn begin(&mut self, step: &Step, untracked: Listing) -> Result<()> {
        let outcome = self.state.steps.entry(step.name.clone()).or_default();
        outcome.fingerprint = None;
        outcome.made.extend(step.output.iter().map(|path| (path.display().to_string(), 0)));
        self.state.begun = Some((step.name.clone(), untracked));
        self.file.write(&self.state)
    }

    pub(crate) fn is_unsettled(&self) -> bool {
        self.state.begun.is_some()
    }

    /// Puts down to the step that began whatever has become untracked since.
    pub(crate) fn settle(&mut self, untracked: &Listing, project: &Project) -> Result<()> {
        let Some((name, before)) = self.state.begun.take() else { return Ok(()) };
        let made = &mut self.state.steps.entry(name).or_default().made;
        let paths: Listing = untracked.difference(&before).chain(made.keys()).cloned().collect();
        let is_outermost = |path: &&String| {
            path.match_indices('/').all(|(slash, _)| !paths.contains(&path[..slash]))
        };
        let counted = |path: &String| Some((path.clone(), project.count(path)?));
        *made = paths.iter().filter(is_outermost).filter_map(counted).collect();
        self.file.write(&self.state)
    }

    /// Notes a settled step's success. Its inputs are read now, as it may have rewritten them.
    pub(crate) fn succeed(&mut self, step: &Step, project: &Project) -> Result<()> {
        let fingerprint = self.fingerprint(step, project);
        self.state.steps.entry(step.name.clone()).or_default().fingerprint = Some(fingerprint);
        self.file.write(&self.state)
    }
}
