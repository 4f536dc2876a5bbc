//! Starts a `run`, `create` or `exec`, locally or on a server, and shows its progress and result.

use std::sync::Mutex;

use stowbox_engine::{
    Attachment, Ending, ExecResult, LaunchRequest, LaunchResult, Record, Result, Stream, Update,
};
use stowbox_util::lock;

use super::Status;
use crate::attach::{Attached, OnHangUp};
use crate::context::Context;
use crate::question::{can_ask, confirm};
use crate::ui::{Ui, records};

pub(super) fn launch(context: &Context, launch: LaunchRequest) -> Result<Status> {
    let ui = &context.ui;
    offer_forge(context, &launch)?;
    let has_attempts = matches!(launch, LaunchRequest::Attempts(..));
    let on_terminal = match &launch {
        LaunchRequest::Run(_, attachment) | LaunchRequest::Task(.., attachment) => {
            matches!(attachment, Attachment::Terminal(_))
        }
        LaunchRequest::Exec(_, request) => request.terminal.is_some(),
        LaunchRequest::Sandbox(_) | LaunchRequest::Attempts(..) => false,
    };
    let hang_up = match (has_attempts, launch.is_unattended()) {
        (true, _) => OnHangUp::Ignored,
        (false, true) => OnHangUp::Detaches,
        (false, false) => OnHangUp::Ends,
    };
    let attached = Attached::new(ui, on_terminal, hang_up)?;
    let (control, attached) = (attached.control.clone(), Mutex::new(attached));
    let on_update = |number, update| match has_attempts {
        true => show_attempt(ui, number, update),
        false => lock(&attached).show(update),
    };
    let outcome = match context.remote()? {
        Some(server) => server.launch(context.for_server(launch)?, &control, &on_update),
        None => context.engine()?.runs().launch(launch, &control, &on_update),
    };
    drop(attached);

    match outcome? {
        LaunchResult::Exec(result) => summarize_command(ui, &result),
        LaunchResult::Record(record) if record.ending.is_none() => {
            ui.result(&record, || format!("{}\n", record.id)).map(|()| 0)
        }
        LaunchResult::Record(record) => {
            ui.result(&record, || final_message(ui, &record))?;
            Ok(summarize(ui, &record))
        }
        LaunchResult::Attempts(attempts) => {
            if !attempts.attempts.is_empty() {
                ui.say(&records::comparison(&attempts));
            }
            ui.result(&attempts, || final_message(ui, &attempts.chosen))?;
            Ok(summarize(ui, &attempts.chosen))
        }
    }
}

/// On a terminal, asks once whether a site that looks like a forge may have the user's token.
fn offer_forge(context: &Context, launch: &LaunchRequest) -> Result<()> {
    let (LaunchRequest::Run(options, _)
    | LaunchRequest::Sandbox(options)
    | LaunchRequest::Attempts(options, _)) = launch
    else {
        return Ok(());
    };
    // A server's settings name its forges, and the launch reports any fault in the options.
    let Some(Ok(engine)) = can_ask().then(|| context.engine()) else { return Ok(()) };
    let Ok(Some(forge)) = engine.forges().unknown(options) else { return Ok(()) };
    let (kind, site) = (forge.kind, &forge.site);
    let question = format!(
        "{site} looks like {kind}. Send it your {kind} token, to open pull requests there?"
    );
    engine.forges().answer(&forge, confirm(&context.ui, &question)?)
}

fn show_attempt(ui: &Ui, number: usize, update: Update) {
    let prefix = if number == 0 { String::new() } else { format!("[{number}] ") };
    match update {
        Update::Event(event) => ui.event(&prefix, &event),
        Update::Note(note) => ui.note(&format!("{prefix}{note}")),
        // Several attempts cannot share stdout. `stowbox logs` has the output of each.
        Update::Output(_, bytes) => drop(ui.try_write(Stream::Stderr, &bytes)),
        Update::Admitted(_) | Update::Input(_) | Update::Progress(_) => {}
    }
}

fn final_message(ui: &Ui, record: &Record) -> String {
    record
        .last_words
        .as_ref()
        .map(|words| format!("{}\n", ui.for_stdout(words)))
        .unwrap_or_default()
}

fn summarize(ui: &Ui, record: &Record) -> Status {
    if record.ending != Some(Ending::StartFailed) || record.commit.is_some() {
        ui.summary(record);
    }
    // The summary tells why an agent or a check failed, but -q silences that.
    record
        .error
        .iter()
        .filter(|_| ui.quiet || record.ending == Some(Ending::StartFailed))
        .for_each(|error| ui.error(error));
    record.status()
}

fn summarize_command(ui: &Ui, result: &ExecResult) -> Result<Status> {
    ui.result(result, String::new)?;
    let signal = result.signal.as_deref().filter(|name| !["SIGINT", "SIGPIPE"].contains(name));
    if result.timed_out {
        ui.note("The command timed out");
    } else if let Some(signal) = signal {
        ui.note(&format!("The command was killed by {signal}"));
    }
    Ok(result.exit_code)
}
