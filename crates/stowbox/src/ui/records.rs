//! Formats run records for people.

use jiff::Timestamp;
use stowbox_engine::{Attempts, CheckOutcome, Ending, ErrorKind, Record, State};

use super::{columns, one_line, printable};

/// The most warnings or hosts that a summary lists; `show` has them all.
const SUMMARY_LIMIT: usize = 12;

type Row = [String; 2];

pub(crate) fn table(records: &[Record]) -> String {
    let header = ["ID", "STATE", "STARTED", "WORKSPACE", "JOB", "RESULT"].map(String::from);
    let rows = records.iter().map(|record| {
        let result =
            record.pull_request.clone().or_else(|| record.branch.as_ref().map(ToString::to_string));
        [
            record.id.to_string(),
            state(record),
            relative(record.created_at),
            record.workspace.to_string(),
            one_line(&job(record).unwrap_or_default(), 40),
            result.unwrap_or_default(),
        ]
    });
    columns([header].into_iter().chain(rows))
}

pub(crate) fn details(record: &Record) -> String {
    let is_running = record.ending.is_none();
    let facts = [
        ("id", Some(record.id.to_string())),
        ("state", Some(state(record))),
        ("job", job(record).map(|job| one_line(&job, 200))),
        ("started", Some(relative(record.created_at))),
        ("deadline", is_running.then(|| relative(record.deadline))),
        ("image", record.image.clone()),
        ("limits", record.limits.as_ref().map(ToString::to_string)),
        ("ended", record.ended_at.map(relative)),
        ("outcome", record.draft_reason()),
        ("error", record.error.as_ref().map(ToString::to_string)),
        ("repository", record.repo.as_ref().map(ToString::to_string)),
        ("folder", record.dir.as_ref().map(|dir| dir.display().to_string())),
        ("delivery", record.delivery_error.as_ref().map(ToString::to_string)),
    ];
    columns(present(facts).chain(results(record, usize::MAX)))
}

/// Summarises how a run ended. Returns nothing for a plain command that exited normally.
pub(crate) fn summary(record: &Record) -> String {
    let is_plain = record.agent.is_none() && record.repo.is_none() && record.commit.is_none();
    let is_unremarkable = record.ending == Some(Ending::Exited)
        && record.signal.is_none()
        && record.state == State::Done
        && record.check.is_none()
        && record.warnings.is_empty()
        && record.network.refused.is_empty();
    let needs_no_workspace_hint =
        record.workspace_kept != Some(true) || record.workspace.as_str() != record.id.as_str();
    if is_plain && is_unremarkable && needs_no_workspace_hint {
        return String::new();
    }

    let took = duration(record).map(|duration| format!(" after {duration}"));
    let reason = record.draft_reason().map(|clause| format!(": {}", printable(&clause)));
    let rows = results(record, SUMMARY_LIMIT)
        .into_iter()
        .map(|[name, value]| [format!("  {name}"), value]);
    let id = &record.id;
    let lead = match record.state {
        State::Running => format!("The task has ended, and {id} is still running"),
        state => format!("Run {id} is {}", state.as_str()),
    };
    format!("{lead}{}{}\n{}", took.unwrap_or_default(), reason.unwrap_or_default(), columns(rows))
}

