//! Starts what `run`, `create` and `exec` ask for, here or on a server, and shows how it goes.

use std::sync::{Mutex, PoisonError};

use stowbox_engine::{
    Attachment, Ending, ExecResult, Order, Outcome, Record, Result, Stream, Update,
};

use super::Status;
use crate::Context;
use crate::attach::{Attached, HangUp};
use crate::ui::{Ui, records};

pub(super) fn carry_out(context: &Context, order: Order) -> Result<Status> {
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
        (true, _) => HangUp::Ignored,
        (false, true) => HangUp::Detaches,
        (false, false) => HangUp::Ends,
    };
    let attached = Attached::new(ui, on_terminal, hang_up)?;
    let (steering, attached) = (attached.steering.clone(), Mutex::new(attached));
    let listener = |number, update| match has_attempts {
        true => show_attempt(ui, number, update),
        false => attached.lock().unwrap_or_else(PoisonError::into_inner).show(update),
    };
    let outcome = match context.remote()? {
        Some(server) => server.carry_out(context.for_server(order)?, &steering, &listener),
        None => context.engine()?.carry_out(order, &steering, &listener),
    };
    drop(attached);

    match outcome? {
        Outcome::Exec(result) => conclude_command(ui, &result),
        Outcome::Record(record) if record.ending.is_none() => {
            ui.result(&record, || format!("{}\n", record.id)).map(|()| 0)
        }
        Outcome::Record(record) => {
            ui.result(&record, || last_words(ui, &record))?;
            Ok(conclude(ui, &record))
        }
        Outcome::Attempts(attempts) => {
            if !attempts.attempts.is_empty() {
                ui.say(&records::comparison(&attempts));
            }
            ui.result(&attempts, || last_words(ui, &attempts.chosen))?;
            Ok(conclude(ui, &attempts.chosen))
        }
    }
}

fn show_attempt(ui: &Ui, number: usize, update: Update) {
    let prefix = if number == 0 { String::new() } else { format!("[{number}] ") };
    match update {
        Update::Event(event) => ui.event(&prefix, &event),
        Update::Note(note) => ui.note(&format!("{prefix}{note}")),
        // Several jobs cannot share one stdout. `logs` has each one's.
        Update::Output(_, bytes) => drop(ui.try_write(Stream::Stderr, &bytes)),
        Update::Admitted(_) | Update::Input(_) | Update::Headway(_) => {}
    }
}

fn last_words(ui: &Ui, record: &Record) -> String {
    record
        .last_words
        .as_ref()
        .map(|words| format!("{}\n", ui.for_stdout(words)))
        .unwrap_or_default()
}

fn conclude(ui: &Ui, record: &Record) -> Status {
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

fn conclude_command(ui: &Ui, result: &ExecResult) -> Result<Status> {
    ui.result(result, String::new)?;
    let signal = result.signal.as_deref().filter(|name| !["SIGINT", "SIGPIPE"].contains(name));
    if result.timed_out {
        ui.note("The command timed out");
    } else if let Some(signal) = signal {
        ui.note(&format!("The command was killed by {signal}"));
    }
    Ok(result.exit_code)
}
