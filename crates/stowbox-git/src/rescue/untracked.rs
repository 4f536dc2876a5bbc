//! Finds what a job left in the project that no commit will hold, such as a file that git ignores.
//!
//! What setup or a package manager installed is not the job's, unless it has been written since.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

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
    /// What setup made.
    pub installed: &'a [RepoPath],
    /// When setup has run.
    pub setup_times: &'a [Range<Timestamp>],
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
        let is_in_use = |root| environment.open.iter().any(|it| is_within(as_bytes(it), root));
        let roots = records(&listing).map(|path| path.strip_suffix(b"/").unwrap_or(path));
        let roots: Vec<_> = roots.filter(|root| !is_in_use(*root)).collect();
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
        let made: BTreeSet<_> = environment.installed.iter().map(as_bytes).collect();
        let is_setups = |path: &[u8]| ancestors(path).chain([path]).any(|it| made.contains(it));
        let injected = policy.injected.iter().map(|file| &file.path);
        let fixed = injected.chain(environment.installed).chain(environment.fixed);
        let fixed: BTreeMap<_, _> = fixed.map(|path| (as_bytes(path).to_vec(), ())).collect();
        let is_installed = |file: &[u8], time| {
            by_tools.get(file).is_some_and(|end| time <= *end)
                || (is_setups(file) && environment.setup_times.iter().any(|it| it.contains(&time)))
        };
        let stays = |file: &[u8]| {
            fixed.contains_key(file) || times.newest(file).is_some_and(|it| is_installed(file, it))
        };
        let holds_fixed = |root: &[u8]| fixed.contains_key(root) || holds(&fixed, root);

        let mut work = BTreeMap::new();
        for root in roots {
            let (staying, own): (Vec<_>, Vec<_>) = times.within(root).partition(|it| stays(it));
            if staying.is_empty() && !is_setups(root) && !holds_fixed(root) {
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

fn as_bytes(path: &RepoPath) -> &[u8] {
    path.as_str().as_bytes()
}
