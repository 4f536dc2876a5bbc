//! Something that later runs of a project are told.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::names::RunId;

/// A fact about a project that is worth telling its later runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Learning {
    /// Twelve hexadecimal digits, made from the project and the text.
    pub id: String,
    /// The project whose runs get it. Without one, the runs that have no project do.
    pub project: Option<String>,
    /// What a person made of it.
    pub state: Review,
    /// The fact, in Markdown.
    pub text: String,
    /// The run that proposed it, unless a person did.
    #[schema(value_type = Option<String>)]
    pub run: Option<RunId>,
    /// When it was first proposed.
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

/// What a person made of a learning.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Review {
    /// Nothing yet.
    Pending,
    /// Later runs get it.
    Approved,
    /// No run gets it, even if it is proposed again.
    Rejected,
}

impl Display for Review {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}
