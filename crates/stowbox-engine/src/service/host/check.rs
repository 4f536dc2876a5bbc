//! One line of `doctor`'s report.

use serde::{Deserialize, Serialize};
use stowbox_model::error::Error;

/// One need.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Check {
    /// What is needed.
    pub name: String,
    /// Whether it is met.
    pub verdict: Verdict,
    /// What was found.
    pub detail: String,
    /// What to do about it.
    pub fix: Option<String>,
}

/// How well a need is met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It is met.
    Ok,
    /// Some features go without it.
    Warning,
    /// The main job cannot be done.
    Missing,
}

impl Check {
    pub(super) fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), verdict: Verdict::Ok, detail: detail.into(), fix: None }
    }

    pub(super) fn unmet(
        name: &str,
        verdict: Verdict,
        detail: impl Into<String>,
        fix: &str,
    ) -> Self {
        Self { name: name.into(), verdict, detail: detail.into(), fix: Some(fix.into()) }
    }

    pub(super) fn failed(name: &str, Error { message, hint, .. }: Error) -> Self {
        Self { name: name.into(), verdict: Verdict::Missing, detail: message, fix: hint }
    }
}
