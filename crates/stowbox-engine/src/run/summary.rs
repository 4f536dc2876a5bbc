//! Keeps `/data/pull-request.md`, the summary of a thread's whole change.
//!
//! The file is the summary, so a rewind takes it back and the next agent can edit it. Where a job
//! changes the code and not the file, stowbox adds what it knows of that job. The thread holds a
//! copy, for the pull request and for a workspace that has lost the file.

use serde::{Deserialize, Serialize};
use stowbox_files::Root;
use stowbox_git::forge::Summary;
use stowbox_git::{CHANGED_FILES, Oid, Rescue, RunRepo};
use stowbox_model::description::{Account, JobAccount, SummaryState};
use stowbox_model::error::Result;
use stowbox_model::names::RunId;
use stowbox_model::request::RunRequest;

use super::data_text;
use super::handle::Run;
use crate::state::trace::OrWarn;
use crate::state::versioned_file::VersionedFile;

const FILE: &str = "pull-request.md";
const OWNER_FILE: &str = "pull-request.json";
const MAX_SUBJECTS: usize = 30;

/// What the file is about. It lies beside the file, so that a rewind takes both back. The sandbox can
/// edit it, and gains only to have fewer issues closed.
#[derive(PartialEq, Serialize, Deserialize)]
struct Owner {
    thread: RunId,
    commit: Option<Oid>,
    tasks: Option<Vec<usize>>,
}

/// Makes the file this thread's, before the sandbox starts.
pub(crate) fn claim(run: &Run) -> Result<()> {
    if run.request.git.repo.is_none() {
        return Ok(());
    }
    let (own, is_new_workspace) = run
        .read(|entry| (entry.progress.thread.summary.text.clone(), entry.progress.made_workspace));
    let is_foreign = owner_file(run)?.read::<Owner>()?.map(|owner| owner.thread != thread(run));
    if is_foreign == Some(true) {
        data_text::folder(run)?.remove(FILE, true)?;
    }
    match own {
        Some(own) if is_foreign.unwrap_or(is_new_workspace) => write(run, &own)?,
        // A workspace with no file of ours can count as untouched.
        _ if is_foreign == Some(true) => mark_owner(run)?,
        _ => {}
    }
    begin_job(run, &run.request)
}

/// Removes the summary of a change that has been merged.
pub(crate) fn remove(run: &Run) -> Result<()> {
    data_text::folder(run)?.remove(FILE, true)?;
    owner_file(run)?.write(&Owner { thread: thread(run), commit: None, tasks: None })
}

/// Notes how the file reads before `request`'s job can change it.
pub(crate) fn begin_job(run: &Run, request: &RunRequest) -> Result<()> {
    if run.request.git.repo.is_none() {
        return Ok(());
    }
    follow_rewind(run)?;
    let text = read(run)?;
    let job = match request.job.agent {
        Some(_) => JobAccount::Agent(Vec::new()),
        None => JobAccount::Command(request.public_task().map(str::to_owned)),
    };
    run.amend(|entry| {
        let (count, state) =
            (entry.progress.thread.tasks.len(), &mut entry.progress.thread.summary);
        let tasks = state.tasks.get_or_insert_with(|| (0..count).collect());
        let has_task = request.job.task.is_some() && !request.git.read_only;
        let own = count.checked_sub(1).filter(|own| has_task && !tasks.contains(own));
        tasks.extend(own);
        (state.text, state.job) = (text, Some(job));
    });
    // Every checkpoint that has an agent's file must say whose it is.
    if request.job.agent.is_some() { mark_owner(run) } else { Ok(()) }
}

/// Returns what is said of the work that the workspace holds.
pub(crate) fn current(run: &Run) -> Result<Account> {
    let record = run.record();
    let text = match (state(run).text, record.commit) {
        (Some(text), _) => text,
        // Version 0.1.0 saved this work, and kept no summary.
        (None, Some(tip)) => {
            let words = record.last_words.filter(|_| run.request.internal.trigger.is_none());
            let account = Summary::of_message(&words.unwrap_or_default());
            let first = run.repo(None)?.map(|repo| first_summary(run, &repo, &tip, account));
            first.transpose()?.unwrap_or_default().to_string()
        }
        (None, None) => String::new(),
    };
    Ok(Account { text, tasks: standing_tasks(run) })
}

/// Returns the thread's tasks whose work the workspace holds.
fn standing_tasks(run: &Run) -> Vec<String> {
    let tasks = run.read(|entry| entry.progress.thread.tasks.clone());
    match state(run).tasks {
        Some(standing) => standing.iter().filter_map(|at| tasks.get(*at).cloned()).collect(),
        None => tasks,
    }
}

