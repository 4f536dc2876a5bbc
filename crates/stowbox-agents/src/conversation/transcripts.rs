//! Conversations kept as files of JSON Lines, one a session, which only ever grow.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use serde_json::Value;
use stowbox_util::if_reachable;

use super::{ConversationFile, ConversationStore, MAX_SIZE};
use crate::beneath::{self, FileContent};
use crate::error::IoContext;
use crate::events::parse_line;
use crate::{Error, Result, TurnUsage};

/// The meaning of one line of a transcript.
pub(crate) enum TranscriptMark<'a> {
    /// A new turn, so earlier calls with no result will never get one.
    Prompt,
    Call(&'a str),
    Result(&'a str),
    /// A step that ended as part of the calls that are open.
    Step(&'a str),
    /// A line written ahead of its call, which would tell a rewound agent of a later call.
    Early,
    /// The conversation's tokens so far, from an agent that reports totals.
    Total(TurnUsage),
}

pub(crate) struct Transcripts {
    /// The folder of transcripts, under HOME.
    pub folder: &'static str,
    /// How many more folders lead from there to a transcript.
    pub depth: usize,
    pub marks: fn(&Value) -> Vec<TranscriptMark<'_>>,
}

impl ConversationStore for Transcripts {
    fn folder(&self) -> &'static str {
        self.folder
    }

    fn earlier_usage(&self, home: &Dir, session: &str) -> Result<Option<TurnUsage>> {
        let Some(saved) = self.export(home, session, None)? else { return Ok(None) };
        let total = |line: Value| {
            let total =
                |mark| if let TranscriptMark::Total(usage) = mark { Some(usage) } else { None };
            (self.marks)(&line).into_iter().find_map(total)
        };
        Ok(Some(
            lines(&saved.bytes).rev().filter_map(parse_line).find_map(total).unwrap_or_default(),
        ))
    }

    fn export(
        &self,
        home: &Dir,
        session: &str,
        call: Option<&str>,
    ) -> Result<Option<ConversationFile>> {
        let found = find(home, Path::new(self.folder), self.depth, session)
            .cannot("search", self.folder)?;
        let Some(path) = found else { return Ok(None) };
        let whole = beneath::read(home, &path, MAX_SIZE).cannot("read", &path)?.bytes;
        let kept = match call {
            Some(call) => self.lines_through(&whole, call),
            None => Some(lines(&whole).collect::<Vec<_>>()).filter(|kept| !kept.is_empty()),
        };
        Ok(kept.map(|kept| ConversationFile { path, bytes: kept.concat() }))
    }

    fn import(
        &self,
        home: &Dir,
        session: &str,
        ConversationFile { path, bytes }: ConversationFile,
    ) -> Result<()> {
        if !(beneath::is_plain(&path) && path.starts_with(self.folder) && names(&path, session)) {
            return Err(Error::invalid(
                "the path",
                &path.to_string_lossy(),
                "is not a conversation's",
            ));
        }
        beneath::replace(home, &path, &FileContent::new(bytes, 0o600)).cannot("write", &path)
    }
}

impl Transcripts {
    /// Returns the lines through `call`'s result, and on until no call is open. Calls that were
    /// requested with it, but ran only after its result, are left out.
    fn lines_through<'a>(&self, transcript: &'a [u8], call: &str) -> Option<Vec<&'a [u8]>> {
        // Each open call, with the number of the kept line that asked for it.
        let (mut open, mut kept) = (HashMap::new(), Vec::new());
        let (mut ended, mut is_answered) = (false, false);
        'lines: for line in lines(transcript) {
            let value = parse_line(line).unwrap_or_default();
            for mark in (self.marks)(&value) {
                match mark {
                    TranscriptMark::Prompt if ended => return Some(kept),
                    TranscriptMark::Prompt => open.clear(),
                    TranscriptMark::Call(id) => drop(open.insert(id.to_owned(), kept.len())),
                    TranscriptMark::Result(id) => {
                        ended |= open.remove(id).is_some() && id == call;
                        is_answered = ended;
                    }
                    TranscriptMark::Step(_) if is_answered => {
                        let has_run =
                            |(number, _): &(usize, _)| !open.values().any(|asked| asked == number);
                        return Some(
                            kept.into_iter()
                                .enumerate()
                                .filter(has_run)
                                .map(|(_, line)| line)
                                .collect(),
                        );
                    }
                    TranscriptMark::Step(id) => ended |= id == call,
                    TranscriptMark::Early => continue 'lines,
                    TranscriptMark::Total(_) => {}
                }
            }
            kept.push(line);
            if ended && open.is_empty() {
                return Some(kept);
            }
        }
        None
    }
}

/// The lines that have been written whole.
fn lines(transcript: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    transcript.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"))
}

/// Returns whether `path` is `SESSION.jsonl`, perhaps after a prefix such as a time.
fn names(path: &Path, session: &str) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let prefix = name.strip_suffix(".jsonl").and_then(|stem| stem.strip_suffix(session));
    prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with(['-', '_']))
}

fn find(home: &Dir, folder: &Path, depth: usize, session: &str) -> io::Result<Option<PathBuf>> {
    for entry in if_reachable(home.read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
        let found = match depth {
            0 => (kind.is_file() && names(&path, session)).then_some(path),
            _ if kind.is_dir() => find(home, &path, depth - 1, session)?,
            _ => None,
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}
