//! A job for a sandbox that is already running. It is run, checkpointed and delivered.

use std::sync::Arc;
use std::thread;

use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::protocol::{Reply, Start};
use stowbox_model::record::{Ending, Record, signal_name};
use stowbox_model::request::RunRequest;
use stowbox_snapshot::Note;
use stowbox_util::lock;

use crate::config::exposed::DetectedSecret;
use crate::config::{private_keys, request_paths};
use crate::keeper::client::Client;
use crate::keeper::job::catch_up;
use crate::keeper::job::inbox::fill_inbox;
use crate::keeper::job::run::run_job;
use crate::keeper::job::runner::JobRunner;
use crate::keeper::job_state::{EXIT_TERMINATED, JobEnd};
use crate::keeper::shared::Keeper;
use crate::run::{access, finisher, history, trace};
use crate::state::database::Entry;

pub(super) fn serve(keeper: &Arc<Keeper>, client: &Client, start: Start) -> Result<()> {
    claim(keeper)?;
    let outlives_client = start.outlives_client;
    thread::scope(|scope| {
        scope.spawn(|| {
            client.follow(&keeper.job, |ending, code| match ending {
                Ending::ClientDied if outlives_client => client.detach(),
                _ => lock(&keeper.job).cancel(ending, code),
            })
        });
        let outcome = run(keeper, client, start);
        lock(&keeper.job).has_task = false;
        client
            .send_last(&outcome.map_or_else(Reply::Failed, |record| Reply::Record(record.into())));
    });
    stowbox_sandbox::release_free_memory();
    Ok(())
}

fn claim(keeper: &Keeper) -> Result<()> {
    let mut state = lock(&keeper.job);
    if keeper.run.request.has_job() || state.has_task {
        let id = &keeper.run.id;
        return Err(Error::new(ErrorKind::Conflict, format_args!("{id} is running another job"))
            .with_hint(format_args!("Follow it with `stowbox logs -f {id}`.")));
    }
    state.begin_next();
    Ok(())
}

/// Returns the sandbox's record, with this job and its ending in place of the sandbox's own.
fn run(keeper: &Arc<Keeper>, client: &Client, start: Start) -> Result<Record> {
    let Start { variables, cwd, mut request, attachment, .. } = start;
    let (running, run) = (keeper.ready()?, &keeper.run);
    let _active = running.monitor.mark_active();
    request_paths::resolve(&mut request, &cwd, &run.home)?;
    // The task's caller may have other keys than the sandbox's had, and neither's may be shown.
    let mut shown = RunRequest { job: request.job.clone(), ..run.request.clone() };
    let own = &run.credentials;
    private_keys::check_out_of_reach(&shown, &run.home, &own.variables, &own.cwd)?;
    shown.git.commits.signing_key.clone_from(&request.git.commits.signing_key);
    private_keys::check_out_of_reach(&shown, &run.home, &variables, &cwd)?;
    let repo = || Ok(running.repo.clone());
    access::check_during(run, &request, &|note| client.note(note), repo, Option::as_ref)?;
    run.expose(DetectedSecret::in_attachments(&run.home, &request))?;
    request.job.task = request.job.task.map(|task| running.masker.mask(&task).into_owned());
    let before = run.read(Entry::clone);
    run.update(|entry| {
        let record = &mut entry.record;
        (record.task, record.check, record.last_words) = (Some(request.title()), None, None);
        // This error stays unless the task ends before the sandbox does.
        record.error = Some(Error::new(ErrorKind::Failed, "its last task was cut short"));
        let outdated = std::mem::take(&mut entry.progress.task_warnings);
        record.warnings.retain(|warning| !outdated.contains(warning));
        entry.progress.thread.tasks.extend(request.job.task.clone());
    })?;
    let sandbox_warnings = run.record().warnings;

    let (request, variables, attachment) = (&request, &variables, &attachment);
    let job = JobRunner { keeper, running: &running, request, variables, client, attachment };
    let end = fill_inbox(&job).and_then(|()| catch_up::run(&job)).and_then(|()| run_job(&job));
    if keeper.running().is_err() {
        // The sandbox's end is this task's, and its finisher delivers the work.
        let record = run.record();
        let (ending, exit_code) =
            (record.ending.unwrap_or(Ending::Stopped), record.exit_code.or(Some(EXIT_TERMINATED)));
        return Ok(as_ended(record, &job, &JobEnd::without_process(ending, exit_code)));
    }
    let end = end.inspect_err(|_| {
        // A task that never began leaves no trace. The next commit saves this.
        run.amend(|entry| {
            let Record { task, check, last_words, error, warnings, .. } = before.record;
            entry.record = Record { task, check, last_words, error, ..entry.record.clone() };
            warnings.into_iter().for_each(|warning| entry.record.warn(warning));
            entry.progress.task_warnings = before.progress.task_warnings;
            entry.progress.thread.tasks = before.progress.thread.tasks;
        });
    })?;
    let outcome = |record| as_ended(record, &job, &end);
    let draft_reason = outcome(run.record()).draft_reason();
    // If the sandbox is stopped later, its pull request stays a draft for the same reason.
    run.update(|entry| {
        entry.record.error =
            draft_reason.as_ref().map(|clause| Error::new(ErrorKind::Failed, clause))
    })?;

    let notes = |note: &str| client.note(note);
    let checkpoint = |message: &str| {
        running.checkpoints.take(run, Note { message: message.into(), ..Note::default() }, false)
    };
    let delivered = keeper.while_running(|| {
        checkpoint("end of task")?;
        let delivered = finisher::deliver_so_far(run, running.repo.as_ref(), draft_reason, &notes);
        if run.request.has_git() {
            checkpoint("rescue commit")?;
        }
        run.update(|entry| {
            let new = entry.record.warnings.iter().filter(|it| !sandbox_warnings.contains(it));
            entry.progress.task_warnings = new.cloned().collect();
        })?;
        delivered.and(run.step("upload", || history::upload(run, &notes)))
    });
    let mut record = Record { delivery_error: delivered.err(), ..outcome(run.record()) };
    trace::mask_record(&run.trace, &mut record);
    Ok(record)
}

fn as_ended(record: Record, job: &JobRunner, end: &JobEnd) -> Record {
    Record {
        agent: job.request.job.agent,
        command: Some(job.request.job.command.clone()).filter(|argv| !argv.is_empty()),
        ending: Some(end.ending),
        exit_code: end.exit_code,
        signal: end.exit.and_then(signal_name),
        error: end.error.clone(),
        ..record
    }
}
