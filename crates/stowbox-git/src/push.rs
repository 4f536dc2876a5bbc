//! Sends commits to the remote, and confirms that it holds them.
//!
//! Every push uses a lease, so a commit that someone else pushed meanwhile is never dropped.
//! Delivery is confirmed by listing the remote, not by the push's response, so a lost response or a
//! repeated push is harmless.

use std::io;

use crate::git_sandbox::pipe;
use crate::host::transport_error;
use crate::process::{Output, Runnable};
use crate::refs::Refs;
use crate::state_file::{Alternate, Progress};
use crate::{Branch, BranchName, Delivery, Diverted, Error, Oid, Rescue, Result, RunRepo};

/// The most tries when someone else keeps moving the branch.
const ROUNDS: usize = 4;

/// The receive-pack command for a local checkout. It leaves the working tree, index and `HEAD`
/// alone, whatever the checkout's settings say.
const CHECKOUT_RECEIVER: &str = "git -c receive.denyCurrentBranch=refuse receive-pack";
/// The receive-pack command that runs no hooks. A folder's hooks may be files in its working tree,
/// which the agent can write. An API caller may have written any repository that it can name.
const NO_HOOKS_RECEIVER: &str = "git -c receive.denyCurrentBranch=refuse -c core.hooksPath=/dev/null \
    -c core.fsmonitor=false -c core.alternateRefsCommand=true -c receive.autogc=false receive-pack";

impl RunRepo {
    /// Delivers what a rescue gathered, without force. With no commits, it asks the remote nothing.
    ///
    /// If others pushed to the run's branch, the work is merged on top; where that fails, it goes
    /// to a side branch. After an error that [is temporary](Error::is_temporary), call it again.
    pub fn push(&self, rescue: &Rescue) -> Result<Delivery> {
        if !rescue.has_commits() {
            return Ok(Delivery::default());
        }
        let mut progress = self.progress();
        let mut refs = self.refs()?;
        for _ in 0..ROUNDS {
            let delivery = self.choose_branches(rescue, &refs, &progress)?;
            let wanted: Vec<_> = delivery.head.iter().chain(&delivery.side_branches).collect();
            let held =
                |refs: &Refs, branch: &Branch| refs.branch(&branch.name) == Some(&branch.commit);
            let updates: Vec<_> = wanted.iter().copied().filter(|b| !held(&refs, b)).collect();
            let sent = if updates.is_empty() {
                Ok(())
            } else {
                self.send(&updates, &refs, &mut progress).map(drop)
            };

            let listing = match self.list_remote() {
                Ok(listing) => listing,
                Err(error) => return Err(sent.err().unwrap_or(error)),
            };
            if wanted.iter().all(|branch| held(&listing.refs, branch)) {
                self.note_pushed(refs, &wanted)?;
                if delivery.diverted.is_none() && rescue.commit.is_some() {
                    progress.delivered.clone_from(&rescue.commit);
                    self.save(&progress)?;
                }
                return Ok(delivery);
            }
            if wanted.iter().all(|b| listing.refs.branch(&b.name) == refs.branch(&b.name)) {
                sent?;
                break;
            }
            refs = self.update(listing)?;
        }
        let source = self.source();
        Err(Error::Unconfirmed {
            remote: source.remote.to_string(),
            branch: source.branch.to_string(),
        })
    }

