//! Sends commits to the remote, and confirms that it holds them.
//!
//! Every push uses a lease, so a commit that someone else pushed meanwhile is never dropped.
//! Delivery is confirmed by listing the remote, not by the push's response, so a lost response or a
//! repeated push is harmless.

use std::collections::BTreeSet;

use crate::follow::{added, dropped};
use crate::git_sandbox::pipe;
use crate::host::transport_error;
use crate::process::Output;
use crate::refs::Refs;
use crate::state_file::{Alternate, Progress};
use crate::{Branch, BranchName, Delivery, Diverted, Dropped, Error, Oid, Rescue, Result, RunRepo};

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
    /// Delivers what a rescue gathered. With no commits, it asks the remote nothing.
    ///
    /// The work replaces the thread's own commits that it lacks, and is merged with other people's.
    /// If those conflict, it goes to a side branch. After an error that
    /// [is temporary](Error::is_temporary), call it again.
    pub fn push(&self, rescue: &Rescue) -> Result<Delivery> {
        self.deliver(rescue, rescue.unfinished.is_some())
    }

    /// As [`Self::push`], for a job that did not end well. It may have dropped commits by accident,
    /// so those go to a side branch.
    pub fn push_incomplete(&self, rescue: &Rescue) -> Result<Delivery> {
        self.deliver(rescue, true)
    }

    fn deliver(&self, rescue: &Rescue, is_incomplete: bool) -> Result<Delivery> {
        if !rescue.has_commits() {
            return Ok(Delivery::default());
        }
        let mut progress = self.progress();
        let mut refs = self.refs()?;
        let mut may_force = !self.is_on_default_branch()?;
        for _ in 0..ROUNDS {
            self.observe(&refs, &mut progress.history)?;
            let mut delivery = self.choose_branches(rescue, &refs, &progress, may_force)?;
            self.account_for(&mut delivery, rescue, &refs, &progress)?;
            if is_incomplete {
                self.keep_replaced(&mut delivery, &refs)?;
            }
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
            // The push's own listing is the first news of a merge while the run went on.
            let offered = self.offered_tip(&listing.refs, &progress);
            if let Some(offered) = offered.filter(|_| rescue.commit.is_some()) {
                let fresh = self.update(listing.clone())?;
                if self.note_late_merge(&offered, &fresh, &mut progress.history)? {
                    refs = fresh;
                    continue;
                }
            }
            if wanted.iter().all(|branch| held(&listing.refs, branch)) {
                self.note_pushed(refs, &wanted, &mut progress)?;
                if delivery.diverted.is_none() && rescue.commit.is_some() {
                    progress.delivered.clone_from(&rescue.commit);
                    progress.last_delivery = delivery.head.as_ref().map(|it| it.commit.clone());
                }
                self.save(&progress)?;
                return Ok(delivery);
            }
            if wanted.iter().all(|b| listing.refs.branch(&b.name) == refs.branch(&b.name)) {
                // A remote that forbids force gets a commit that takes the changes back.
                if matches!(sent, Err(Error::Rejected { .. })) && self.forces(&updates, &refs)? {
                    may_force = false;
                    continue;
                }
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
        may_force: bool,
    ) -> Result<Delivery> {
        let branch = &self.source().branch;
        let mut delivery = Delivery::default();
        for side in &rescue.side_branches {
            delivery.side_branches.push(self.choose_side_branch(&side.name, &side.commit, refs)?);
        }
        let Some(work) = &rescue.commit else { return Ok(delivery) };
        delivery.head = Some(match self.follow(work, refs, &progress.history, may_force)? {
            Some(commit) if commit == *work => Branch { name: branch.clone(), commit },
            Some(made) => {
                let rewritten = self.apply_commit_rules(&[&made], refs, progress)?;
                Branch { name: branch.clone(), commit: rewritten.replacement(&made).clone() }
            }
            None => {
                delivery.diverted = Some(Diverted::Conflict);
                self.choose_side_branch(&branch.side("rescue"), work, refs)?
            }
        });
        Ok(delivery)
    }

    /// Adds to `delivery` which commits leave the run's branch, and which stowbox has made.
    fn account_for(
        &self,
        delivery: &mut Delivery,
        rescue: &Rescue,
        refs: &Refs,
        progress: &Progress,
    ) -> Result<()> {
        let head = delivery.head.as_ref().filter(|_| delivery.diverted.is_none());
        let Some((Branch { name, commit }, work)) = head.zip(rescue.commit.as_ref()) else {
            return Ok(());
        };
        let (history, base) = (&progress.history, self.base_tip(refs));
        for old in BTreeSet::from_iter(progress.replaced.iter().chain(refs.branch(name))) {
            delivery.replaced.extend(dropped(self, history, old, commit, base)?);
        }
        delivery.removed = dropped(self, history, work, commit, base)?;
        let was_resumed = !progress.inherited.is_empty();
        if was_resumed || commit != work {
            let known = base.into_iter().chain(self.source().start());
            delivery.added = added(self, name, commit, known)?;
        }
        Ok(())
    }

    fn keep_replaced(&self, delivery: &mut Delivery, refs: &Refs) -> Result<()> {
        for Dropped { tip, .. } in &delivery.replaced {
            if delivery.side_branches.iter().all(|side| side.commit != *tip) {
                let name = self.source().branch.side(&format!("previous-{}", tip.short()));
                delivery.side_branches.push(self.choose_side_branch(&name, tip, refs)?);
            }
        }
        Ok(())
    }

    /// Returns `name` with a tip that contains `commit`, or another name if the two have diverged.
    fn choose_side_branch(&self, name: &BranchName, commit: &Oid, refs: &Refs) -> Result<Branch> {
        let commit = match refs.branch(name) {
            None => commit,
            Some(tip) if self.contains(commit, tip)? => commit,
            Some(tip) if self.contains(tip, commit)? => tip,
            Some(_) => {
                let name = BranchName::new(format!("{name}-{}", commit.short()))?;
                return self.choose_side_branch(&name, commit, refs);
            }
        };
        Ok(Branch { name: name.clone(), commit: commit.clone() })
    }

    /// Returns whether any of `updates` is not a fast-forward.
    fn forces(&self, updates: &[&Branch], refs: &Refs) -> Result<bool> {
        updates.iter().try_fold(false, |found, update| match refs.branch(&update.name) {
            Some(tip) if !found => Ok(!self.contains(&update.commit, tip)?),
            _ => Ok(found),
        })
    }

    /// Pushes each branch with a lease on its tip in `refs`, and returns the remote's messages.
    pub(crate) fn send(
        &self,
        updates: &[&Branch],
        refs: &Refs,
        progress: &mut Progress,
    ) -> Result<Vec<String>> {
        for update in updates {
            self.note_update(update, refs, progress)?;
            progress
                .branches
                .entry(update.name.clone())
                .or_default()
                .sent
                .insert(update.commit.clone());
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
    pub(crate) fn note_pushed(
        &self,
        mut refs: Refs,
        branches: &[&Branch],
        progress: &mut Progress,
    ) -> Result<()> {
        refs.0.extend(branches.iter().map(|branch| (branch.name.to_ref(), branch.commit.clone())));
        self.set_refs(&refs)?;
        self.observe(&refs, &mut progress.history).map(drop)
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
        // Gitea frames its message with such lines.
        .filter(|line| line != "error:")
        .collect()
}
