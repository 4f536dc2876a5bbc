//! Validates a push from the sandbox, and forwards what is allowed to the remote.

use std::io::{self, Read};

use super::in_flight::InFlight;
use super::rewritten;
use super::wire::{Command, Push};
use crate::follow::{Comparison, Unpublished};
use crate::gitdir;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::state_file::Progress;
use crate::validate::ContentSource;
use crate::{Branch, BranchHistory, BranchName, Oid, Policy, Reason, Result, RunRepo};

/// The limit on the total size of a run's pushes on the host's disk.
const MAX_RECEIVED: u64 = 2 << 30;
const MAX_VIOLATIONS_SHOWN: usize = 20;

/// A command's outcome: the branch to update, or the reason for refusing.
type Decision = Result<Branch, String>;

/// Reads a push from `body` and returns the report.
pub(super) fn receive(
    repo: &RunRepo,
    policy: &Policy,
    in_flight: &InFlight,
    source: &dyn ContentSource,
    body: &mut impl Read,
) -> io::Result<Vec<u8>> {
    let push = Push::read(body)?;
    // Before a large push, git tries the connection with an empty one.
    if push.commands.is_empty() {
        return Ok(Vec::new());
    }
    let mut handler = PushHandler { repo, policy, in_flight, source, notes: Vec::new() };
    let mut decisions: Vec<_> = push.commands.iter().map(|c| handler.precheck(&push, c)).collect();
    if decisions.iter().any(Result::is_ok)
        && let Err(error) = handler.apply(&push, &mut decisions, body)
    {
        refuse_all(&mut decisions, &error.explain());
    }
    // Git reads no answer until it has sent everything.
    io::copy(&mut body.take(MAX_RECEIVED), &mut io::sink())?;
    let shown = |text: &String| policy.show(text.as_bytes());
    let refusals: Vec<_> = decisions.iter().map(|d| d.as_ref().err().map(shown)).collect();
    Ok(push.report(&handler.notes.iter().map(shown).collect::<Vec<_>>(), &refusals))
}

struct PushHandler<'a> {
    repo: &'a RunRepo,
    policy: &'a Policy,
    in_flight: &'a InFlight,
    source: &'a dyn ContentSource,
    notes: Vec<String>,
}

