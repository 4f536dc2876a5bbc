//! Finds what a job left in the project that no commit will hold, such as a file that git ignores.
//!
//! What setup or a package manager installed is not the job's, for as long as it is no newer than
//! the install.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::installed::ProjectPaths;
use super::mtimes::Mtimes;
use super::project::Project;
use crate::process::Runnable;
use crate::repo_path::{ancestors, is_within};
use crate::text::records;
use crate::tree::holds;
use crate::{Oid, Policy, RepoPath, Result};

const MAX_NAMED_SINGLY: usize = 5;

/// What a project holds besides its commit and the job's files.
#[derive(Debug, Clone, Copy, Default)]
pub struct Environment<'a> {
    /// What setup made, each with the time at which it had ended.
    pub installed: &'a [(RepoPath, Timestamp)],
    /// Mount points and working directories, which must stay where they are.
    pub fixed: &'a [RepoPath],
    /// The files that running processes have open. The untracked folder around one is theirs.
    pub open: &'a [RepoPath],
}

impl Project<'_> {
    /// Returns the job's files and folders that are not in `staged`, which the scratch index holds,
    /// each folder with its files if those are few.
    pub(super) fn untracked_work(
        &self,
        staged: &Oid,
        policy: &Policy,
        environment: Environment<'_>,
    ) -> Result<BTreeMap<Vec<u8>, Vec<Vec<u8>>>> {
        let listing = self.git(&["ls-files", "--others", "--directory", "-z"]).run()?;
        let holds_any = |root: &[u8], paths: &[RepoPath]| {
            paths.iter().any(|path| is_within(path.as_str().as_bytes(), root))
        };
        let roots = records(&listing).map(|path| path.strip_suffix(b"/").unwrap_or(path));
        let roots: Vec<_> = roots.filter(|root| !holds_any(root, environment.open)).collect();
        if roots.is_empty() {
            return Ok(BTreeMap::new());
        }

        let (times, tracked) = (Mtimes::read(self, roots.iter().copied())?, self.entries(staged)?);
        let untracked = roots.iter().flat_map(|root| times.within(root)).cloned().collect();
        let paths = ProjectPaths {
            untracked: &untracked,
            is_tracked: &|path| tracked.contains_key(path),
            holds_tracked: &|folder| holds(&tracked, folder),
        };
        let by_tools = paths.install_times(&times);
        let by_setup: BTreeMap<&[u8], Timestamp> = environment
            .installed
            .iter()
            .map(|(path, end)| (path.as_str().as_bytes(), *end))
            .collect();
        let setup_end =
            |path: &[u8]| ancestors(path).chain([path]).filter_map(|it| by_setup.get(it)).max();
        let injected = policy.injected.iter().map(|file| &file.path);
        let made = environment.installed.iter().map(|(path, _)| path);
        let fixed: Vec<_> = injected.chain(made).chain(environment.fixed).cloned().collect();
        let fixed_files: BTreeSet<_> = fixed.iter().map(|path| path.as_str().as_bytes()).collect();
        let stays = |file: &[u8]| {
            fixed_files.contains(file)
                || times.newest(file) <= by_tools.get(file).max(setup_end(file)).copied()
        };

        let mut work = BTreeMap::new();
        for root in roots {
            let (staying, own): (Vec<_>, Vec<_>) = times.within(root).partition(|it| stays(it));
            if staying.is_empty() && setup_end(root).is_none() && !holds_any(root, &fixed) {
                let name = if own.len() <= MAX_NAMED_SINGLY { own } else { Vec::new() };
                work.insert(root.to_vec(), name.into_iter().cloned().collect());
            } else {
                // Without its `.gitignore`, the rest of an environment would look like source.
                let own = own.into_iter().filter(|it| !it.ends_with(b"/.gitignore"));
                work.extend(own.map(|file| (file.clone(), Vec::new())));
            }
        }
        Ok(work)
    }
}
