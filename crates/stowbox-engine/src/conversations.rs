//! A workspace's conversations, in the one form that all agents share: `/data/sessions/UUID.jsonl`.
//!
//! These files are an index and a readable copy. What an agent resumes from is its own state in HOME.

use std::io::{BufRead, BufReader, Cursor, Read, Write};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_agents::AgentKind;
use stowbox_files::{Entry, EntryKind, FileError, Folder, Root, WorkspacePath};

use crate::Engine;
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::names::WorkspaceName;
use crate::request::Resume;
use crate::workspaces::{Moment, Workspaces};

pub(crate) const FOLDER: &str = "sessions";
const HASH_LENGTH: usize = 4;
const USUAL_LINE: u64 = 64 << 10;
const LONGEST_LINE: u64 = 64 << 20;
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
pub(crate) enum Role {
    User,
    Assistant,
}

#[derive(Serialize, Deserialize)]
struct Line {
    role: Role,
    content: String,
    timestamp: Timestamp,
    agent: AgentKind,
    #[serde(rename = "agent_session")]
    session: String,
}

impl Engine {
    /// Lists a workspace's conversations, oldest first.
    pub fn conversations(&self, workspace: &WorkspaceName) -> Result<Vec<Conversation>> {
        let (workspaces, now) = (
            self.workspaces(&|_| {}, &|_| {}),
            Moment { workspace: workspace.clone(), checkpoint: None },
        );
        let folder = Root::Data.mount_point().join(FOLDER);
        let folder_path = WorkspacePath::parse(&folder)?;
        let entries = workspaces.list_files(&now, &folder_path)?;
        // A conversation that the caller may not read can still be listed and resumed.
        let can_mask = workspaces.can_mask(&now, &folder_path);
        let open = if can_mask { Workspaces::open_file } else { Workspaces::open_exact };
        let read = |name: &Path| {
            let mut bytes = Vec::new();
            let path = WorkspacePath::parse(folder.join(name)).ok()?;
            // A first line is mostly short, and the rest of the file may be of any size.
            for most in [USUAL_LINE, LONGEST_LINE] {
                let file = open(&workspaces, &now, &path).ok()?;
                let range = bytes.len() as u64..file.size.min(most);
                if !bytes.contains(&b'\n') && !range.is_empty() {
                    file.write_range(range, &mut bytes).ok()?;
                }
            }
            Some(Cursor::new(bytes))
        };
        let mut all = list(entries, read);
        if !can_mask {
            all.iter_mut().for_each(|conversation| conversation.first_words = "[masked]".into());
        }
        Ok(all)
    }
}

pub(crate) fn append(
    data: &Path,
    agent: AgentKind,
    session: &str,
    role: Role,
    content: &str,
) -> Result<()> {
    let line = Line {
        role,
        content: content.into(),
        timestamp: Timestamp::now(),
        agent,
        session: session.into(),
    };
    let line = serde_json::to_string(&line).cannot("encode a message")? + "\n";
    let path = format!("{FOLDER}/{}.jsonl", id_of(session));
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

/// Reads the conversations among `entries`, oldest first. Any other file is passed over.
fn list<R: Read>(entries: Vec<Entry>, open: impl Fn(&Path) -> Option<R>) -> Vec<Conversation> {
    let read = |entry: Entry| {
        let id = entry
            .name
            .to_str()?
            .strip_suffix(".jsonl")
            .filter(|_| entry.kind == EntryKind::File)?
            .to_owned();
        let first_line =
            BufReader::new(open(&entry.name)?.take(LONGEST_LINE)).lines().next()?.ok()?;
        let Line { content, agent, session, .. } = serde_json::from_str(&first_line).ok()?;
        let first_words = content.chars().take(OPENING_CHARACTERS).collect();
        Some(Conversation {
            hash: hash_of(&session),
            id,
            agent,
            agent_session: session,
            time: entry.modified,
            first_words,
        })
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
            return Err(Error::new(
                ErrorKind::Conflict,
                format_args!("{name} could mean {}", ids.join(" or ")),
            )
            .with_hint("Give one of these ids to --resume."));
        }
        wanted += &format!(" {name}");
    }
    all.pop().ok_or_else(|| {
        Error::new(
            ErrorKind::NotFound,
            format_args!("the workspace {workspace} has no {wanted} to resume"),
        )
        .with_hint(format_args!("List them with `stowbox sessions {workspace}`."))
    })
}
