//! An API token's record.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// All that is known of a token but its value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Token {
    /// Its name.
    pub name: String,
    /// The one project that it is for. Without one, it is for the whole installation.
    pub project: Option<String>,
    /// It can change nothing.
    pub read_only: bool,
    /// When it was made.
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}
