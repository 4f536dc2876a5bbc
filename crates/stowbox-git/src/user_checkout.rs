//! Brings a thread's branch into the user's own checkout.
//!
//! Nothing of the user's is dropped: where it would be, the checkout stays as it is. No hook runs,
//! since the branch may have changed the scripts that the hooks call.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::host::{HostCommand, transport_error};
use crate::process::Runnable;
use crate::text::revisions;
use crate::{BranchName, Error, HostGit, Oid, Remote, Result};

/// A working tree of the user's.
pub struct UserCheckout {
    git: HostGit,
    top: PathBuf,
}

/// The outcome of [`UserCheckout::switch`].
#[derive(Debug, Clone, Serialize)]
pub struct Switched {
    /// The branch that is now checked out.
    pub branch: BranchName,
    /// Its tip.
    pub commit: Oid,
    /// Its earlier tip, if the thread has since replaced that.
    pub replaced: Option<Oid>,
}

impl UserCheckout {
    /// Opens the working tree whose top folder is `top`.
    pub fn new(git: HostGit, top: &Path) -> Self {
        Self { git, top: top.to_owned() }
    }

    /// Fetches `branch` of `remote` or of its `fork`, and switches to it. The thread has `pushed`
    /// these commits.
    pub fn switch(
        &self,
        (remote, fork): (&Remote, Option<&Remote>),
        branch: &BranchName,
        pushed: &[Oid],
    ) -> Result<Switched> {
        let local = self.resolve(&branch.to_ref())?;
        self.check_is_free(branch)?;
        let mut published = pushed.to_vec();
        let (tip, source) = if self.is(remote)? {
            let missing =
                || Error::Missing { remote: remote.to_string(), what: branch.to_string() };
            (local.clone().ok_or_else(missing)?, None)
        } else {
            let (source, url) = match fork {
                None => self.source_for(remote)?,
                // A clone of the parent will do, and git takes a URL in place of a remote's name.
                Some(fork) => (self.source_for(fork)).or_else(|_| {
                    self.source_for(remote).map(|_| (fork.to_string(), fork.clone()))
                })?,
            };
            (self.fetch(&source, (&url, remote), branch, &mut published)?, Some(source))
        };

        let (commit, replaced) = match local {
            Some(local) => {
                self.check_none_is_removed(branch, (&local, &tip), pushed, &published)?;
                self.advance(branch, local, tip, &published)?
            }
            None => (tip, None),
        };
        let detached = ["rev-list", "-1", "--ignore-missing", "HEAD", "--not", commit.as_str()];
        if !self.git(&detached).args(["--branches", "--remotes", "--tags"]).run()?.is_empty() {
            return Err(refusal(
                branch,
                "HEAD has commits that no branch has",
                "Give them one with `git branch NAME`.",
            ));
        }
        let switch = ["switch", "--no-overwrite-ignore", "--no-track", "-C", branch.as_str()];
        let switched = self.git(&switch).arg(commit.as_str()).output(io::empty())?;
        if switched.code != 0 {
            return Err(refusal(branch, &switched.detail(), "Nothing was changed."));
        }
        for (key, value) in
            source.iter().flat_map(|it| [("remote", it.clone()), ("merge", branch.to_ref())])
        {
            self.git(&["config", &format!("branch.{branch}.{key}"), &value]).run()?;
        }
        Ok(Switched { branch: branch.clone(), commit, replaced })
    }

    /// Refuses to leave behind a commit of the user's that the remote's branch once had.
    fn check_none_is_removed(
        &self,
        branch: &BranchName,
        (local, tip): (&Oid, &Oid),
        pushed: &[Oid],
        published: &[Oid],
    ) -> Result<()> {
        // One that was only rebased is still there.
        let mut removed =
            self.list(&["--right-only", "--cherry-pick", &format!("{tip}...{local}")], &[])?;
        if removed.is_empty() {
            return Ok(());
        }
        let unpublished = self.list(&[local.as_str(), &format!("^{tip}")], published)?;
        removed.retain(|commit| !unpublished.contains(commit));

        // The thread may commit under the user's address, and may have built on the user's commits.
        let made_here = "--grep-reflog=^(commit|cherry-pick|revert|am)[ :]";
        let mut own = self.list(&["--walk-reflogs", "-E", made_here, &branch.to_ref()], &[])?;
        let address = self.git(&["config", "user.email"]).output(io::empty())?.stdout;
        let committer = format!("--committer=<{}>", String::from_utf8_lossy(&address).trim());
        own.extend(
            self.list(&["-F", "-i", &committer, local.as_str(), &format!("^{tip}")], pushed)?,
        );

        let Some(commit) = removed.iter().find(|commit| own.contains(commit)) else {
            return Ok(());
        };
        let reason = format!("your commit {} was removed from the remote's branch", commit.short());
        let hint =
            format!("Keep it with `git branch -m {branch} {branch}-mine`, then run this again.");
        Err(refusal(branch, &reason, &hint))
    }

    /// Lists the commits that `arguments` select, less those that `known` reach.
    fn list(&self, arguments: &[&str], known: &[Oid]) -> Result<Vec<Oid>> {
        let list = self.git(&["rev-list", "--ignore-missing"]).args(arguments);
        let list = list.args(["--stdin", "--"]).run_with(revisions([], known))?;
        Ok(list.split(|byte| *byte == b'\n').filter_map(Oid::parse).collect())
    }

