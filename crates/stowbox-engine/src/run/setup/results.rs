//! What setup has done in a workspace, kept beside the project so that it travels with it.
//!
//! The sandbox can edit this file. The most that it gains is to have its own setup skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_git::RepoPath;
use stowbox_model::error::Result;

use super::inputs::ProjectFolder;
use super::plan::SetupStep;
use crate::state::versioned_file::VersionedFile;

/// Files get their times from a clock that lags by up to this much.
const CLOCK_TICK: Duration = Duration::from_millis(10);
const MAX_TIMES: usize = 200;

/// The untracked paths of a project. A folder stands for all that it holds.
pub(crate) type UntrackedPaths = BTreeSet<String>;

pub(crate) struct SetupResults {
    file: VersionedFile,
    state: StoredResults,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredResults {
    steps: BTreeMap<String, StepResult>,
    /// A step that began and has not ended, and what was untracked before it.
    begun: Option<(String, UntrackedPaths)>,
    /// When steps have run, oldest first. A file that was written in between is a job's.
    #[serde(default)]
    times: Vec<Range<Timestamp>>,
}

#[derive(Default, Serialize, Deserialize)]
struct StepResult {
    /// The fingerprint of its inputs, if it succeeded.
    fingerprint: Option<String>,
    /// The paths that it made, each with the number of entries that it left there.
    made: BTreeMap<String, usize>,
}

impl SetupResults {
    pub(crate) fn open(file: VersionedFile) -> Result<Self> {
        Ok(Self { state: file.read()?.unwrap_or_default(), file })
    }

    /// Returns all that any step has made.
    pub(crate) fn installed(&self) -> Vec<RepoPath> {
        let made = self.state.steps.values().flat_map(|result| result.made.keys());
        made.filter_map(|path| RepoPath::new(path).ok())
            .filter(|path| path.as_str() != ".")
            .collect()
    }

    /// Returns when steps have run. Where that was not recorded, it may have been at any time.
    pub(crate) fn times(&self) -> &[Range<Timestamp>] {
        const ALWAYS: &Range<Timestamp> = &(Timestamp::MIN..Timestamp::MAX);
        if self.state.times.is_empty() { std::slice::from_ref(ALWAYS) } else { &self.state.times }
    }

    /// Says whether the step's inputs are unchanged, and all that it made is still there.
    pub(crate) fn is_current(&self, step: &SetupStep, project: &ProjectFolder) -> bool {
        self.state.steps.get(&step.name).is_some_and(|StepResult { fingerprint, made }| {
            made.iter().all(|(path, count)| project.count(path) >= Some(*count))
                && *fingerprint == Some(self.fingerprint(step, project))
        })
    }

    pub(crate) fn fingerprint(&self, step: &SetupStep, project: &ProjectFolder) -> String {
        let installed = self.installed().iter().map(|path| path.as_str().into()).collect();
        step.fingerprint(project, &installed)
    }

    /// Notes that a step is about to run, so that a later run can end it if this one cannot.
    pub(crate) fn begin(&mut self, step: &SetupStep, untracked: UntrackedPaths) -> Result<()> {
        let result = self.state.steps.entry(step.name.clone()).or_default();
        result.fingerprint = None;
        result.made.extend(step.output.iter().map(|path| (path.display().to_string(), 0)));
        self.state.begun = Some((step.name.clone(), untracked));
        let times = &mut self.state.times;
        times.push(Timestamp::now() - CLOCK_TICK..Timestamp::MAX);
        times.drain(..times.len().saturating_sub(MAX_TIMES));
        // An archive's files come with old times.
        times[0].start = Timestamp::MIN;
        self.file.write(&self.state)
    }

    pub(crate) fn has_open_step(&self) -> bool {
        self.state.begun.is_some()
    }

    /// Ends the open step, and attributes to it whatever has become untracked since it began.
    pub(crate) fn end(
        &mut self,
        untracked: &UntrackedPaths,
        project: &ProjectFolder,
    ) -> Result<()> {
        let Some((name, before)) = self.state.begun.take() else { return Ok(()) };
        if let Some(latest) = self.state.times.last_mut() {
            latest.end = Timestamp::now();
        }
        let made = &mut self.state.steps.entry(name).or_default().made;
        let paths: UntrackedPaths =
            untracked.difference(&before).chain(made.keys()).cloned().collect();
        let is_outermost = |path: &&String| {
            path.match_indices('/').all(|(slash, _)| !paths.contains(&path[..slash]))
        };
        let counted = |path: &String| Some((path.clone(), project.count(path)?));
        *made = paths.iter().filter(is_outermost).filter_map(counted).collect();
        self.file.write(&self.state)
    }

    /// Notes an ended step's success. Its inputs are read now, as it may have rewritten them.
    pub(crate) fn succeed(&mut self, step: &SetupStep, project: &ProjectFolder) -> Result<()> {
        let fingerprint = self.fingerprint(step, project);
        self.state.steps.entry(step.name.clone()).or_default().fingerprint = Some(fingerprint);
        self.file.write(&self.state)
    }
}
