//! Submodules. Each is a read-only repository beneath the run's, with its own mirror.
//!
//! Their addresses come from the base's `.gitmodules`, never from the project or the run's branch,
//! so an agent cannot have another repository fetched. A submodule whose remote lacks the recorded
//! commit is not checked out.

mod address;
mod declared;

use std::fs;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use self::declared::Declared;
use crate::error::At;
use crate::gitdir::{self, quoted};
use crate::mirror::{Mirror, RemoteListing};
use crate::process::Runnable;
use crate::state_file::{self, Alternate, PrivateGitDir, Progress, RepoSpec, SubmoduleEntry};
use crate::text::{printable, revisions};
use crate::trust::explain_anonymous;
use crate::{Error, Oid, Remote, Result, RunRepo, Source};

const FOLDER: &str = "submodules";
const MAX_DEPTH: usize = 8;
const MAX_COUNT: usize = 500;
const FETCHES_AT_ONCE: usize = 4;

pub(crate) struct Submodule {
    pub(crate) entry: SubmoduleEntry,
    pub(crate) repo: RunRepo,
}

impl Submodule {
    /// What `git submodule init` adds to the parent's configuration.
    pub(crate) fn registration(&self) -> String {
        let (name, url) = (quoted(&self.entry.name), quoted(self.repo.source().remote.as_str()));
        format!("[submodule {name}]\n\tactive = true\n\turl = {url}\n")
    }

    /// Returns whether the submodule's remote has each of `commits`, as far as is known.
    pub(crate) fn has_published<'a>(&'a self, commits: impl IntoIterator<Item = &'a Oid>) -> bool {
        let mirror = self.repo.host.local(self.repo.spec.alternate.git_dir());
        let unknown = mirror.args(["rev-list", "-1", "--stdin", "--not", "--all"]);
        unknown
            .run_with(revisions(commits, self.repo.source().start()))
            .is_ok_and(|found| found.is_empty())
    }
}

/// The depth and count of a recursive fetch. Both are limited, since a submodule may contain
/// itself.
#[derive(Clone, Copy)]
struct Recursion<'a> {
    /// The parent's path from the project's root, with its slash.
    prefix: &'a str,
    depth: usize,
    count: &'a AtomicUsize,
}

impl RunRepo {
    /// The submodules that were fetched for this repository, without their own.
    pub(crate) fn submodules(&self) -> Result<Vec<Submodule>> {
        let mut folders = gitdir::entries(&self.dir.join(FOLDER))?;
        folders.sort();
        let mut submodules = Vec::new();
        for dir in folders {
            if state_file::exists(&dir)? {
                let (spec, progress) = state_file::load(&dir)?;
                let entry = spec.submodule.clone();
                let is_untrusted = entry.as_ref().is_none_or(|entry| entry.is_untrusted);
                let repo = Self::at(
                    &self.git_for(&spec.source.remote, is_untrusted),
                    &dir,
                    spec,
                    progress,
                );
                submodules.extend(entry.map(|entry| Submodule { entry, repo }));
            }
        }
        Ok(submodules)
    }

    /// The submodules at every depth, each with its name in the gateway's addresses.
    pub(crate) fn served_submodules(&self) -> Result<Vec<(String, Submodule)>> {
        let mut all = self.submodules()?;
        let mut visited = 0;
        while let Some(parent) = all.get(visited) {
            all.extend(parent.repo.submodules()?);
            visited += 1;
        }
        Ok((0..).map(|number| format!("submodule-{number}.git")).zip(all).collect())
    }

    /// Fetches the submodules of the run's start, and returns a warning for each that it cannot.
    pub(crate) fn fetch_submodules(&self) -> Result<Vec<String>> {
        gitdir::remove_tree(&self.dir.join(FOLDER))?;
        self.fetch_recursively(Recursion { prefix: "", depth: 0, count: &AtomicUsize::new(0) })
    }

    fn fetch_recursively(&self, recursion: Recursion<'_>) -> Result<Vec<String>> {
        let declared = match declared::read(self) {
            Err(Error::Failed { detail, .. }) => {
                return Ok(vec![format!(
                    "{}.gitmodules cannot be read: {detail}",
                    recursion.prefix
                )]);
            }
            other => other?,
        };
        let fetch = |(number, declared): &(usize, Declared)| {
            let path = format!("{}{}", recursion.prefix, printable(&declared.path));
            match self.fetch_declared(*number, declared, recursion)? {
                Ok(repo) => repo.fetch_recursively(Recursion {
                    prefix: &format!("{path}/"),
                    depth: recursion.depth + 1,
                    ..recursion
                }),
                Err(why) => Ok(vec![format!("the submodule {path} is not checked out: {why}")]),
            }
        };
        let mut warnings = Vec::new();
        let at_once = if recursion.depth == 0 { FETCHES_AT_ONCE } else { 1 };
        for group in Vec::from_iter(declared.into_iter().enumerate()).chunks(at_once) {
            thread::scope(|scope| {
                let fetches: Vec<_> = group.iter().map(|one| scope.spawn(|| fetch(one))).collect();
                fetches.into_iter().try_for_each(|fetch| {
                    let fetched = fetch.join().unwrap_or_else(|e| std::panic::resume_unwind(e));
                    fetched.map(|more| warnings.extend(more))
                })
            })?;
        }
        Ok(warnings)
    }

