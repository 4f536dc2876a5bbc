//! A run that a server is asked to start.

use serde::{Deserialize, Serialize};

use crate::names::RunId;

/// What a keeper is told when a server starts it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Submission {
    /// The id that the run gets.
    pub id: RunId,
    /// How many sandboxes may run at once.
    pub capacity: u64,
    /// The run is on record as `queued`.
    pub is_from_queue: bool,
    /// It may wait in the queue, since nobody is attached to it.
    pub may_wait: bool,
    /// The server has a webhook, which is due when the run ends.
    #[serde(rename = "is_announced")]
    pub has_webhook: bool,
    /// The id of the request that submits it, for its trace.
    pub request_id: Option<String>,
}
