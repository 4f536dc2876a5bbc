//! The interface to an agent's stored conversations.

mod transcripts;

use std::path::PathBuf;

use cap_std::fs::Dir;

pub(crate) use self::transcripts::{TranscriptMark, Transcripts};
use crate::{Result, TurnUsage};

/// The largest conversation file that is read.
pub(crate) const MAX_SIZE: u64 = 512 << 20;

/// An agent's storage of conversations. Each method returns `None` if `home` lacks the session.
pub(crate) trait ConversationStore {
    /// The folder under HOME that holds them.
    fn folder(&self) -> &'static str;

    /// The tokens that the agent will count again in a resumed turn.
    fn earlier_usage(&self, home: &Dir, session: &str) -> Result<Option<TurnUsage>>;

    fn export(
        &self,
        home: &Dir,
        session: &str,
        call: Option<&str>,
    ) -> Result<Option<ConversationFile>>;

    fn import(&self, home: &Dir, session: &str, saved: ConversationFile) -> Result<()>;
}

/// A conversation in the agent's format, and its path under HOME.
pub(crate) struct ConversationFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}
