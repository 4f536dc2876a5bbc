//! Fetches mail from an IMAP folder.
//!
//! The mail store says how far the folder has been read, so a mail that a person opens first is
//! still answered. Mail that is ignored is left unread, and nothing is deleted.

mod connection;

use std::time::{Duration, Instant};

use stowbox_engine::mail::{ImapPosition, IncomingState, MailSettings, Mailbox};
use stowbox_engine::{ErrorKind, Result};

use crate::intake;
use crate::log::Log;
use crate::read::Headers;
use crate::sender::{self, Origin};
use connection::Connection;

/// On the first connection, at most this many of the latest unread mails are fetched.
const BACKLOG: usize = 200;
/// The connection is reopened after this long, to pick up changed settings.
const LIFETIME: Duration = Duration::from_secs(20 * 60);
/// IDLE is renewed this often, which detects a dead connection.
const IDLE_TIME: Duration = Duration::from_secs(120);

/// Stores new mail, if the agent has IMAP configured.
pub(crate) fn fetch(mailbox: &Mailbox, log: Log) -> Result<()> {
    let Some(endpoint) = &mailbox.settings.imap else { return Ok(()) };
    let mut connection = Connection::open(mailbox, endpoint)?;
    catch_up(mailbox, &mut connection, log)?;
    connection.close();
    Ok(())
}

/// Stores mail as it arrives, for `LIFETIME`.
pub(crate) fn listen(mailbox: &Mailbox, log: Log) -> Result<()> {
    let Some(endpoint) = &mailbox.settings.imap else { return Ok(()) };
    let (mut connection, start) = (Connection::open(mailbox, endpoint)?, Instant::now());
    (log.notes)(&format!("Watching {} at {}", mailbox.account.address, endpoint.host));
    while start.elapsed() < LIFETIME {
        catch_up(mailbox, &mut connection, log)?;
        connection = connection.idle(IDLE_TIME)?;
    }
    connection.close();
    Ok(())
}

/// Reads new mail under a lock, since several servers may watch one folder.
fn catch_up(mailbox: &Mailbox, connection: &mut Connection, log: Log) -> Result<()> {
    let lock_name = format!("IMAP of {}", mailbox.account.workspace);
    loop {
        match mailbox.engine.try_exclusive(&lock_name, || read_new(mailbox, connection, log))? {
            Some(result) => return result,
            None => std::thread::sleep(Duration::from_millis(200)),
        }
    }
}

fn read_new(mailbox: &Mailbox, connection: &mut Connection, log: Log) -> Result<()> {
    let store = mailbox.store()?;
    connection.clear_notifications();
    let known = store.position()?.filter(|position| position.folder == connection.identity);
    let mut position = match known.clone() {
        Some(position) => position,
        None => {
            let uid = connection.search("UID *")?.pop().unwrap_or(0);
            let unread = connection.search("UNSEEN")?.into_iter().filter(|unread| *unread <= uid);
            let pending = unread.rev().take(BACKLOG).collect();
            ImapPosition { folder: connection.identity.clone(), uid, pending }
        }
    };
    // A UID range that ends in `*` always includes the last mail, even an old one.
    let later = connection.search(&format!("UID {}:*", position.uid.saturating_add(1)))?;
    position.pending.extend(later.iter().filter(|uid| **uid > position.uid));
    position.uid = later.into_iter().fold(position.uid, u32::max);
    if known.as_ref() != Some(&position) {
        store.save_position(&position)?;
    }

    for uid in position.pending.clone() {
        if fetch_one(mailbox, connection, uid, log)? {
            position.pending.remove(&uid);
            store.save_position(&position)?;
        }
    }
    Ok(())
}

/// Stores one mail. Returns `false` if it must be retried, which does not block later mail.
fn fetch_one(mailbox: &Mailbox, connection: &mut Connection, uid: u32, log: Log) -> Result<bool> {
    let Some(raw_headers) = connection.fetch(uid, "HEADER", 256 << 10)? else {
        return Ok(connection.search(&format!("UID {uid}"))?.is_empty());
    };
    let Some(headers) = log.warn_on_error(Headers::read(&raw_headers)) else { return Ok(true) };
    let raw = match sender::reason_to_ignore(&mailbox.account, &headers, Origin::Remote) {
        Some(_) => Some(raw_headers.clone()),
        // DKIM needs the whole mail, even one that is over `mail.max_size`.
        None => connection.fetch(uid, "", MailSettings::LARGEST_MAIL.0 + 1)?,
    };
    let Some(raw) = raw else { return Ok(false) };
    let receipt = match intake::ingest(mailbox, &raw, raw.len(), Origin::Remote) {
        Err(error) if error.kind == ErrorKind::Temporary => {
            (log.warnings)(&format!("{:?} has to wait: {error}", headers.mail.subject));
            return Ok(false);
        }
        other => other?,
    };
    (log.notes)(&receipt.to_string());
    if receipt.mail.state != IncomingState::Ignored {
        mailbox.effect("mail-acknowledge", || connection.mark_read(uid))?;
    }
    Ok(true)
}