    /// Chooses the branch for each commit, given the remote's `refs`.
    fn choose_branches(
        &self,
        rescue: &Rescue,
        refs: &Refs,
        progress: &Progress,
    ) -> Result<Delivery> {
        let branch = &self.source().branch;
        let mut delivery = Delivery::default();
        for side in &rescue.side_branches {
            delivery.side_branches.push(self.choose_side_branch(&side.name, &side.commit, refs)?);
        }
        let Some(commit) = &rescue.commit else { return Ok(delivery) };
        delivery.head = self.advance(branch, commit, refs)?;
        let (None, Some(tip)) = (&delivery.head, refs.branch(branch)) else { return Ok(delivery) };

        let continued = self.source().continued_from.as_ref().filter(|_| !progress.behind);
        let (diverted, label) = match progress.delivered.as_ref().or(continued) {
            Some(earlier) if !self.contains(commit, earlier)? => (Diverted::Rewound, "rewound"),
            _ => match self.merge(tip, commit)? {
                Some(merge) => {
                    let rewritten = self.apply_commit_rules(&[&merge], refs, progress)?;
                    let commit = rewritten.replacement(&merge).clone();
                    delivery.head = Some(Branch { name: branch.clone(), commit });
                    return Ok(delivery);
                }
                None => (Diverted::Conflict, "rescue"),
            },
        };
        delivery.head = Some(self.choose_side_branch(&branch.side(label), commit, refs)?);
        delivery.diverted = Some(diverted);
        Ok(delivery)
    }

    /// Returns the tip that `name` has once it contains `commit`, or `None` if the two have
    /// diverged.
    fn advance(&self, name: &BranchName, commit: &Oid, refs: &Refs) -> Result<Option<Branch>> {
        let commit = match refs.branch(name) {
            None => commit,
            Some(tip) if self.contains(commit, tip)? => commit,
            Some(tip) if self.contains(tip, commit)? => tip,
            Some(_) => return Ok(None),
        };
        Ok(Some(Branch { name: name.clone(), commit: commit.clone() }))
    }

    fn choose_side_branch(&self, name: &BranchName, commit: &Oid, refs: &Refs) -> Result<Branch> {
        match self.advance(name, commit, refs)? {
            Some(branch) => Ok(branch),
            None => self.choose_side_branch(
                &BranchName::new(format!("{name}-{}", commit.short()))?,
                commit,
                refs,
            ),
        }
    }

    /// Merges `ours` onto `theirs`. Gives `None` for a conflict, and with a git older than 2.38.
    fn merge(&self, theirs: &Oid, ours: &Oid) -> Result<Option<Oid>> {
        let (theirs, ours) = (theirs.as_str(), ours.as_str());
        let merged = self.git(&["merge-tree", "--write-tree", theirs, ours]).output(io::empty())?;
        let Some(tree) = Oid::parse(&merged.stdout).filter(|_| merged.code == 0) else {
            return Ok(None);
        };
        let commit = self.git(&["commit-tree", tree.as_str(), "-p", theirs, "-p", ours]);
        let commit =
            self.spec.identity.variables().iter().fold(commit, |call, (k, v)| call.env(k, v));
        commit
            .oid(format!("Merge the run's work into {}\n", self.source().branch).as_bytes())
            .map(Some)
    }

