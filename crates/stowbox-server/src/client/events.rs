//! Reads a run's log from a server, and resumes where a connection dropped.

use std::io::{BufRead, BufReader};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stowbox_engine::{Cannot, Error, ErrorKind, LogEntry, Record, Result};

use super::{Client, Method};
use crate::problem::Problem;
use crate::wire::read_exact_line;

/// How long to keep reconnecting, which covers a restart of the server.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

impl Client {
    /// Passes each log entry to `on_entry`, and returns the run. With `follow`, waits for its end.
    pub fn read_log(
        &self,
        id: &str,
        follow: bool,
        on_entry: impl FnMut(LogEntry) -> Result<()>,
    ) -> Result<Record> {
        let record: Record = self.get(&["runs", id], &())?;
        self.resume_log(record.id.as_str(), json!({"follow": follow}), on_entry)
    }

    /// Like [`Client::read_log`], but also retries the first connection. `query` has the options.
    pub(super) fn resume_log(
        &self,
        id: &str,
        mut query: Value,
        mut on_entry: impl FnMut(LogEntry) -> Result<()>,
    ) -> Result<Record> {
        let (mut after, mut last_contact) = (String::from("0"), Instant::now());
        query["encoding"] = "base64".into();
        loop {
            query["after"] = after.as_str().into();
            match self.send(self.request(Method::GET, &["runs", id, "events"], &query)) {
                Ok(stream) => {
                    if let Some(record) =
                        read_stream(BufReader::new(stream), &mut after, &mut on_entry)?
                    {
                        return Ok(record);
                    }
                    last_contact = Instant::now();
                }
                Err(error)
                    if error.kind == ErrorKind::Temporary
                        && last_contact.elapsed() < RECONNECT_TIMEOUT => {}
                Err(error) => return Err(error),
            }
            thread::sleep(RETRY_INTERVAL);
        }
    }
}

/// Returns `None` if the stream breaks off. `after` is then the id of the last whole event.
fn read_stream(
    stream: impl BufRead,
    after: &mut String,
    on_entry: &mut impl FnMut(LogEntry) -> Result<()>,
) -> Result<Option<Record>> {
    const ACTION: &str = "read the server's events";
    let [mut id, mut name, mut data] = [const { String::new() }; 3];
    for line in stream.lines().map_while(Result::ok) {
        match line.split_once(':').map(|(field, value)| (field, value.trim_start().to_owned())) {
            Some(("id", value)) => id = value,
            Some(("event", value)) => name = value,
            Some(("data", value)) => data = value,
            None if line.is_empty() && !data.is_empty() => {
                let data = std::mem::take(&mut data);
                match name.as_str() {
                    "end" => return serde_json::from_str(&data).cannot(ACTION),
                    "error" => {
                        let error =
                            Error::from(serde_json::from_str::<Problem>(&data).cannot(ACTION)?);
                        return if error.kind == ErrorKind::Temporary {
                            Ok(None)
                        } else {
                            Err(error)
                        };
                    }
                    _ => read_exact_line(&serde_json::from_str(&data).cannot(ACTION)?)
                        .map_or(Ok(()), &mut *on_entry)?,
                }
                after.clone_from(&id);
            }
            _ => {}
        }
    }
    Ok(None)
}
