//! One turn of an agent, and the records that it leaves.

use std::fs::File;
use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use stowbox_agents::{Event, Launch, TurnRequest};
use stowbox_files::Root;
use stowbox_model::error::{ErrorKind, Result};
use stowbox_model::protocol::Reply;
use stowbox_sandbox::Command;
use stowbox_util::lock;

use super::agent::AgentRunner;
use super::runner::JobRunner;
use super::{context, feedback};
use crate::keeper::job_state::JobEnd;
use crate::run::conversations::{self, MessageRole};
use crate::run::relay::{Tail, relay};
use crate::run::{data_text, injection, summary};
use crate::state::log::{Stream, event_json};

/// As much of an agent's stderr as can explain its failure.
const STDERR_BYTES: usize = 8 << 10;
const ATTACH_INTERVAL: Duration = Duration::from_millis(500);

impl AgentRunner {
    /// Gives the agent its job's task, in the conversation that the job asks for.
    pub(super) fn first_turn(&mut self, job: &JobRunner) -> Result<JobEnd> {
        let run = &job.keeper.run;
        let resumed = job.request.job.resume.as_ref().map(|which| {
            let all = conversations::in_folder(&data_text::folder(run)?)?;
            let found = conversations::find(all, which, Some(self.kind), &run.workspace.name)?;
            self.session = Some(found.agent_session);
            // This checks that the agent still has its own transcript.
            self.launch(job, "Continue.").map(drop)
        });
        let internal = &job.request.internal;
        let may_start_anew = internal.lineage.continues.is_some() || internal.trigger.is_some();
        match resumed {
            Some(Err(error)) if may_start_anew && error.kind != ErrorKind::Temporary => {
                self.session = None;
                run.warn(format_args!("the agent began a new conversation: {error}"));
            }
            other => other.unwrap_or(Ok(()))?,
        }

        let feedback = feedback::gather(job, self.session.is_some())?;
        let end = self.turn(job, &feedback.prompt)?;
        if end.exit_code == Some(0) {
            feedback.acknowledge(run)?;
        }
        Ok(end)
    }

    pub(super) fn turn(&mut self, job: &JobRunner, prompt: &str) -> Result<JobEnd> {
        let (run, running) = (&job.keeper.run, job.running);
        let prompt = running.masker.mask(prompt);
        let launch = self.launch(job, &prompt)?;
        let mut command = running.command(launch.argv.clone(), job.attachment.terminal());
        command.env.extend(launch.env.clone());
        running.timeline.begin(self.kind, &prompt);

        let (still_running, ended) = mpsc::channel::<()>();
        let end = thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(ATTACH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    running.timeline.attach_conversations(run, &running.checkpoints);
                }
            });
            let end = match job.attachment.terminal() {
                Some(_) => job.run_attached(command).map(JobEnd::of),
                None => run_headless(job, command, launch),
            };
            drop(still_running);
            end
        });
        running.timeline.attach_conversations(run, &running.checkpoints);
        self.session = running.timeline.session().or(self.session.take());
        end
    }

    fn launch(&self, job: &JobRunner, prompt: &str) -> Result<Launch> {
        let turn = TurnRequest {
            prompt,
            resume: self.session.as_deref(),
            interactive: job.attachment.terminal().is_some(),
            context: Some(&context::describe(job, self.conventions.as_deref())?),
            model: None,
        };
        Ok(self.plan.launch(&turn, &injection::open(&job.keeper.run, Root::Home)?)?)
    }
}

fn run_headless(job: &JobRunner, command: Command, launch: Launch) -> Result<JobEnd> {
    let Launch { stdin: prompt, events: mut parser, .. } = launch;
    let mut process = job.spawn(command)?;
    if let Some(mut stdin) = process.stdin.take() {
        // An agent that does not read its prompt fails by itself.
        thread::spawn(move || stdin.write_all(&prompt));
    }
    // The agent can corrupt the workspace's copy anyway, so a failure to write it is ignored.
    let name = format!("events/{}.jsonl", Timestamp::now().strftime("%Y-%m-%dT%H-%M-%S%.3fZ"));
    let mut copy = data_text::folder(&job.keeper.run).ok().and_then(|data| data.append(name).ok());
    let mut stderr = Tail::new(STDERR_BYTES);
    let exit = relay(process, &job.running.masker, |stream, bytes| match stream {
        Stream::Stdout => {
            parser.push(bytes).into_iter().for_each(|event| record_event(job, &mut copy, event))
        }
        Stream::Stderr => {
            stderr.push(bytes);
            job.log(stream, bytes);
        }
    });
    let (events, outcome) = parser.finish(exit.code(), &stderr.into_text());
    events.into_iter().for_each(|event| record_event(job, &mut copy, event));
    // After a failure the message is an error's text, and for a mail it is a reply to the sender.
    let is_about_the_work = outcome.error.is_none() && job.request.internal.trigger.is_none();
    if let Some(message) = outcome.final_message.as_ref().filter(|_| is_about_the_work) {
        summary::note_message(&job.keeper.run, message);
    }
    job.keeper.run.amend(|entry| {
        (entry.record.last_words, entry.progress.may_post_message) =
            (outcome.final_message, is_about_the_work);
    });
    let end = JobEnd::of(exit);
    Ok(match outcome.error {
        Some(cause) => end.failed(cause),
        None => JobEnd { exit_code: Some(0), ..end },
    })
}

fn record_event(job: &JobRunner, copy: &mut Option<File>, event: Event) {
    let (run, timeline) = (&job.keeper.run, &job.running.timeline);
    lock(&job.keeper.log).event(&event);
    if let Some(file) = copy {
        let line = format!("{}\n", event_json(&event, Timestamp::now()));
        let _ = file.write_all(line.as_bytes());
    }
    match &event {
        Event::Start { session: Some(session), .. } => timeline.note_session(run, session),
        Event::Text { text } => timeline.record_message(run, MessageRole::Assistant, text),
        Event::ToolCall { id, .. } => timeline.call_began(id),
        Event::ToolResult { id, .. } => timeline.result_received(id),
        _ => {}
    }
    job.client.send(&Reply::Event(event));
}
