//! A run that a server is asked to start.

use serde::{Deserialize, Serialize};

use crate::model::names::RunId;

/// What a keeper is told when a server starts it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Submission {
    pub(crate) id: RunId,
    pub(crate) capacity: u64,
    /// The run is on record as `queued`.
    pub(crate) is_from_queue: bool,
    /// It may wait in the queue, since nobody is attached to it.
    pub(crate) may_wait: bool,
    /// The server has a webhook, which is due when the run ends.
    #[serde(rename = "is_announced")]
    pub(crate) has_webhook: bool,
    /// The id of the request that submits it, for its trace.
    pub(crate) request_id: Option<String>,
}