fn results(record: &Record, limit: usize) -> Vec<Row> {
    let (id, workspace) = (&record.id, record.fork.as_ref().unwrap_or(&record.workspace));
    let branch = record.branch.as_ref().map(|branch| match &record.commit {
        Some(commit) if record.pushed => format!("{branch}, pushed at {}", commit.short()),
        Some(commit) => format!("{branch} at {}, not pushed", commit.short()),
        None => branch.to_string(),
    });
    let draft = if record.draft == Some(true) { " (draft)" } else { "" };
    let pull_request = (record.pull_request.as_ref().map(|url| format!("{url}{draft}")))
        .or_else(|| record.no_pull_request.as_ref().map(|why| format!("none: {why}")));
    let usage = record.usage.map(|usage| {
        let cached = usage.cache_read_tokens + usage.cache_write_tokens;
        format!("{} in, {} out, {cached} cached", usage.input_tokens, usage.output_tokens)
    });
    let workspace = match record.workspace_kept {
        Some(true) if record.dir.is_none() => {
            let flag = if record.repo.is_some() { " --no-push" } else { "" };
            format!("{workspace}; open it with `stowbox run -w {workspace}{flag} -- bash`")
        }
        Some(false) => "deleted".into(),
        _ => workspace.to_string(),
    };
    let retry = record.delivery_error.as_ref().filter(|_| record.state == State::Undelivered).map(
        |error| {
            let by_itself =
                if error.kind == ErrorKind::Temporary { ", or `stowbox sweep`" } else { "" };
            format!("the work is safe; retry with `stowbox deliver {id}`{by_itself}")
        },
    );

    let facts = [
        ("pull request", pull_request),
        ("comments", record.comments_posted.map(|count| format!("{count} posted"))),
        ("branch", branch),
        ("pushed to", record.head_repo.as_ref().filter(|_| record.pushed).map(ToString::to_string)),
        ("changes", changes(record)),
        (
            "check",
            record
                .check
                .as_ref()
                .map(|check| format!("{}: {}", verdict(check), one_line(&check.command, 60))),
        ),
        ("tokens", usage),
        ("credential", record.credential.clone()),
        ("workspace", Some(workspace)),
        (
            "review",
            (record.pushed && !record.state.is_live())
                .then(|| format!("stowbox diff {id}, or stowbox checkout {id}")),
        ),
        (
            "follow up",
            (record.session.is_some() && !record.state.is_live())
                .then(|| format!("stowbox run --continue {id} \"TASK\"")),
        ),
        ("undelivered", retry),
    ];
    let mut rows: Vec<Row> = present(facts).collect();
    let mut list = |name: &str, items: Vec<String>| {
        let more = items.len().checked_sub(limit).filter(|more| *more > 0);
        let more = more.map(|more| format!("and {more} more; see `stowbox show {id}`"));
        rows.extend(items.into_iter().take(limit).chain(more).map(|item| [name.into(), item]));
    };
    list("also pushed", record.side_branches.iter().map(|side| side.name.to_string()).collect());
    let published = record.published.iter().filter(|_| record.state.is_live());
    list("published", published.map(|it| format!("port {} at {}", it.port, it.address)).collect());
    let refused = record.network.refused.iter();
    list(
        "refused",
        refused
            .map(|host| format!("{}; admit it with --allow {}", host.destination, host.allow))
            .collect(),
    );
    list("warning", record.warnings.clone());
    rows
}

/// Compares the attempts at one task.
pub(crate) fn comparison(Attempts { chosen, attempts }: &Attempts) -> String {
    let header = ["", "ATTEMPT", "AGENT", "CHECK", "CHANGES", "TOKENS", "TIME", "WORKSPACE"]
        .map(String::from);
    let rows = attempts.iter().zip(1..).map(|(record, number)| {
        let unchecked =
            || if record.exit_code == Some(0) { "none".into() } else { "not reached".into() };
        [
            if record.id == chosen.id { "*" } else { "" }.to_owned(),
            format!("{number} ({})", record.id),
            [record.agent.map(|agent| agent.to_string()), record.model.clone()]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" "),
            record.check.as_ref().map_or_else(unchecked, verdict),
            changes(record).unwrap_or_default(),
            record.usage.map_or(0, |usage| usage.counted()).to_string(),
            duration(record).unwrap_or_default(),
            record.workspace.to_string(),
        ]
    });
    columns([header].into_iter().chain(rows))
}

fn verdict(check: &CheckOutcome) -> String {
    let word = if check.passed { "passed" } else { "failed" };
    if check.runs == 1 { word.into() } else { format!("{word} on try {}", check.runs) }
}

fn changes(record: &Record) -> Option<String> {
    if record.read_only {
        return Some("none: the run is read-only".into());
    }
    let Some(size) = &record.changes else {
        return (record.state == State::Done && record.repo.is_some()).then(|| "no changes".into());
    };
    let files = if size.files == 1 { "file" } else { "files" };
    Some(format!("{} {files}, +{} -{}", size.files, size.insertions, size.deletions))
}

fn duration(record: &Record) -> Option<String> {
    record.ended_at.map(|end| span(end.duration_since(record.created_at).as_secs_f64()))
}

fn present<const N: usize>(facts: [(&str, Option<String>); N]) -> impl Iterator<Item = Row> {
    facts.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?]))
}

fn state(record: &Record) -> String {
    let state = record.state.as_str();
    match record.exit_code {
        _ if record.state.is_live() && record.keeper_pid.is_none() => {
            format!("{state} (needs a sweep)")
        }
        Some(code) if code != 0 => format!("{state} (exit {code})"),
        _ => state.into(),
    }
}

fn job(record: &Record) -> Option<String> {
    match (record.agent, &record.task) {
        (Some(agent), Some(task)) => Some(format!("{agent}: {task}")),
        _ => record.task.clone().or_else(|| record.command.as_ref().map(|argv| argv.join(" "))),
    }
}

/// Formats a time as `5m ago` or `in 2h`.
pub(crate) fn relative(time: Timestamp) -> String {
    let seconds = time.duration_since(Timestamp::now()).as_secs_f64();
    if seconds > 0.0 { format!("in {}", span(seconds)) } else { format!("{} ago", span(-seconds)) }
}

fn span(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.1}s"),
        ..120.0 => format!("{seconds:.0}s"),
        ..7200.0 => format!("{:.0}m", seconds / 60.0),
        ..172_800.0 => format!("{:.0}h", seconds / 3600.0),
        _ => format!("{:.0}d", seconds / 86400.0),
    }
}
