//! Opens a thread's pull request, or brings it up to date.
//!
//! A step that needs a request of its own is first announced in the block's marker, and struck from
//! it afterwards. So a retry finishes the step, and a later run never repeats it.

use serde_json::Value;

use super::authorship::{Authorship, Written};
use super::backend::{Backend, Details, Edit, Format, NewPullRequest, Reviewer};
use super::block::Body;
use super::description::OUTDATED_CHECK;
use super::error::{ForgeError, unless_refused};
use super::marker::{DraftState, digest};
use super::merge::with_check_line;
use super::revision::{LastWrite, PullRequestSpec, Revision, revise};
use super::title;

/// A pull request, after stowbox has done what it may to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Published {
    /// Its number within the repository.
    pub number: u64,
    /// Its web page.
    pub url: String,
    /// Whether it is a draft.
    pub draft: bool,
    /// For the thread to store. `None` if the thread has not described it.
    pub authorship: Option<Authorship>,
    /// What could not be done, though the pull request is there.
    pub warnings: Vec<String>,
}

pub(super) fn open(
    backend: &dyn Backend,
    wanted: &PullRequestSpec,
) -> Result<Published, ForgeError> {
    let title = &title::words_of(wanted.title);
    let LastWrite { body, mut marker, .. } = LastWrite::none("", wanted);
    (marker.title, marker.state) = (digest(title), DraftState::of(wanted.draft));
    let (body, text) =
        body.with_block(&mut marker, Some(""), wanted.body, backend.format().max_body_chars);
    let PullRequestSpec { branch, base, draft, .. } = *wanted;
    let pull = backend.create(&NewPullRequest { branch, base, title, body: &body, draft })?;

    let written = Written { number: pull.number, marker, text };
    let revision = Revision { edit: Edit::default(), written, draft, sets_draft_state: false };
    apply(backend, pull, revision, wanted)
}

/// Returns `None` if the branch has no open pull request.
pub(super) fn update(
    backend: &dyn Backend,
    wanted: &PullRequestSpec,
) -> Result<Option<Published>, ForgeError> {
    let authorship = wanted.authorship.cloned().unwrap_or_default();
    let is_known =
        |pull: &Details| authorship.written.as_ref().is_some_and(|it| it.number == pull.number);
    let open = backend.find(wanted.branch)?.into_iter();
    let best = open.min_by_key(|pull| (!is_known(pull), pull.branches.base != wanted.base));
    let Some(pull) = best else { return Ok(None) };

    let last = match LastWrite::on(&pull, authorship.written.as_ref(), wanted.runs) {
        Some(last) if is_known(&pull) || last.marker.is_of(wanted.runs) => Some(last),
        // It is another thread's.
        Some(_) if !wanted.has_news => None,
        Some(last) if is_by_this_account(backend, &pull)? == Some(true) => Some(last),
        Some(_) => retract_verdict(backend, &pull).map(|()| None)?,
        None if authorship.is_opened_by_job
            && is_by_this_account(backend, &pull)? != Some(false) =>
        {
            Some(LastWrite::none(&pull.body, wanted))
        }
        None => None,
    };
    let Some(mut last) = last else {
        let Details { number, url, draft, .. } = pull;
        return Ok(Some(Published { number, url, draft, authorship: None, warnings: Vec::new() }));
    };
    if authorship.is_readied_by_job && !pull.draft {
        last.marker.state = DraftState::Ready;
    }
    let revision = revise(&pull, last, wanted, backend.format());
    apply(backend, pull, revision, wanted).map(Some)
}

/// Keeps another thread's verdict from standing for commits that its check has not seen.
fn retract_verdict(backend: &dyn Backend, pull: &Details) -> Result<(), ForgeError> {
    let Some((body, marker)) = Body::marked(&pull.body) else { return Ok(()) };
    let is_outdated = !body.inside.contains(OUTDATED_CHECK);
    if let Some(shown) = with_check_line(&body.inside, OUTDATED_CHECK).filter(|_| is_outdated) {
        let edit = Edit { body: Some(body.around(&marker, &shown)), ..Edit::default() };
        unless_refused(backend.edit(pull.number, &edit))?;
    }
    Ok(())
}