    /// Fetches one submodule. The inner error says why it is unavailable; the outer one stops the
    /// run.
    fn fetch_declared(
        &self,
        number: usize,
        declared: &Declared,
        recursion: Recursion<'_>,
    ) -> Result<Result<Self, String>> {
        if recursion.depth >= MAX_DEPTH
            || recursion.count.fetch_add(1, Ordering::Relaxed) >= MAX_COUNT
        {
            return Ok(Err(format!(
                "a run gets {MAX_COUNT} submodules, {MAX_DEPTH} deep, at most"
            )));
        }
        let parent = &self.source().remote;
        let resolve = |given: SubmoduleEntry| {
            Ok((
                SubmoduleEntry { url: address::resolve(parent, &given.url)?, ..given.clone() },
                given,
            ))
        };
        let (mut entry, given) = match declared.entry.clone().and_then(resolve) {
            Ok(both) => both,
            Err(why) => return Ok(Err(why)),
        };
        let dir = self.dir.join(FOLDER).join(number.to_string());
        let mut failure = None;
        for mut remote in address::candidates(parent, &entry, self.host.credential()?.is_some()) {
            if let Ok(named) = &remote {
                entry.is_untrusted =
                    self.is_untrusted(named, |tip| declared::is_in(self, tip, &given))?;
            }
            if entry.is_untrusted {
                remote = remote.and_then(address::anonymous);
            }
            let why = match remote {
                Ok(remote) => {
                    match self.fetch_submodule(&dir, &entry, remote.clone(), &declared.commit) {
                        Ok(repo) => return Ok(Ok(repo)),
                        Err(error @ Error::Lookup(_)) => return Err(error),
                        // Another host may be gone for good, but the parent's host has just
                        // answered, so a retry can work.
                        Err(error)
                            if is_outage(&error) && remote.endpoint() == parent.endpoint() =>
                        {
                            return Err(error);
                        }
                        Err(error) if entry.is_untrusted => {
                            explain_anonymous(&error.explain(), &remote)
                        }
                        Err(error) => error.explain(),
                    }
                }
                Err(why) => why,
            };
            failure.get_or_insert(why);
        }
        Ok(Err(printable(failure.unwrap_or_default())))
    }

    fn fetch_submodule(
        &self,
        dir: &Path,
        entry: &SubmoduleEntry,
        remote: Remote,
        commit: &Oid,
    ) -> Result<Self> {
        let git = self.git_for(&remote, entry.is_untrusted);
        let listing = RemoteListing::of(&git, &remote)?;
        let mirror = Mirror::beside(self.spec.alternate.git_dir(), &remote);
        fs::create_dir_all(dir).at(dir)?;
        mirror.add_borrower(dir)?;
        let refs = mirror.update(&git, &remote, &listing)?;
        let ask = git.local(&mirror.dir).args(["cat-file", "-e", &format!("{commit}^{{commit}}")]);
        if ask.output(io::empty())?.code != 0 && !mirror.fetch_commit(&git, &remote, commit)? {
            return Err(Error::UnknownBase {
                remote: remote.to_string(),
                base: commit.to_string(),
            });
        }
        let spec = RepoSpec {
            source: Source {
                remote,
                base_branch: None,
                base_commit: Some(commit.clone()),
                branch: self.source().branch.clone(),
                continued_from: None,
            },
            alternate: Alternate::Mirror(mirror),
            format: listing.format(),
            default_branch: listing.default_branch,
            identity: self.spec.identity.clone(),
            depth: self.spec.depth,
            private_git_dir: PrivateGitDir::default(),
            submodule: Some(entry.clone()),
            fork: None,
        };
        let repo = Self::assemble(&git, dir, spec, Progress::default())?;
        repo.set_refs(&refs)?;
        repo.save(&repo.progress())?;
        Ok(repo)
    }
}

/// Returns whether git's message shows a server that is overloaded or briefly down.
fn is_outage(error: &Error) -> bool {
    const WORDS: [&str; 6] = [
        "returned error: 5",
        "returned error: 429",
        "connection reset",
        "early eof",
        "timed out",
        "no output for",
    ];
    let Error::Unreachable { detail, .. } = error else { return false };
    WORDS.iter().any(|words| detail.to_lowercase().contains(words))
}