impl PushHandler<'_> {
    /// Runs the checks that need no objects.
    fn precheck(&self, push: &Push, command: &Command) -> Decision {
        let own = &self.repo.source().branch;
        let name =
            str::from_utf8(&command.name).ok().and_then(|name| name.strip_prefix("refs/heads/"));
        let name = name.and_then(|name| BranchName::new(name).ok()).filter(|name| own.covers(name));
        let why = match (name, &command.new) {
            _ if self.policy.read_only => {
                return Err("this run is read-only; answer in your final message".into());
            }
            _ if self.policy.no_push => {
                return Err(format!("this run does not push; commit on {own}"));
            }
            _ if push.uses("push-options") => "push options are not allowed",
            (_, None) => "nothing may be deleted",
            (None, _) => "this ref is not the run's",
            (Some(name), _) if name != *own && self.policy.reveals_secret(&command.name) => {
                "the name holds a secret's value"
            }
            (Some(name), Some(commit)) => return Ok(Branch { name, commit: commit.clone() }),
        };
        Err(format!("{why}; use the run's branch: git push origin HEAD:{own}"))
    }

    fn apply(
        &mut self,
        push: &Push,
        decisions: &mut [Decision],
        pack: &mut impl Read,
    ) -> Result<()> {
        let repo = self.repo;
        // The sandbox controls how fast the pack arrives, so only other packs wait for it.
        let lock = self.in_flight.lock_packs();
        let packs = gitdir::entries(&repo.dir.join("objects/pack"))?;
        let received: u64 = packs.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        repo.pack_receiver(MAX_RECEIVED.saturating_sub(received)).run_with(pack)?;
        drop(lock);

        let mut progress = repo.progress();
        for (command, decision) in push.commands.iter().zip(decisions) {
            let Ok(update) = decision else { continue };
            let (refs, original) = (repo.refs()?, update.commit.clone());
            let outcome = match self.refusal_reason(command, update, &refs, &progress) {
                Ok(None) => (self.forward(update, refs, &mut progress))
                    .and_then(|()| rewritten::announce(repo, &original, &update.commit))
                    .map(|()| None),
                other => other,
            };
            if let Some(why) = outcome.unwrap_or_else(|error| Some(error.explain())) {
                *decision = Err(why);
            }
        }
        Ok(())
    }

    /// Checks `update`, and gives it the commit that may be pushed.
    fn refusal_reason(
        &mut self,
        command: &Command,
        update: &mut Branch,
        refs: &Refs,
        progress: &Progress,
    ) -> Result<Option<String>> {
        let Branch { name, commit } = update;
        let is_runs = *name == self.repo.source().branch;
        let shown = if is_runs { progress.shown_tip(name, refs) } else { refs.branch(name) };
        if command.old.as_ref() != shown {
            return Ok(Some(format!("{name} has moved; fetch first")));
        }
        let validation = self.repo.validate(&[&*commit], refs, self.policy, self.source)?;
        if let Some((_, first)) = validation.violations().next() {
            let violations = validation.violations().take(MAX_VIOLATIONS_SHOWN);
            self.notes.extend(
                violations.map(|(commit, what)| format!("stowbox: {}: {what}", commit.short())),
            );
            self.notes.push(match first.reason {
                Reason::LfsMissing => {
                    format!("stowbox: Run `git lfs push origin HEAD`, then push to {name} again.")
                }
                Reason::Filter | Reason::Byproduct | Reason::UncertainAuthor => {
                    "stowbox: Do not push. When the run ends, all that may be pushed will be."
                        .into()
                }
                _ => format!("stowbox: Take that out of each commit, then push to {name} again."),
            });
            return Ok(Some(first.to_string()));
        }
        self.apply_commit_rules(commit, refs, progress)?;
        self.history_refusal(update, refs, &progress.history)
    }

    /// Refuses an update that would undo what someone else did to the branch.
    fn history_refusal(
        &self,
        Branch { name, commit }: &Branch,
        refs: &Refs,
        history: &BranchHistory,
    ) -> Result<Option<String>> {
        let (repo, base) = (self.repo, self.repo.base_tip(refs));
        let Some(tip) = refs.branch(name) else { return Ok(None) };
        let otherwise = "or do not push: the end of the run does that for you";
        let comparison = Comparison::new(repo, history, commit, tip, base)?;
        let rewrites_theirs = !comparison.copies().is_empty();
        if comparison.has_others_commits() || (rewrites_theirs && repo.is_on_default_branch()?) {
            return Ok(Some(format!(
                "this would drop other people's commits that this run did not push; merge \
                 origin/{name}, {otherwise}"
            )));
        }
        if *name != repo.source().branch {
            return Ok(None);
        }
        let unpublished = Unpublished::new(repo, history, commit, Some(tip), base)?;
        Ok(unpublished.newest_removed().map(|removed| {
            let removed = removed.short();
            format!(
                "someone has taken {removed} off {name}; run `git rebase --onto origin/{name} \
                 {removed}`, {otherwise}"
            )
        }))
    }

    fn apply_commit_rules(
        &mut self,
        tip: &mut Oid,
        refs: &Refs,
        progress: &Progress,
    ) -> Result<()> {
        let rewritten = self.repo.apply_commit_rules(&[tip], refs, progress)?;
        for commit in &rewritten.unsigned {
            self.notes.push(format!(
                "stowbox: {}: has another author, so it is not signed",
                commit.short()
            ));
        }
        if let Some(new) = rewritten.replacements.get(tip) {
            let (old, short) = (tip.short(), new.short());
            self.notes.push(format!(
                "stowbox: {old} is pushed as {short}, with its trailers and any signature."
            ));
            tip.clone_from(new);
        }
        Ok(())
    }

    fn forward(&mut self, update: &Branch, refs: Refs, progress: &mut Progress) -> Result<()> {
        self.notes.extend(self.repo.send(&[update], &refs, progress)?);
        self.repo.note_pushed(refs, &[update], progress)?;
        if update.name == self.repo.source().branch {
            (progress.delivered, progress.hidden) = (Some(update.commit.clone()), None);
            self.repo.save(progress)?;
        }
        Ok(())
    }
}

fn refuse_all(decisions: &mut [Decision], why: &str) {
    decisions.iter_mut().filter(|decision| decision.is_ok()).for_each(|d| *d = Err(why.to_owned()));
}