/// Returns `None` if the token may not ask whose it is.
fn is_by_this_account(backend: &dyn Backend, pull: &Details) -> Result<Option<bool>, ForgeError> {
    let user =
        unless_refused(backend.api().get_at_root::<Value>(&["user"], &[]))?.unwrap_or_default();
    let name = user["login"].as_str().or(user["username"].as_str());
    Ok(name.map(|name| pull.author.as_deref() == Some(name)))
}

fn apply(
    backend: &dyn Backend,
    pull: Details,
    mut revision: Revision,
    wanted: &PullRequestSpec,
) -> Result<Published, ForgeError> {
    let edit = |edit: &Edit| match *edit == Edit::default() {
        true => Ok(()),
        false => backend.edit(pull.number, edit),
    };
    edit(&revision.edit)?;

    let (mut warnings, mut format, mut possible) = (Vec::new(), backend.format(), *wanted);
    if revision.sets_draft_state {
        match backend.set_draft(&pull, revision.draft) {
            Err(error) if error.is_temporary() => return Err(error),
            Err(_) if revision.draft => format = Format { has_draft_state: false, ..format },
            Err(error) => {
                warnings.push(format!("the pull request is still a draft: {error}"));
                possible.draft = true;
            }
            Ok(()) => {}
        }
    }
    if revision.written.marker.is_new {
        warnings.extend(add_labels(backend, pull.number, wanted.labels)?);
        for name in wanted.reviewers {
            warnings.extend(request_review(backend, pull.number, name)?);
        }
    }
    if revision.sets_draft_state || revision.written.marker.is_new {
        // People may have edited it meanwhile.
        let pull = backend.get(pull.number)?;
        if let Some(mut last) = LastWrite::on(&pull, Some(&revision.written), wanted.runs) {
            last.marker.is_new = false;
            revision = revise(&pull, last, &possible, format);
            edit(&revision.edit)?;
        }
    }
    if revision.draft != possible.draft {
        let state = if revision.draft { "a draft" } else { "marked as ready" };
        warnings.push(format!(
            "the pull request stays {state}: someone has changed its title or state"
        ));
    }

    let job_comments = wanted.authorship.map(|it| it.job_comments.clone()).unwrap_or_default();
    let authorship =
        Authorship { written: Some(revision.written), job_comments, ..Authorship::default() };
    let (number, url, draft) = (pull.number, pull.url, revision.draft);
    Ok(Published { number, url, draft, authorship: Some(authorship), warnings })
}

/// Returns a warning if not all were added.
fn add_labels(
    backend: &dyn Backend,
    number: u64,
    labels: &[String],
) -> Result<Option<String>, ForgeError> {
    if labels.is_empty() {
        return Ok(None);
    }
    let present = match backend.add_labels(number, labels) {
        Err(error) if !error.is_temporary() => {
            return Ok(Some(format!("no label was added: {error}")));
        }
        outcome => outcome?,
    };
    let is_missing =
        |label: &&str| !present.iter().any(|it| it.to_lowercase() == label.to_lowercase());
    let missing = Vec::from_iter(labels.iter().map(String::as_str).filter(is_missing)).join(", ");
    Ok((!missing.is_empty()).then(|| format!("the repository has no such label: {missing}")))
}

/// Asks a user, or else a team of that name. Returns a warning if neither could be asked.
fn request_review(
    backend: &dyn Backend,
    number: u64,
    name: &str,
) -> Result<Option<String>, ForgeError> {
    let name = name.trim_start_matches('@');
    let user = (!name.contains('/')).then_some(Reviewer::User(name));
    let mut refusal = None;
    for reviewer in user.into_iter().chain([Reviewer::Team(name)]) {
        match backend.request_review(number, reviewer) {
            Ok(true) => return Ok(None),
            Err(error) if error.is_temporary() => return Err(error),
            Err(error) if error.status() != Some(404) => {
                refusal = refusal.or(Some(error.to_string()))
            }
            Ok(false) | Err(_) => {}
        }
    }
    let reason = refusal.unwrap_or_else(|| "there is no such user or team".into());
    Ok(Some(format!("{name} was not asked for a review: {reason}")))
}
