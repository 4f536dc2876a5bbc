//! Submodules: each is a read-only repository beneath the run's, with a mirror of its own.
//!
//! Their addresses come from the base's `.gitmodules`, never from the project or the run's branch,
//! so no agent can have a repository fetched for it. One that lacks the recorded commit is not
//! handed over at all.

mod address;
mod declared;

use std::fs;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use serde::{Deserialize, Serialize};

use self::declared::Declared;
use crate::error::At;
use crate::gitdir::{self, quoted};
use crate::host::explain_anonymous;
use crate::in_place::Cover;
use crate::ledger::{self, Lender, Progress, Setup};
use crate::mirror::{Listing, Mirror};
use crate::process::Job;
use crate::text::{printable, revisions};
use crate::{Error, Oid, Remote, Result, RunRepo, Source};

const FOLDER: &str = "submodules";
const MAX_DEPTH: usize = 8;
const MAX_COUNT: usize = 500;
const FETCHES_AT_ONCE: usize = 4;

/// Where a submodule stands in its parent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Place {
    /// Safe as a path beneath `.git/modules`.
    pub(crate) name: String,
    pub(crate) path: String,
    /// The address as `.gitmodules` has it, with a relative one resolved.
    pub(crate) url: String,
    /// It is fetched without the user's credentials.
    #[serde(default)]
    pub(crate) is_foreign: bool,
}

pub(crate) struct Submodule {
    pub(crate) place: Place,
    pub(crate) repo: RunRepo,
}

impl Submodule {
    /// What `git submodule init` adds to the parent's configuration.
    pub(crate) fn registration(&self) -> String {
        let (name, url) = (quoted(&self.place.name), quoted(self.repo.source().remote.as_str()));
        format!("[submodule {name}]\n\tactive = true\n\turl = {url}\n")
    }

    /// Tells whether the submodule's remote has each of `commits`, as far as is known.
    pub(crate) fn has_published<'a>(&'a self, commits: impl IntoIterator<Item = &'a Oid>) -> bool {
        let mirror = self.repo.host.local(self.repo.setup.lender.git_dir());
        let unknown = mirror.args(["rev-list", "-1", "--stdin", "--not", "--all"]);
        unknown
            .feed(revisions(commits, self.repo.source().start()))
            .is_ok_and(|found| found.is_empty())
    }
}

/// The limits on a tree of submodules, which may well contain itself.
#[derive(Clone, Copy)]
struct Descent<'a> {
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
            if ledger::exists(&dir)? {
                let (setup, progress) = ledger::load(&dir)?;
                let place = setup.place.clone();
                let is_foreign = place.as_ref().is_none_or(|place| place.is_foreign);
                let repo = Self::at(
                    &self.git_for(&setup.source.remote, is_foreign),
                    &dir,
                    setup,
                    progress,
                );
                submodules.extend(place.map(|place| Submodule { place, repo }));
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
        self.descend(Descent { prefix: "", depth: 0, count: &AtomicUsize::new(0) })
    }

    fn descend(&self, descent: Descent<'_>) -> Result<Vec<String>> {
        let declared = match declared::read(self) {
            Err(Error::Failed { detail, .. }) => {
                return Ok(vec![format!("{}.gitmodules cannot be read: {detail}", descent.prefix)]);
            }
            other => other?,
        };
        let fetch = |(number, declared): &(usize, Declared)| {
            let path = format!("{}{}", descent.prefix, printable(&declared.path));
            match self.fetch_declared(*number, declared, descent)? {
                Ok(repo) => repo.descend(Descent {
                    prefix: &format!("{path}/"),
                    depth: descent.depth + 1,
                    ..descent
                }),
                Err(why) => Ok(vec![format!("the submodule {path} is not checked out: {why}")]),
            }
        };
        let mut warnings = Vec::new();
        let at_once = if descent.depth == 0 { FETCHES_AT_ONCE } else { 1 };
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

    /// The inner error says why this submodule cannot be had. The outer one stops the run.
    fn fetch_declared(
        &self,
        number: usize,
        declared: &Declared,
        descent: Descent<'_>,
    ) -> Result<Result<Self, String>> {
        if descent.depth >= MAX_DEPTH || descent.count.fetch_add(1, Ordering::Relaxed) >= MAX_COUNT
        {
            return Ok(Err(format!(
                "a run gets {MAX_COUNT} submodules, {MAX_DEPTH} deep, at most"
            )));
        }
        let parent = &self.source().remote;
        let resolve = |given: Place| {
            Ok((Place { url: address::resolve(parent, &given.url)?, ..given.clone() }, given))
        };
        let (mut place, given) = match declared.place.clone().and_then(resolve) {
            Ok(both) => both,
            Err(why) => return Ok(Err(why)),
        };
        let dir = self.dir.join(FOLDER).join(number.to_string());
        let mut failure = None;
        for mut remote in address::candidates(parent, &place, self.host.credential()?.is_some()) {
            if let Ok(named) = &remote {
                place.is_foreign =
                    self.is_foreign(named, |tip| declared::is_in(self, tip, &given))?;
            }
            if place.is_foreign {
                remote = remote.and_then(address::anonymous);
            }
            let why = match remote {
                Ok(remote) => {
                    match self.fetch_submodule(&dir, &place, remote.clone(), &declared.commit) {
                        Ok(repo) => return Ok(Ok(repo)),
                        Err(error @ Error::Lookup(_)) => return Err(error),
                        // Another host may be gone for good, but the parent's has just answered.
                        Err(error)
                            if is_outage(&error) && remote.endpoint() == parent.endpoint() =>
                        {
                            return Err(error);
                        }
                        Err(error) if place.is_foreign => {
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
        place: &Place,
        remote: Remote,
        commit: &Oid,
    ) -> Result<Self> {
        let git = self.git_for(&remote, place.is_foreign);
        let listing = Listing::of(&git, &remote)?;
        let mirror = Mirror::beside(self.setup.lender.git_dir(), &remote);
        fs::create_dir_all(dir).at(dir)?;
        mirror.lend_to(dir)?;
        let refs = mirror.catch_up(&git, &remote, &listing)?;
        let ask = git.local(&mirror.dir).args(["cat-file", "-e", &format!("{commit}^{{commit}}")]);
        if ask.attempt(io::empty())?.code != 0 && !mirror.fetch_commit(&git, &remote, commit)? {
            return Err(Error::UnknownBase {
                remote: remote.to_string(),
                base: commit.to_string(),
            });
        }
        let setup = Setup {
            source: Source {
                remote,
                base_branch: None,
                base_commit: Some(commit.clone()),
                branch: self.source().branch.clone(),
                continued_from: None,
            },
            lender: Lender::Mirror(mirror),
            format: listing.format(),
            default_branch: listing.default_branch,
            identity: self.setup.identity.clone(),
            depth: self.setup.depth,
            cover: Cover::default(),
            place: Some(place.clone()),
        };
        let repo = Self::assemble(&git, dir, setup, Progress::default())?;
        repo.set_refs(&refs)?;
        repo.save(&repo.progress())?;
        Ok(repo)
    }
}

/// Says whether git's words show a server that is overloaded or down for now.
fn is_outage(error: &Error) -> bool {
    const WORDS: [&str; 6] = [
        "returned error: 5",
        "returned error: 429",
        "connection reset",
        "early eof",
        "timed out",
        "nothing happened for",
    ];
    let Error::Unreachable { detail, .. } = error else { return false };
    WORDS.iter().any(|words| detail.to_lowercase().contains(words))
}
