//! The HTML comment that opens stowbox's block, and says how stowbox left the pull request.
//!
//! It is written in the same request as the title and the text that it describes, so no crash can
//! part them, and any machine can tell stowbox's own work from a person's.

use std::fmt;

use serde::{Deserialize, Serialize};

pub(super) const BEGIN: &str = "<!-- stowbox:begin ";
pub(super) const END: &str = "<!-- stowbox:end -->";

/// The draft state in which stowbox left a pull request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum DraftState {
    #[default]
    Ready,
    Draft,
    /// stowbox was about to change it in a request of its own, so either state is its own.
    Changing,
    /// A person overruled stowbox, so neither state is its own.
    Overruled,
}

impl DraftState {
    const NAMES: [(Self, &str); 4] = [
        (Self::Ready, "ready"),
        (Self::Draft, "draft"),
        (Self::Changing, "changing"),
        (Self::Overruled, "overruled"),
    ];

    pub(super) fn of(draft: bool) -> Self {
        if draft { Self::Draft } else { Self::Ready }
    }

    pub(super) fn is_own(self, draft: bool) -> bool {
        self == Self::Changing || self == Self::of(draft)
    }
}

/// Each text is a [`digest`], or empty if stowbox did not write that part.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Marker {
    pub(super) text: String,
    pub(super) title: String,
    pub(super) base: String,
    /// A run of the thread whose pull request it is.
    pub(super) run: String,
    /// A person's title, before which stowbox put the mark of a draft.
    pub(super) marked: String,
    pub(super) state: DraftState,
    /// The labels and reviewers are still to be added.
    pub(super) is_new: bool,
}

impl Marker {
    /// Whether the pull request belongs to the thread that has these `runs`.
    pub(super) fn is_of(&self, runs: &[&str]) -> bool {
        runs.iter().any(|run| digest(run) == self.run)
    }

    /// Reads what follows [`BEGIN`]. What is damaged or unknown counts as not stowbox's.
    pub(super) fn parse(fields: &str) -> Self {
        let field = |name: &str| {
            let mut pairs = fields.split_whitespace().filter_map(|pair| pair.split_once('='));
            let value = pairs.find(|(key, _)| *key == name).map(|(_, value)| value);
            value.filter(|it| it.bytes().all(|byte| byte.is_ascii_alphanumeric())).unwrap_or("")
        };
        let state = DraftState::NAMES.iter().find(|(_, name)| *name == field("state"));
        Self {
            text: field("text").into(),
            title: field("title").into(),
            base: field("base").into(),
            run: field("run").into(),
            marked: field("marked").into(),
            state: state.map_or(DraftState::Overruled, |(state, _)| *state),
            is_new: field("new") == "1",
        }
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { text, title, base, run, marked, state, is_new } = self;
        let state = DraftState::NAMES.iter().find(|(it, _)| it == state).map_or("", |it| it.1);
        let new = if *is_new { " new=1" } else { "" };
        write!(f, "{BEGIN}text={text} title={title} base={base} run={run} state={state}{new}")?;
        if !marked.is_empty() {
            write!(f, " marked={marked}")?;
        }
        f.write_str(" -->")
    }
}

/// A short hash that ignores what browsers and forges change: line endings and trailing blanks.
pub(super) fn digest(text: &str) -> String {
    let lines: Vec<&str> = text.trim().lines().map(str::trim_end).collect();
    blake3::hash(lines.join("\n").as_bytes()).to_hex()[..10].to_owned()
}
