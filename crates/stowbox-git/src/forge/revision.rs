//! Decides what stowbox may change on a pull request of its own. It makes no request.
//!
//! The block is always brought up to date. The title and the draft state change only while they
//! are as stowbox left them, and the base only when the user asks for another. A thread that did not
//! open the pull request leaves its title and description, and adds a section.

use super::authorship::{Authorship, Written};
use super::backend::{Details, Edit, Format};
use super::block::Body;
use super::description::as_follow_up;
use super::marker::{DraftState, Marker, digest};
use super::{first_release, title};

/// The desired state of a branch's pull request.
#[derive(Debug, Clone, Copy, Default)]
pub struct PullRequestSpec<'a> {
    /// The branch that holds the work, without `refs/heads/`.
    pub branch: &'a str,
    /// The branch to merge into.
    pub base: &'a str,
    /// The user named `base`. Only then can it replace an open pull request's.
    pub is_base_chosen: bool,
    /// One line, cut to the forge's limit.
    pub title: &'a str,
    /// The Markdown of stowbox's block, cut to the forge's limit.
    pub body: &'a str,
    /// Where a repository has no drafts, the title says so instead.
    pub draft: bool,
    /// Added when it is opened.
    pub labels: &'a [String],
    /// Users and teams, who are asked when it is opened.
    pub reviewers: &'a [String],
    /// The ids of the thread's runs. Any of them shows that a pull request is the thread's.
    pub runs: &'a [&'a str],
    /// The run has pushed a commit, or checked one.
    pub has_news: bool,
    /// What the thread has written so far, if anything.
    pub authorship: Option<&'a Authorship>,
}

/// A pull request's body, with what stowbox left there.
pub(super) struct LastWrite {
    pub(super) body: Body,
    pub(super) marker: Marker,
    /// What the thread wrote in the block, if that is known.
    text: Option<String>,
}

impl LastWrite {
    /// Returns `None` unless the body or the thread's memory shows that stowbox wrote on `pull`.
    pub(super) fn on(pull: &Details, written: Option<&Written>, runs: &[&str]) -> Option<Self> {
        let written = written.filter(|written| written.number == pull.number);
        if let Some((body, mut marker)) = Body::marked(&pull.body) {
            if let Some(written) = written.filter(|_| marker.run.is_empty()) {
                marker.run.clone_from(&written.marker.run);
            }
            let unedited = body.unedited(&marker).filter(|_| marker.is_of(runs));
            let text = unedited.or(written.map(|it| it.text.clone()));
            return Some(Self { body, marker, text });
        }
        if let Some(Written { marker, text, .. }) = written.cloned() {
            return Some(Self {
                body: Body::unmarked(&pull.body, &text),
                marker,
                text: Some(text),
            });
        }
        let (body, marker, text) = first_release::recognize(&pull.body, runs)?;
        Some(Self { body, marker, text: Some(text) })
    }

    /// For a `body` that has no block yet.
    pub(super) fn none(body: &str, wanted: &PullRequestSpec) -> Self {
        let is_new = !wanted.labels.is_empty() || !wanted.reviewers.is_empty();
        let run = wanted.runs.first().map(|run| digest(run)).unwrap_or_default();
        let marker = Marker { base: digest(wanted.base), run, is_new, ..Marker::default() };
        Self { body: Body::unmarked(body, ""), marker, text: Some(String::new()) }
    }

    /// Whether the title, the body and the draft state are all as stowbox left them.
    pub(super) fn is_untouched(&self, pull: &Details, format: Format) -> bool {
        let (Body { before, inside, after }, marker) = (&self.body, &self.marker);
        let (mark, words) = title::split(&pull.title);
        (before.trim().is_empty() && after.trim().is_empty() && digest(inside) == marker.text)
            && (digest(words) == marker.title && ["", format.draft_mark].contains(&mark))
            && marker.state.is_own(pull.draft || !mark.is_empty())
    }
}

/// One step towards the desired state.
pub(super) struct Revision {
    pub(super) edit: Edit,
    pub(super) written: Written,
    /// Whether it is then a draft.
    pub(super) draft: bool,
    /// That takes a request of its own, after `edit`.
    pub(super) sets_draft_state: bool,
}

pub(super) fn revise(
    pull: &Details,
    last: LastWrite,
    wanted: &PullRequestSpec,
    format: Format,
) -> Revision {
    let LastWrite { body, mut marker, text } = last;
    let (mark, words) = title::split(&pull.title);
    let is_title_ours = digest(words) == marker.title;
    let was_draft = pull.draft || !mark.is_empty();

    // A person's "WIP:" is a hold on any forge, so only a mark of stowbox's own is taken off.
    let is_as_left = marker.state.is_own(was_draft);
    let may_change = is_as_left
        && match mark {
            "" => format.has_draft_state || title::has_room(words),
            mark => mark == format.draft_mark && (is_title_ours || digest(words) == marker.marked),
        };
    let draft = if may_change { wanted.draft } else { was_draft };
    let mark = match may_change {
        false => mark,
        true if draft && !(format.has_draft_state && mark.is_empty()) => format.draft_mark,
        true => "",
    };
    let sets_draft_state =
        may_change && format.has_draft_state && mark.is_empty() && pull.draft != draft;
    marker.state = match (is_as_left, draft, wanted.draft) {
        _ if sets_draft_state => DraftState::Changing,
        (true, ..) => DraftState::of(draft),
        // They marked unfinished work as ready. If they make it a draft again, that is their hold.
        (false, false, true) => DraftState::Overruled,
        (false, ..) => DraftState::Ready,
    };

    let is_own = marker.is_of(wanted.runs);
    let may_retitle = is_title_ours && is_own;
    let words = if may_retitle { title::words_of(wanted.title) } else { words.to_owned() };
    if may_retitle {
        marker.title = digest(&words);
    }
    let is_marked = may_change && !mark.is_empty() && !is_title_ours;
    marker.marked = if is_marked { digest(&words) } else { String::new() };
    let is_base_changed =
        wanted.is_base_chosen && !marker.base.is_empty() && marker.base != digest(wanted.base);
    if is_base_changed || marker.base.is_empty() {
        marker.base = digest(wanted.base);
    }
    let next = if is_own { wanted.body.into() } else { as_follow_up(wanted.title, wanted.body) };
    let (body, text) = body.with_block(&mut marker, text.as_deref(), &next, format.max_body_chars);

    let edit = Edit {
        title: Some(format!("{mark}{words}")).filter(|title| *title != pull.title),
        body: Some(body).filter(|body| digest(body) != digest(&pull.body)),
        base: (is_base_changed && pull.branches.base != wanted.base).then(|| wanted.base.into()),
    };
    Revision {
        edit,
        written: Written { number: pull.number, marker, text },
        draft,
        sets_draft_state,
    }
}
