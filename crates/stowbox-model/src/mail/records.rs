//! The records of mails and their threads, which are stored outside every workspace.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::RunId;

/// A mail that came to an agent. Message ids have their angle brackets.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = IncomingMail)]
pub struct Incoming {
    /// Its id here, which is the same each time that it is delivered.
    pub id: String,
    /// Its thread. Mail that is ignored has none.
    pub thread: Option<String>,
    /// What has become of it.
    pub state: IncomingState,
    /// Why it has no answer, or why its run failed.
    pub reason: Option<String>,
    /// Its `Message-ID`.
    pub message_id: Option<String>,
    /// The mail that it answers.
    pub in_reply_to: Option<String>,
    /// The earlier mails of its thread, oldest first.
    pub references: Vec<String>,
    /// The sender's address, in lower case.
    pub from: String,
    /// The name that the sender gave.
    pub from_name: Option<String>,
    /// Where the sender wants the reply.
    pub reply_to: Option<String>,
    /// Its recipients.
    pub to: Vec<String>,
    /// Who got a copy.
    pub cc: Vec<String>,
    /// Its subject, on one line.
    pub subject: String,
    /// What is new in it, without the quoted history.
    pub body: String,
    /// Its files, as they are named in `/inbox/attachments`.
    pub attachments: Vec<MailAttachment>,
    /// How many runs have been started for it.
    pub attempts: u32,
    /// The latest of them.
    pub run: Option<RunId>,
    /// When it was stored.
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

/// What has become of a mail that came.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = IncomingMailState)]
pub enum IncomingState {
    /// Its turn has not come.
    #[default]
    Waiting,
    /// The agent is at work on it.
    Running,
    /// Its answer is in the outbox, or sent.
    Answered,
    /// Its run failed, and the owner was told.
    Failed,
    /// It was over a rate limit.
    Limited,
    /// It was over the size limit, and its sender was told.
    TooLarge,
    /// It may not start a run, and gets no answer.
    Ignored,
}

/// A mail that an agent wrote, or that stowbox wrote for it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = OutgoingMail)]
pub struct Outgoing {
    /// Its id here, which a rewind or a fork of its file does not change.
    pub id: String,
    /// Its thread.
    pub thread: Option<String>,
    /// The id of the incoming mail in whose turn it was written.
    pub cause: Option<String>,
    /// What has become of it.
    pub state: OutgoingState,
    /// It is sound enough to be offered to a server.
    pub can_retry: bool,
    /// Its name in `/data/outbox/email`, if the agent wrote it.
    pub file: Option<String>,
    /// When that file was written.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub written_at: Option<Timestamp>,
    /// Its `Message-ID`, which every attempt carries.
    pub message_id: String,
    /// The mail that it answers.
    pub in_reply_to: Option<String>,
    /// The earlier mails of its thread, oldest first.
    pub references: Vec<String>,
    /// Its recipients.
    pub to: Vec<String>,
    /// Who gets a copy.
    pub cc: Vec<String>,
    /// Its subject, on one line.
    pub subject: String,
    /// Its text, or the start of a long one.
    pub body: String,
    /// Its files.
    pub attachments: Vec<MailAttachment>,
    /// How often it has been offered to a server.
    pub attempts: u32,
    /// Why it has not been sent.
    pub error: Option<String>,
    /// When it is next offered.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt_at: Option<Timestamp>,
    /// Resend's id for it.
    pub resend_id: Option<String>,
    /// When it was put on record.
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// When it was sent, or given up.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

/// What has become of a mail that is to go out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = OutgoingMailState)]
pub enum OutgoingState {
    /// No server has taken it yet.
    #[default]
    Waiting,
    /// A server has taken it. This is final.
    Sent,
    /// It was given up.
    Failed,
}

/// A file that a mail carries.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct MailAttachment {
    /// Its name, which is never a path.
    pub filename: String,
    /// Its media type.
    pub content_type: String,
    /// Its length in bytes.
    pub size: u64,
}

/// Mails that answer each other, and the conversation that they share.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = MailThread)]
pub struct Thread {
    /// The id of its first mail.
    pub id: String,
    /// That mail's subject.
    pub subject: String,
    /// The person who wrote or got that mail.
    pub correspondent: String,
    /// The id of the conversation that its next mail continues.
    pub conversation_id: Option<String>,
    /// The branch that its work is on, if the agent has a repository.
    pub branch: Option<String>,
    /// When it last got a mail.
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

/// Writes the name that JSON gives it.
impl Display for IncomingState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Writes the name that JSON gives it.
impl Display for OutgoingState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}
