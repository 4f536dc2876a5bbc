//! Starts a `run`, `create` or `exec`, locally or on a server, and shows its progress and result.

use std::sync::Mutex;

use stowbox_engine::{
    Attachment, Ending, ExecResult, Order, Outcome, Record, Result, Stream, Update,
};
use stowbox_util::lock;

use super::Status;
use crate::attach::{Attached, OnHangUp};
use crate::context::Context;
use crate::ui::{Ui, records};

pub(super) fn launch(context: &Context, order: Order) -> Result<Status> {
    let ui = &context.ui;
    let has_attempts = matches!(order, Order::Attempts(..));
    let on_terminal = match &order {
        Order::Run(_, attachment) | Order::Task(.., attachment) => {
            matches!(attachment, Attachment::Terminal(_))
        }
        Order::Exec(_, request) => request.terminal.is_some(),
        Order::Sandbox(_) | Order::Attempts(..) => false,
    };
    let hang_up = match (has_attempts, order.is_unattended()) {
        (true, _) => OnHangUp::Ignored,
        (false, true) => OnHangUp::Detaches,
        (false, false) => OnHangUp::Ends,
    };
    let attached = Attached::new(ui, on_terminal, hang_up)?;
    let (steering, attached) = (attached.steering.clone(), Mutex::new(attached));
    let listener = |number, update| match has_attempts {
        true => show_attempt(ui, number, update),
        false => lock(&attached).show(update),
    };
    let outcome = match context.remote()? {
        Some(server) => server.carry_out(context.for_server(order)?, &steering, &listener),
        None => context.engine()?.runs().launch(order, &steering, &listener),
    };
    drop(attached);

    match outcome? {
        Outcome::Exec(result) => summarize_command(ui, &result),
        Outcome::Record(record) if record.ending.is_none() => {
            ui.result(&record, || format!("{}\n", record.id)).map(|()| 0)
        }
        Outcome::Record(record) => {
            ui.result(&record, || final_message(ui, &record))?;
            Ok(summarize(ui, &record))
        }
        Outcome::Attempts(attempts) => {
            if !attempts.attempts.is_empty() {
                ui.say(&records::comparison(&attempts));
            }
            ui.result(&attempts, || final_message(ui, &attempts.chosen))?;
            Ok(summarize(ui, &attempts.chosen))
        }
    }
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
