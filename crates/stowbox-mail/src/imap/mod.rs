//! Fetches mail from an IMAP folder.
//!
//! The ledger says how far the folder has been read, so a mail that a person opens first is still
//! answered. Mail that is ignored is left unread, and nothing is deleted.

mod connection;

use std::time::{Duration, Instant};

use stowbox_engine::mail::{IncomingState, MailSettings, Mailbox, Position};
use stowbox_engine::{ErrorKind, Result};

use crate::read::Heading;
use crate::sender::{self, Channel};
use crate::{Log, intake};
use connection::Connection;

/// Of the mail that is there at the first visit, only so much of the latest unread is taken.
const BACKLOG: usize = 200;
/// A connection is then made anew, with the settings as they are by then.
const LIFETIME: Duration = Duration::from_secs(20 * 60);
/// A connection that has died in silence is found out after this long.
const IDLE_TIME: Duration = Duration::from_secs(120);

/// Stores the mail that is new, if the agent has a folder.
pub(crate) fn fetch(mailbox: &Mailbox, log: Log) -> Result<()> {
    let Some(endpoint) = &mailbox.settings.imap else { return Ok(()) };
    let mut connection = Connection::open(mailbox, endpoint)?;
    catch_up(mailbox, &mut connection, log)?;
    connection.close();
    Ok(())
}

/// Stores mail as it comes, for a while.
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

/// Takes turns with other servers, each of which then finds what the last has left.
fn catch_up(mailbox: &Mailbox, connection: &mut Connection, log: Log) -> Result<()> {
    let chore = format!("IMAP of {}", mailbox.account.workspace);
    loop {
        match mailbox.engine.alone(&chore, || read_new(mailbox, connection, log))? {
            Some(result) => return result,
            None => std::thread::sleep(Duration::from_millis(200)),
        }
    }
}

fn read_new(mailbox: &Mailbox, connection: &mut Connection, log: Log) -> Result<()> {
    let ledger = mailbox.ledger()?;
    connection.forget_news();
    let known = ledger.position()?.filter(|position| position.folder == connection.identity);
    let mut position = match known.clone() {
        Some(position) => position,
        None => {
            let uid = connection.search("UID *")?.pop().unwrap_or(0);
            let unread = connection.search("UNSEEN")?.into_iter().filter(|unread| *unread <= uid);
            let pending = unread.rev().take(BACKLOG).collect();
            Position { folder: connection.identity.clone(), uid, pending }
        }
    };
    // A range that ends in `*` always holds the last mail.
    let later = connection.search(&format!("UID {}:*", position.uid.saturating_add(1)))?;
    position.pending.extend(later.iter().filter(|uid| **uid > position.uid));
    position.uid = later.into_iter().fold(position.uid, u32::max);
    if known.as_ref() != Some(&position) {
        ledger.save_position(&position)?;
    }

    for uid in position.pending.clone() {
        if take(mailbox, connection, uid, log)? {
            position.pending.remove(&uid);
            ledger.save_position(&position)?;
        }
    }
    Ok(())
}

/// Says whether a mail has been dealt with. One that has not does not hold up the next.
fn take(mailbox: &Mailbox, connection: &mut Connection, uid: u32, log: Log) -> Result<bool> {
    let Some(headers) = connection.fetch(uid, "HEADER", 256 << 10)? else {
        return Ok(connection.search(&format!("UID {uid}"))?.is_empty());
    };
    let Some(heading) = log.tolerate(Heading::read(&headers)) else { return Ok(true) };
    let raw = match sender::objection(&mailbox.account, &heading, Channel::Remote) {
        Some(_) => Some(headers.clone()),
        // A signature covers all of a mail, even of one that is too large to be read.
        None => connection.fetch(uid, "", MailSettings::LARGEST_MAIL.0 + 1)?,
    };
    let Some(raw) = raw else { return Ok(false) };
    let receipt = match intake::take(mailbox, &raw, raw.len(), Channel::Remote) {
        Err(error) if error.kind == ErrorKind::Temporary => {
            (log.warnings)(&format!("{:?} has to wait: {error}", heading.mail.subject));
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