    /// Returns where the branch moves from `local`, and `local` if it is then left behind.
    fn advance(
        &self,
        branch: &BranchName,
        local: Oid,
        tip: Oid,
        published: &[Oid],
    ) -> Result<(Oid, Option<Oid>)> {
        let beyond = |known: &[Oid]| {
            self.list(&[local.as_str(), &format!("^{tip}")], known).map(|it| it.len())
        };
        let (ahead, own) = (beyond(&[])?, beyond(published)?);
        if own == 0 {
            return Ok((tip, (ahead > 0).then_some(local)));
        }
        let has_tip = ["merge-base", "--is-ancestor", tip.as_str(), local.as_str()];
        if own == ahead && self.git(&has_tip).test()? {
            return Ok((local, None));
        }
        let reason = "it has commits of yours, and the remote's branch has changed since";
        let rebase = format!("git rebase --onto {} {branch}~{own} {branch}", tip.short());
        Err(refusal(branch, reason, &format!("Move them onto it with `{rebase}`.")))
    }

    /// Returns the branch's tip, and adds to `published` the tips that it was seen to have before.
    fn fetch(
        &self,
        source: &str,
        (url, wanted): (&Remote, &Remote),
        branch: &BranchName,
        published: &mut Vec<Oid>,
    ) -> Result<Oid> {
        let name = if source == url.as_str() { "stowbox-fork" } else { source };
        let tracking = format!("refs/remotes/{name}/{branch}");
        let reflog =
            self.git(&["rev-list", "--walk-reflogs", &tracking, "--"]).output(io::empty())?;
        published.extend(reflog.stdout.split(|byte| *byte == b'\n').filter_map(Oid::parse));
        published.extend(self.resolve(&tracking)?);

        // The run's token goes only to the run's own origin.
        let git = match url.http_origin() == wanted.http_origin() {
            true => self.git.clone(),
            false => self.git.clone().with_credential(|| Ok(None)),
        };
        let fetched = (git.transport(&self.top, url)?.in_checkout(&self.top))
            .args(["fetch", "--progress", "--no-tags", "--no-recurse-submodules", "--", source])
            .arg(format!("+{}:{tracking}", branch.to_ref()))
            .run_remote(url)?;
        if fetched.stderr.contains("couldn't find remote ref") {
            return Err(Error::Missing { remote: url.to_string(), what: branch.to_string() });
        }
        if fetched.code != 0 {
            return Err(transport_error(url, &fetched));
        }
        self.resolve(&tracking)?.ok_or_else(|| Error::bad_output("git fetch"))
    }

    /// Returns the name and the address of the checkout's remote for `wanted`.
    fn source_for(&self, wanted: &Remote) -> Result<(String, Remote)> {
        let listing = self.git(&["remote", "--verbose"]).run()?;
        let listing = String::from_utf8_lossy(&listing);
        let remotes = listing.lines().filter_map(|line| {
            let (name, url) = line.rsplit_once(" (fetch)")?.0.split_once('\t')?;
            Some((name.to_owned(), Remote::parse(url, &self.top).ok()?.0))
        });
        let remotes = Vec::from_iter(remotes);
        let is_it = |url: &Remote| wanted.is_named_by(url.as_str(), &self.top);
        // An SSH alias hides the host's name.
        let may_be_it = |url: &Remote| {
            url.ssh_target().is_some() && url.repository_path() == wanted.repository_path()
        };
        let found = remotes.iter().find(|(_, url)| is_it(url));
        let found = found.or_else(|| remotes.iter().find(|(_, url)| may_be_it(url)));
        found.cloned().ok_or_else(|| Error::NotAClone { remote: wanted.to_string() })
    }

    /// Returns whether `remote` is this very repository, through any of its working trees.
    fn is(&self, remote: &Remote) -> Result<bool> {
        let git_dir = |folder: &Path| {
            let ask = self.git.configured(folder).in_checkout(folder);
            ask.args(["rev-parse", "--path-format=absolute", "--git-common-dir"]).run()
        };
        Ok(remote.is_local()
            && git_dir(Path::new(remote.as_str())).ok() == Some(git_dir(&self.top)?))
    }

    /// Git before 2.44 would move a branch under another working tree.
    fn check_is_free(&self, branch: &BranchName) -> Result<()> {
        let ask = ["for-each-ref", "--format=%(if)%(HEAD)%(then)%(else)%(worktreepath)%(end)"];
        let other = self.git(&ask).arg(branch.to_ref()).run()?;
        match String::from_utf8_lossy(&other).trim() {
            "" => Ok(()),
            other => {
                Err(refusal(branch, &format!("it is checked out in {other}"), "Run this there."))
            }
        }
    }

    fn resolve(&self, name: &str) -> Result<Option<Oid>> {
        let ask = self.git(&["rev-parse", "--quiet", "--verify", name]);
        Ok(Oid::parse(ask.output(io::empty())?.stdout))
    }

    fn git(&self, args: &[&str]) -> HostCommand {
        self.git.configured(&self.top).in_checkout(&self.top).args(args)
    }
}

fn refusal(branch: &BranchName, reason: &str, hint: &str) -> Error {
    Error::CannotCheckOut { branch: branch.to_string(), reason: reason.into(), hint: hint.into() }
}
