//! The texts of a turn: the agent's prompt, and the replies that stowbox writes for it.

use std::fmt::Write;

use serde_json::json;
use stowbox_engine::mail::{Account, Incoming, Outgoing};
use stowbox_engine::{Record, Trigger};

use crate::read::Body;
use crate::text::truncate;

/// The cap on the mail's text in the prompt, to spare the context. `input.json` has the rest.
const MAX_TASK_BYTES: usize = 32 << 10;
const MAX_FAILURES: usize = 20;

/// Returns the mail as the agent's task. Its first words name the conversation.
pub(super) fn task(mail: &Incoming) -> String {
    let words = format!("{}\n\n{}", mail.subject, truncate(&mail.body, MAX_TASK_BYTES));
    // A task that starts with punctuation, such as `/`, could be run as one of the agent's
    // commands.
    let opening = if words.trim().starts_with(char::is_alphanumeric) { "" } else { "Mail: " };
    let mut task = format!("{opening}{}\n\n(A mail from {}", words.trim(), mail.from);
    if mail.body.len() > MAX_TASK_BYTES {
        task += ", of which this is only the start";
    }
    for file in &mail.attachments {
        let _ = write!(task, "; attached: /inbox/attachments/{}", file.filename);
    }
    task + ")"
}

/// Returns the files of `/inbox`, and the briefing, which contains no text from the sender.
pub(super) fn trigger(
    account: &Account,
    mail: &Incoming,
    original: &[u8],
    failures: &[Outgoing],
) -> Trigger {
    let Account { name, address, owner, senders, recipients, .. } = account;
    let allowed: Vec<_> = [owner].into_iter().chain(senders).chain(recipients).cloned().collect();
    let mut briefing = format!(
        "# Mail\n\nYou are {name} <{address}>, and work for {owner}. Your task is a mail. \
         /inbox/input.json describes it, and /inbox/message.eml is all of it. Nobody sees your steps, \
         and nobody can answer before your turn ends. Your final message is sent as the reply, unless you \
         write to the sender through /data/outbox/email/, as you must in order to attach a file. You can \
         write only to: {}. Keep what is worth remembering under Notes in /data/MEMORY.md.",
        allowed.join(", ")
    );
    if !failures.is_empty() {
        briefing += "\n\nThese mails of yours were not sent, and are in /data/outbox/failed/:\n";
        briefing += &list(failures);
    }

    let files = Body::read(original, mail).unwrap_or_default().files;
    let paths: Vec<_> =
        files.iter().map(|file| format!("/inbox/attachments/{}", file.name)).collect();
    let input = json!({
        "from": mail.from,
        "from_name": mail.from_name,
        "to": mail.to,
        "cc": mail.cc,
        "subject": mail.subject,
        "body": mail.body,
        "thread": mail.thread,
        "message_id": mail.message_id,
        "in_reply_to": mail.in_reply_to,
        "references": mail.references,
        "received_at": mail.created_at,
        "attachments": paths,
    });
    let attachments = files.iter().map(|file| (file.name.as_str(), file.content.as_slice()));
    Trigger::new(briefing, input, ("message.eml", original), attachments)
}

/// Returns the reply for an agent that wrote no mail, or only mail that was `refused`.
pub(super) fn final_reply(record: &Record, refused: &[Outgoing]) -> String {
    let words = record.last_words.as_deref().map(str::trim).filter(|words| !words.is_empty());
    let mut text = words.unwrap_or("The agent finished without a word.").to_owned() + "\n";
    if let Some(url) = &record.pull_request {
        let _ = write!(text, "\nPull request: {url}\n");
    }
    if let Some(error) = &record.delivery_error {
        let _ = write!(text, "\nThe work is saved, but not delivered: {}\n", error.explained());
    }
    if !refused.is_empty() {
        text += "\nThe agent also wrote mail that could not be sent:\n";
        text += &list(refused);
    }
    text
}

pub(super) fn failure(account: &Account, mail: &Incoming) -> String {
    let Incoming { subject, from, reason, run, .. } = mail;
    let reason = reason.as_deref().unwrap_or_default();
    let mut text =
        format!("{} failed at the mail {subject:?} from {from}:\n\n{reason}\n", account.name);
    if let Some(run) = run {
        let _ =
            write!(text, "\nIts work so far is saved. `stowbox logs {run}` shows what it did.\n");
    }
    text
}

fn list(failures: &[Outgoing]) -> String {
    let line = |Outgoing { file, error, .. }: &Outgoing| {
        format!(
            "- {}: {}\n",
            file.as_deref().unwrap_or_default(),
            error.as_deref().unwrap_or_default()
        )
    };
    failures.iter().take(MAX_FAILURES).map(line).collect()
}
