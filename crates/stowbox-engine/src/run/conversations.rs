//! Reads and writes the files that hold a workspace's conversations.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_agents::AgentKind;
use stowbox_files::{Entry, EntryKind, FileError, Folder, Root};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::request::Resume;

pub(crate) const FOLDER: &str = "sessions";
const HASH_LENGTH: usize = 4;
pub(crate) const USUAL_LINE: u64 = 64 << 10;
pub(crate) const LONGEST_LINE: u64 = 64 << 20;
const OPENING_CHARACTERS: usize = 200;

/// One line of `sessions`.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Conversation {
    /// Four characters that name it for `--resume`.
    pub hash: String,
    /// The name of its file.
    pub id: String,
    /// The agent that had it.
    #[schema(value_type = String)]
    pub agent: AgentKind,
    /// The agent's own id for it.
    pub agent_session: String,
    /// When it was last written to.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// The start of its first task.
    pub first_words: String,
}

impl Conversation {
    /// Says whether `name` is the start of its hash or, if it is longer than a hash, of its id.
    pub fn answers_to(&self, name: &str) -> bool {
        let whole = if name.len() > HASH_LENGTH { &self.id } else { &self.hash };
        !name.is_empty() && whole.to_lowercase().starts_with(&name.to_lowercase())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MessageRole {
    User,
    Assistant,
}

#[derive(Serialize, Deserialize)]
struct Line {
    role: MessageRole,
    content: String,
    timestamp: Timestamp,
    agent: AgentKind,
    #[serde(rename = "agent_session")]
    session: String,
}

pub(crate) fn append(
    data: &Path,
    agent: AgentKind,
    session: &str,
    role: MessageRole,
    content: &str,
) -> Result<()> {
    let (content, session) = (content.to_owned(), session.to_owned());
    let path = format!("{FOLDER}/{}.jsonl", id_of(&session));
    let line = Line { role, content, timestamp: Timestamp::now(), agent, session };
    let line = serde_json::to_string(&line).cannot("encode a message")? + "\n";
    Folder::open(data, Root::Data)?
        .append(&path)?
        .write_all(line.as_bytes())
        .cannot(format_args!("write /data/{path}"))
}

/// The ids of some agents all begin alike, with the time, so a prefix would not do.
pub(crate) fn hash_of(session: &str) -> String {
    blake3::hash(session.as_bytes()).to_hex()[..HASH_LENGTH].to_owned()
}

/// Returns the agent's own id if that is a UUID, and else one that is made from it.
pub(crate) fn id_of(session: &str) -> String {
    let groups = session
        .split('-')
        .map(|group| group.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(group.len()));
    if groups.eq([8, 4, 4, 4, 12].map(Some)) {
        return session.to_owned();
    }
    let hex = blake3::hash(session.as_bytes()).to_hex();
    format!("{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}

/// Lists the conversations in a workspace's live `/data`, oldest first.
pub(crate) fn in_folder(data: &Folder) -> Result<Vec<Conversation>> {
    let entries = match data.list(FOLDER) {
        Err(FileError::NotFound { .. }) => Vec::new(),
        entries => entries?,
    };
    Ok(list(entries, |name| data.read(Path::new(FOLDER).join(name)).ok()))
}

/// Reads the conversations among `entries`, oldest first. Other files are ignored.
pub(crate) fn list<R: Read>(
    entries: Vec<Entry>,
    open: impl Fn(&Path) -> Option<R>,
) -> Vec<Conversation> {
    let read = |entry: Entry| {
        let name = entry.name.to_str().filter(|_| entry.kind == EntryKind::File)?;
        let id = name.strip_suffix(".jsonl")?.to_owned();
        let first_line =
            BufReader::new(open(&entry.name)?.take(LONGEST_LINE)).lines().next()?.ok()?;
        let Line { content, agent, session, .. } = serde_json::from_str(&first_line).ok()?;
        let first_words = content.chars().take(OPENING_CHARACTERS).collect();
        let (hash, time) = (hash_of(&session), entry.modified);
        Some(Conversation { hash, id, agent, agent_session: session, time, first_words })
    };
    let mut all: Vec<_> = entries.into_iter().filter_map(read).collect();
    all.sort_by_key(|conversation| conversation.time);
    all
}

/// Picks the conversation that `which` names, among those of `agent` if that is known.
pub(crate) fn find(
    mut all: Vec<Conversation>,
    which: &Resume,
    agent: Option<AgentKind>,
    workspace: &WorkspaceName,
) -> Result<Conversation> {
    all.retain(|conversation| agent.is_none_or(|agent| agent == conversation.agent));
    let mut wanted = agent.map_or("conversation".into(), |agent| format!("{agent} conversation"));
    if let Resume::Session(name) = which {
        all.retain(|conversation| conversation.answers_to(name));
        if all.len() > 1 {
            let ids: Vec<_> = all.iter().map(|conversation| conversation.id.as_str()).collect();
            let message = format!("{name} could mean {}", ids.join(" or "));
            return Err(Error::new(ErrorKind::Conflict, message)
                .with_hint("Give one of these ids to --resume."));
        }
        wanted += &format!(" {name}");
    }
    all.pop().ok_or_else(|| {
        let message = format!("the workspace {workspace} has no {wanted} to resume");
        Error::new(ErrorKind::NotFound, message)
            .with_hint(format_args!("List them with `stowbox sessions {workspace}`."))
    })
}