/// Puts the file back as it was when the job began.
pub(crate) fn undo_job(run: &Run) -> Result<()> {
    match state(run).text {
        _ if run.request.git.repo.is_none() => Ok(()),
        before if before == read(run)? => Ok(()),
        Some(before) => write(run, &before),
        None => Ok(data_text::folder(run)?.remove(FILE, true)?),
    }
}

/// Notes the final message of one of an agent's turns.
pub(crate) fn note_message(run: &Run, message: &str) {
    run.amend(|entry| {
        if let Some(JobAccount::Agent(messages)) = &mut entry.progress.thread.summary.job
            && !messages.iter().any(|earlier| earlier == message)
        {
            messages.push(message.to_owned());
        }
    });
}

/// Returns the message for a commit of what the job left uncommitted.
pub(crate) fn commit_message(run: &Run) -> Result<String> {
    let SummaryState { text: before, job, .. } = state(run);
    let task = run.read(|entry| entry.record.task.clone());
    let rewritten = read(run)?.filter(|text| before.as_ref() != Some(text));
    let is_first = before.is_none() && starts_thread(run);
    let earlier = Summary::parse(&before.unwrap_or_default());
    let account = account_of(job.as_ref());
    let mut summary = match (rewritten, job) {
        (Some(text), _) => Summary::parse(&text).without_blocks_of(&earlier.body),
        (None, Some(JobAccount::Command(Some(task)))) => return Ok(task),
        (None, Some(JobAccount::Command(None))) if is_first => {
            return Ok(task.unwrap_or_else(|| run.request.title()));
        }
        (None, _) => Summary { title: earlier.title.clone(), body: account.body },
    };
    if summary.title.is_empty() || summary.title == earlier.title {
        let files = format!("Update {CHANGED_FILES}");
        let mut subjects = [account.title, files].into_iter().filter(|it| !it.is_empty());
        let subject = subjects.find(|subject| *subject != earlier.title).unwrap_or_default();
        summary.title = earlier.in_same_style(&subject);
    }
    Ok(summary.commit_message(&task.unwrap_or_default()))
}

/// Brings the file and the thread's copy up to date with the work that `rescue` has saved.
pub(crate) fn record(run: &Run, repo: &RunRepo, rescue: &Rescue) -> Result<()> {
    if state(run).job.is_none() {
        follow_rewind(run)?;
    }
    let SummaryState { text: before, commit: described, tasks, job, on_branch } = state(run);
    let has_changed = rescue.commit.is_some() && rescue.commit != described;
    let found = read(run)?;
    let is_rewritten = found.is_some() && found != before;
    let account = account_of(job.as_ref().filter(|_| has_changed));
    let tip = rescue.commit.as_ref().or(repo.source().continued_from.as_ref());
    // With no job since the last time, only a rewind can have taken the file away.
    let text = match (found.clone().or(before.filter(|_| job.is_some())), tip) {
        (Some(text), Some(tip)) if Summary::parse(&text).title.is_empty() => {
            let title = repo.subjects_up_to(tip)?.into_iter().next().unwrap_or_default();
            Some(Summary { title, ..Summary::parse(&text) }.to_string())
        }
        (Some(text), Some(tip)) if has_changed && !is_rewritten => {
            let step = match &job {
                _ if account.title.is_empty() => {
                    list(&new_subjects(repo, described.as_ref(), tip)?)
                }
                // An agent's title is taken from its message, and a command's stands apart.
                Some(JobAccount::Command(Some(task))) => task.clone(),
                _ => account.body,
            };
            let mut summary = Summary::parse(&text);
            summary.append_follow_up(&step);
            Some(summary.to_string())
        }
        (Some(text), _) => Some(text),
        (None, Some(tip)) => Some(first_summary(run, repo, tip, account)?.to_string()),
        (None, None) => None,
    };
    let scanner = run.scanner()?;
    let text = text.map(|text| scanner.mask(&text));
    let commit = rescue.commit.clone().or(described);
    let state = SummaryState { text: text.clone(), commit, tasks, job: None, on_branch };
    run.amend(|entry| entry.progress.thread.summary = state);
    match &text {
        Some(text) if found.as_ref() != Some(text) => write(run, text).or_warn("write the summary"),
        Some(_) => mark_owner(run).or_warn("note whose summary it is"),
        None => {}
    }
    Ok(())
}

fn account_of(job: Option<&JobAccount>) -> Summary {
    match job {
        Some(JobAccount::Command(Some(task))) => Summary::parse(task),
        Some(JobAccount::Agent(messages)) => Summary::of_message(&messages.join("\n\n")),
        Some(JobAccount::Command(None)) | None => Summary::default(),
    }
}