    /// Returns the commit that no push to `branch` may drop: the newest tip that this run did not
    /// send.
    pub(crate) fn protected_tip<'a>(
        branch: &BranchName,
        refs: &'a Refs,
        progress: &'a Progress,
    ) -> Option<&'a Oid> {
        match (refs.branch(branch)?, progress.branches.get(branch)) {
            (tip, Some(pushes)) if pushes.sent.contains(tip) => pushes.protected_tip.as_ref(),
            (tip, _) => Some(tip),
        }
    }

    /// Pushes each branch with a lease on its tip in `refs`, and returns the remote's messages.
    pub(crate) fn send(
        &self,
        updates: &[&Branch],
        refs: &Refs,
        progress: &mut Progress,
    ) -> Result<Vec<String>> {
        for Branch { name, commit } in updates {
            let protected_tip = Self::protected_tip(name, refs, progress).cloned();
            let pushes = progress.branches.entry(name.clone()).or_default();
            pushes.protected_tip = protected_tip;
            pushes.sent.insert(commit.clone());
        }
        self.save(progress)?;

        let tips: Vec<_> = updates.iter().map(|branch| &branch.commit).collect();
        self.upload(&tips, refs)?;

        let (git, mut from) = (self.remote_git(), self.dir.as_path());
        if self.owner().is_some_and(|owner| owner.has_access) {
            // The owner cannot read the run's repository, so the owner's repository pushes to
            // itself.
            from = self.spec.alternate.git_dir();
            let pack = self.pack(tips, &self.published(refs), &[])?;
            pipe(pack, git.local(from).args(["unpack-objects", "-q"]))?;
        }
        let remote = self.push_remote();
        let receiver = match self.spec.alternate {
            Alternate::Folder(_) => Some(NO_HOOKS_RECEIVER),
            Alternate::Mirror(_) if !remote.is_local() => None,
            Alternate::Mirror(_) if git.acts_for_api_caller() || self.has_had_sandbox() => {
                Some(NO_HOOKS_RECEIVER)
            }
            Alternate::Mirror(_) => Some(CHECKOUT_RECEIVER),
        };
        let lease = |Branch { name, .. }: &&Branch| {
            format!(
                "--force-with-lease={}:{}",
                name.to_ref(),
                refs.branch(name).map_or("", Oid::as_str)
            )
        };
        let output = (git.transport(from, remote)?)
            .config("push.pushOption", "")
            .args(["push", "--porcelain", "--progress", "--no-verify", "--no-signed"])
            .args(["--no-follow-tags", "--recurse-submodules=no"])
            .args(receiver.map(|command| format!("--receive-pack={command}")))
            .args(updates.iter().map(lease))
            .args(["--", remote.as_str()])
            .args(
                updates.iter().map(|branch| format!("{}:{}", branch.commit, branch.name.to_ref())),
            )
            .run_remote(remote)?;
        if output.code == 0 { Ok(remote_messages(&output)) } else { Err(self.push_error(&output)) }
    }

    /// Returns whether the remote is a checkout whose files a sandbox could write. Its hooks, and
    /// the settings that it includes, may be among those files or run them.
    fn has_had_sandbox(&self) -> bool {
        let folder = std::path::Path::new(self.source().remote.as_str());
        let checkout = folder.parent().filter(|_| folder.ends_with(".git")).unwrap_or(folder);
        checkout.join(".git").exists()
            && self.host.access().is_some_and(|access| access.has_had_sandbox(checkout))
    }

    /// Records branches that the remote is known to hold, without fetching them back.
    pub(crate) fn note_pushed(&self, mut refs: Refs, branches: &[&Branch]) -> Result<()> {
        refs.0.extend(branches.iter().map(|branch| (branch.name.to_ref(), branch.commit.clone())));
        self.set_refs(&refs)
    }

    fn push_error(&self, output: &Output) -> Error {
        const TEMPORARY: [&str; 6] = [
            "stale info",
            "File exists",
            "unpacker error",
            "[remote failure]",
            "Internal Server Error",
            "Unable to determine if workflow can be created",
        ];
        let source = self.source();
        let report = String::from_utf8_lossy(&output.stdout);
        let refused = report.lines().find_map(|line| line.strip_prefix("!\t")?.split_once('\t'));
        let too_large = output.stderr.contains("HTTP 413").then_some(("", "the push is too large"));
        let Some((refspec, summary)) = refused.or(too_large) else {
            return transport_error(self.push_remote(), output);
        };

        let remote = self.push_remote().to_string();
        let mut messages = remote_messages(output);
        messages.push(crate::text::printable(summary));
        let detail = messages.join("; ");
        if TEMPORARY.iter().any(|words| detail.contains(words)) {
            return Error::Unreachable { remote, detail };
        }
        let named = refspec.split_once(":refs/heads/").and_then(|(_, name)| name.parse().ok());
        let branch = named.as_ref().unwrap_or(&source.branch).to_string();
        Error::Rejected { remote, branch, detail }
    }
}

fn remote_messages(output: &Output) -> Vec<String> {
    let messages = output.messages();
    messages
        .iter()
        .filter_map(|line| Some(line.strip_prefix("remote:")?.trim().to_owned()))
        .collect()
}
