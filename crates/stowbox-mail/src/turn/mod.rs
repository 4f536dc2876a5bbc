//! One mail's turn: runs its command or its agent, and records the replies.

mod commands;
mod prompt;

use std::time::Duration;

use stowbox_engine::mail::{Incoming, IncomingState, OutgoingState, Thread};
use stowbox_engine::{
    AgentKind, AgentSettings, Ending, Error, ErrorKind, Record, Result, Resume, RunId, RunOptions,
    RunRequest,
};

use crate::memory;
use crate::outbox::{FinishedTurn, PendingMail};
use crate::util::if_found;
use crate::worker::Worker;
use commands::MailCommand;

/// A run whose keeper or sandbox died is retried, up to this many runs in all.
const MAX_RUNS: u32 = 3;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Worker<'_> {
    /// Advances a mail: to answered or failed, or back to waiting.
    pub(crate) fn take_turn(&mut self, mut mail: Incoming) -> Result<()> {
        let mut thread = self.store.thread(mail.thread.as_deref().unwrap_or_default())?;
        if mail.state == IncomingState::Waiting {
            self.workspace.set_up()?;
            self.log.warn_on_error(memory::seed(&self.workspace, &self.mailbox.account));
            if let Some(command) = MailCommand::of(&mail) {
                let text = self.run_command(command, &mut thread)?;
                let reply = PendingMail::reply(self.mailbox, &mail, &mail.id, text);
                mail.state = IncomingState::Answered;
                return self.record_outcome(&mail, &thread, vec![reply]);
            }
            // The run's id is stored before the run starts, so that no crash can start two runs.
            (mail.state, mail.run) = (IncomingState::Running, Some(RunId::random()?));
            mail.attempts += 1;
            self.mailbox
                .effect("mail-claim", || self.store.durably(|| self.store.save_incoming(&mail)))?;
        }
        (self.log.notes)(&format!("Answering {:?} from {}", mail.subject, mail.from));

        let id = mail.run.clone().map_or_else(RunId::random, Ok)?;
        match self.start(&id, &mail, &thread)? {
            Ok(()) => {
                let record = self.wait_for(&id)?;
                self.follow_run(mail, thread, &record)
            }
            Err(error)
                if matches!(
                    error.kind,
                    ErrorKind::Conflict | ErrorKind::Full | ErrorKind::Temporary
                ) =>
            {
                let message = format!("{:?} from {} has to wait: {error}", mail.subject, mail.from);
                (mail.state, mail.run) = (IncomingState::Waiting, None);
                mail.attempts -= 1;
                self.store.save_incoming(&mail).and(Err(Error { message, ..error }))
            }
            Err(error) => {
                (mail.state, mail.run) = (IncomingState::Failed, None);
                mail.reason = Some(format!("the run could not start: {}", error.explained()));
                self.record_outcome(&mail, &thread, self.failure_replies(&mail))
            }
        }
    }

    fn agent_settings(&self) -> Result<AgentSettings> {
        let workspace = &self.mailbox.account.workspace;
        Ok(self.mailbox.engine.requests().defaults_on(None, Some(workspace))?.job.agent_settings)
    }

    fn agent(&self) -> Result<AgentKind> {
        Ok(self.agent_settings()?.name.unwrap_or(AgentKind::Claude))
    }

    /// Starts the run unless it exists. The inner error says why the run was refused.
    fn start(&self, id: &RunId, mail: &Incoming, thread: &Thread) -> Result<Result<()>> {
        let exists =
            || if_found(self.mailbox.engine.runs().get(id.as_str())).map(|record| record.is_some());
        if exists()? {
            return Ok(Ok(()));
        }
        let failures = self.store.untold_failures()?;
        let original = self.store.content(&mail.id)?.unwrap_or_default();
        let started = self.request(mail, thread).and_then(|mut request| {
            let trigger = prompt::trigger(&self.mailbox.account, mail, &original, &failures);
            request.internal.trigger = Some(trigger);
            self.mailbox.effect("mail-start", || self.mailbox.start_run(id, request))
        });
        if started.is_ok() {
            failures.iter().try_for_each(|failure| self.store.mark_told(&failure.id))?;
        }
        Ok(if exists()? { Ok(()) } else { started.map(drop) })
    }

    fn request(&self, mail: &Incoming, thread: &Thread) -> Result<RunRequest> {
        let mut request = self.mailbox.engine.requests().for_run_as_configured(RunOptions {
            task: Some(prompt::task(mail)),
            agent: Some(self.agent()?),
            workspace: Some(self.mailbox.account.workspace.clone()),
            labels: [("mail".into(), mail.id.clone())].into(),
            ..RunOptions::default()
        })?;
        request.job.resume = thread.conversation_id.clone().map(Resume::Session);
        if request.git.repo.is_some() {
            request.git.branch = thread.branch.as_ref().and_then(|branch| branch.parse().ok());
        }
        Ok(request)
    }

    fn wait_for(&mut self, id: &RunId) -> Result<Record> {
        loop {
            let record = self.mailbox.wait_for_run(id, POLL_INTERVAL, self.log.notes)?;
            if record.state.is_over() {
                return Ok(record);
            }
            self.send_due()?;
        }
    }

    fn follow_run(
        &mut self,
        mut mail: Incoming,
        mut thread: Thread,
        record: &Record,
    ) -> Result<()> {
        self.collect(Some(FinishedTurn { mail: &mail, began_at: record.created_at }))?;
        thread.conversation_id = record.conversation_id.clone().or(thread.conversation_id);
        thread.branch = thread.branch.or(record.branch.as_ref().map(ToString::to_string));

        let mut written = self.store.caused_by(&mail.id)?;
        written.retain(|it| it.file.is_some());
        let (refused, good): (Vec<_>, Vec<_>) = written
            .into_iter()
            .partition(|it| it.state == OutgoingState::Failed && it.attempts == 0);
        let has_replied = (good.iter().flat_map(|it| it.to.iter().chain(&it.cc)))
            .any(|address| *address == mail.from || Some(address) == mail.reply_to.as_ref());

        mail.reason = record.draft_reason().map(|reason| match &record.error {
            Some(error) if record.ending == Some(Ending::StartFailed) => {
                format!("{reason}: {}", error.explained())
            }
            _ => reason,
        });
        let was_cut_off = matches!(record.ending, Some(Ending::KeeperDied | Ending::SandboxDied));
        let (state, replies) = match (&mail.reason, has_replied) {
            (None, false) => {
                let text = prompt::final_reply(record, &refused);
                (
                    IncomingState::Answered,
                    vec![PendingMail::reply(self.mailbox, &mail, &mail.id, text)],
                )
            }
            (Some(_), false) if was_cut_off && mail.attempts < MAX_RUNS => {
                (IncomingState::Waiting, Vec::new())
            }
            (Some(_), false) => (IncomingState::Failed, self.failure_replies(&mail)),
            (Some(_), true) if !was_cut_off => {
                (IncomingState::Answered, vec![self.failure_notice(&mail)])
            }
            (_, true) => (IncomingState::Answered, Vec::new()),
        };
        mail.state = state;
        self.record_outcome(&mail, &thread, replies)
    }

    /// Returns the failure replies: the cause for the owner, and a bare notice for any other
    /// sender.
    fn failure_replies(&self, mail: &Incoming) -> Vec<PendingMail> {
        let account = &self.mailbox.account;
        let mut replies = vec![self.failure_notice(mail)];
        if mail.from != account.owner {
            let text = format!(
                "{} could not answer your mail. Its owner has been told why.\n",
                account.name
            );
            replies.push(PendingMail::reply(
                self.mailbox,
                mail,
                &format!("apology for {}", mail.id),
                text,
            ));
        }
        replies
    }

    fn failure_notice(&self, mail: &Incoming) -> PendingMail {
        let account = &self.mailbox.account;
        let (dedup_key, text) =
            (format!("failure {} of {}", mail.attempts, mail.id), prompt::failure(account, mail));
        PendingMail::reply(self.mailbox, mail, &dedup_key, text).to(&account.owner)
    }

    /// Records a mail's state together with its answers.
    fn record_outcome(
        &mut self,
        mail: &Incoming,
        thread: &Thread,
        replies: Vec<PendingMail>,
    ) -> Result<()> {
        let store = &self.store;
        let record = || {
            replies.into_iter().try_for_each(|reply| reply.enqueue(store))?;
            // `updated_at` is read again, since a later mail may have changed it.
            store.save_thread(&Thread {
                updated_at: store.thread(&thread.id)?.updated_at,
                ..thread.clone()
            })?;
            store.save_incoming(mail)
        };
        self.mailbox.effect("mail-answer", || store.durably(record))?;
        self.report.handled += u32::from(mail.state != IncomingState::Waiting);
        if let Some(reason) = &mail.reason {
            (self.log.warnings)(&format!("{:?} from {}: {reason}", mail.subject, mail.from));
        }
        Ok(())
    }
}