/// Returns the subjects that `tip` has and the `described` commit lacks.
fn new_subjects(repo: &RunRepo, described: Option<&Oid>, tip: &Oid) -> Result<Vec<String>> {
    // A commit that was never pushed need not be in this run's repository.
    let known = described.and_then(|it| repo.subjects_up_to(it).ok()).unwrap_or_default();
    let mut subjects = repo.subjects_up_to(tip)?;
    subjects.retain(|subject| !known.contains(subject));
    Ok(subjects)
}

fn list(subjects: &[String]) -> String {
    subjects.iter().take(MAX_SUBJECTS).flat_map(|subject| ["- ", subject, "\n"]).collect()
}

/// Sums up a branch that has no summary, from the job's `account`, the commits and the template.
fn first_summary(run: &Run, repo: &RunRepo, tip: &Oid, account: Summary) -> Result<Summary> {
    let subjects = repo.subjects_up_to(tip)?;
    // A follow-up speaks only of its own step.
    let is_whole = starts_thread(run) || repo.was_merged();
    let named = run.request.public_task().map(|task| Summary::parse(task).title);
    let own = named.or(Some(account.title)).filter(|title| is_whole && !title.is_empty());
    let title = own.or(subjects.first().cloned()).unwrap_or_default();
    let mut summary = Summary { title, body: String::new() };
    if !is_whole {
        summary.append(&first_releases_words(run, repo, tip)?.unwrap_or_default());
    }
    if subjects.len() > 1 && (!is_whole || account.body.is_empty()) {
        summary.append(&list(&subjects));
    }
    summary.append(&account.body);
    // A pull request that the thread takes up has had its template.
    if run.request.internal.lineage.pull_request.is_none() {
        summary.fill(&repo.pull_request_template()?.unwrap_or_default());
    }
    Ok(summary)
}

/// Returns the agent's message that version 0.1.0 last published, unless that work has been undone.
fn first_releases_words(run: &Run, repo: &RunRepo, tip: &Oid) -> Result<Option<String>> {
    let thread = thread(run);
    let runs = run.with_database(|database| database.runs_of_thread(&thread))?;
    let mut records = runs.into_iter().map(|entry| entry.record).filter(|it| it.id != run.id);
    let Some(last) = records.find(|it| it.pushed && it.pull_request.is_some()) else {
        return Ok(None);
    };
    let is_old = run.with_database(|database| database.protocol_version(&last.id))? == 1;
    let Some(commit) = last.commit.filter(|_| is_old) else { return Ok(None) };
    let (described, standing) = (repo.subjects_up_to(&commit), repo.subjects_up_to(tip)?);
    let stands = described.is_ok_and(|all| all.iter().all(|it| standing.contains(it)));
    Ok(last.last_words.filter(|_| stands))
}

/// Returns the file's text with secrets masked, unless it is missing, blank or no regular file.
fn read(run: &Run) -> Result<Option<String>> {
    let text = match data_text::read_whole_words(run, FILE) {
        Ok(text) => text,
        Err(error) => {
            run.warn(format_args!("/data/{FILE} was ignored: {error}"));
            return Ok(None);
        }
    };
    if text.trim().is_empty() {
        return Ok(None);
    }
    Ok(Some(run.scanner()?.mask(&text)))
}

fn write(run: &Run, text: &str) -> Result<()> {
    data_text::folder(run)?.put(FILE, text.as_bytes())?;
    mark_owner(run)
}

fn mark_owner(run: &Run) -> Result<()> {
    let SummaryState { commit, tasks, .. } = state(run);
    let (file, own) = (owner_file(run)?, Owner { thread: thread(run), commit, tasks });
    if file.read()?.as_ref() == Some(&own) { Ok(()) } else { file.write(&own) }
}

fn follow_rewind(run: &Run) -> Result<()> {
    if let Some(owner) = owner_file(run)?.read::<Owner>()?.filter(|it| it.thread == thread(run)) {
        run.amend(|entry| {
            let state = &mut entry.progress.thread.summary;
            (state.commit, state.tasks) = (owner.commit, owner.tasks);
        });
    }
    Ok(())
}

fn owner_file(run: &Run) -> Result<VersionedFile> {
    VersionedFile::new(&run.workspace.folder(Root::Data), OWNER_FILE)
}

fn starts_thread(run: &Run) -> bool {
    thread(run) == run.id && !run.request.internal.lineage.is_follow_up()
}

fn thread(run: &Run) -> RunId {
    run.read(|entry| entry.record.thread.clone())
}

fn state(run: &Run) -> SummaryState {
    run.read(|entry| entry.progress.thread.summary.clone())
}
