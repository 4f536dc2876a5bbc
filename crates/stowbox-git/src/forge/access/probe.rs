//! Asks a forge what a token may do in a repository, without changing anything there.
//!
//! No forge lists a token's rights in full. But each checks them before it looks at what a request
//! asks for. So the probe asks for a pull request from a branch into itself, which none can open: a
//! complaint about the branches means that the rights are there.

use std::time::Duration;

use reqwest::Method;
use reqwest::blocking::Client;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::obstacle::{Obstacle, TokenKind};
use crate::forge::api::Api;
use crate::forge::error::ForgeError;
use crate::forge::kind::ForgeKind;
use crate::forge::refusal::header;
use crate::forge::repository::Repository;
use crate::forge::token::TokenLookup;

/// An answer that takes longer is not worth a run's time.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Git allows no such branch.
const NO_BRANCH: &str = "stowbox..probe";
const REPLACE: &str = "The token is wrong, expired or revoked: replace it.";
const THROUGH_A_FORK: &str = "Ask for write access, or add --via-fork to deliver through a fork.";

/// What a forge has answered about one repository and token.
pub struct Probe {
    repository: Repository,
    facts: Facts,
    /// The scopes of a classic GitHub token.
    scopes: Option<String>,
    /// The token can read the repository through the API.
    is_visible: bool,
    /// The forge does not know the token.
    is_token_invalid: bool,
    /// Why the pull request was refused, unless that was for its branches.
    refusal: Option<ForgeError>,
    /// Why a comment was refused, if a pull request was not.
    comment_refusal: Option<ForgeError>,
}

/// What any of the forges says of a repository.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Facts {
    archived: bool,
    fork: bool,
    default_branch: Option<String>,
    has_pull_requests: Option<bool>,
    merge_requests_access_level: Option<String>,
    pull_request_creation_policy: Option<String>,
    permissions: Option<Permissions>,
}

/// The rights of the token's user, whatever the token's own are.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Permissions {
    pull: bool,
    triage: bool,
    push: bool,
}

impl Probe {
    /// Reads the repository and, if one is wanted, tries the pull request. `client` must not follow
    /// redirects.
    pub fn run(
        repository: &Repository,
        token: impl Fn() -> TokenLookup + Send + Sync + 'static,
        client: Client,
        wants_pull_request: bool,
    ) -> Self {
        let api = Api::new(repository.clone(), Box::new(token), client).with_timeout(TIMEOUT);
        let read = api.request::<Facts>(Method::GET, repository.resource(&[]), None);
        let is_visible = read.is_ok();
        let is_token_invalid = read.as_ref().is_err_and(|error| error.status() == Some(401));
        let (facts, scopes, outage) = match read {
            Ok((facts, headers)) => {
                (facts, header(&headers, "x-oauth-scopes").map(Into::into), None)
            }
            Err(error) => (Facts::default(), None, Some(error).filter(ForgeError::is_temporary)),
        };
        let refusal = outage.or_else(|| wants_pull_request.then(|| try_to_open(&api, &facts))?);
        let may_open = wants_pull_request && refusal.is_none();
        let comment_refusal = may_open.then(|| try_to_comment(&api)).flatten();
        Self {
            repository: repository.clone(),
            facts,
            scopes,
            is_visible,
            is_token_invalid,
            refusal,
            comment_refusal,
        }
    }

    /// Returns what keeps a push from the repository, or from its fork.
    ///
    /// `denial` is git's message if the server refused it, and `token` is what git pushes with, if
    /// that is the API's token.
    pub fn obstacle_to_push(
        &self,
        denial: Option<&str>,
        token: Option<TokenKind>,
        branch_exists: bool,
    ) -> Option<Obstacle> {
        let kind = self.repository.kind();
        let is_own = self.repository.fork().is_none();
        if self.facts.archived && is_own {
            return Some(archived());
        }
        let is_reader = is_own && self.is_reader();
        match (denial, token) {
            // Gitea lets a reader start a push, and refuses only its branches. A fork's branch may
            // also be open to the maintainers of its parent.
            (None, _) if is_reader && kind == ForgeKind::Gitea => Some(
                Obstacle::new("the token's user may only read it", THROUGH_A_FORK)
                    .certain_if(token.is_some() && !(self.facts.fork && branch_exists)),
            ),
            (None, _) => None,
            (Some(denial), Some(_)) if self.is_token_invalid => {
                Some(Obstacle::new(denial, REPLACE))
            }
            (Some(denial), Some(TokenKind::Scoped) | None) if is_reader => {
                Some(Obstacle::new(denial, THROUGH_A_FORK))
            }
            (Some(denial), None) => Some(Obstacle::new(
                denial,
                "Use an SSH key or a login that may push, or add --via-fork to deliver through a fork.",
            )),
            (Some(denial), Some(token)) if kind == ForgeKind::GitLab && is_own => {
                Some(Obstacle::new(
                    denial,
                    format!("{} Without that role, add --via-fork.", token.fix(kind)),
                ))
            }
            (Some(denial), Some(token)) => Some(Obstacle::new(denial, self.fix_for(token))),
        }
    }

    /// Returns what keeps the token from opening a pull request. A branch that exists may have one
    /// already.
    pub fn obstacle_to_pull_request(
        &self,
        token: TokenKind,
        branch_exists: bool,
    ) -> Option<Obstacle> {
        let Facts { archived: is_archived, has_pull_requests, .. } = self.facts;
        if is_archived {
            return Some(archived());
        }
        if has_pull_requests == Some(false)
            || self.facts.merge_requests_access_level.as_deref() == Some("disabled")
        {
            let fix = "Turn them on in the repository's settings.";
            return Some(Obstacle::new("its pull requests are turned off", fix));
        }
        let is_for_collaborators =
            self.facts.pull_request_creation_policy.as_deref() == Some("collaborators_only");
        let is_outsider =
            self.is_reader() && !self.facts.permissions.as_ref().is_some_and(|it| it.triage);
        if is_for_collaborators && is_outsider && token == TokenKind::Scoped {
            let obstacle = Obstacle::new("only its collaborators may", "Ask for write access.");
            return Some(obstacle.certain_if(!branch_exists));
        }
        // Only a follow-up needs comments.
        if let Some(refusal) = &self.comment_refusal {
            let cause = format!("its follow-ups need comments, and {refusal}");
            return Some(Obstacle::new(cause, self.fix_for(token)).certain_if(branch_exists));
        }
        self.refusal.as_ref().map(|refusal| self.explain(refusal, token, branch_exists))
    }

    fn explain(&self, refusal: &ForgeError, token: TokenKind, branch_exists: bool) -> Obstacle {
        let obstacle = |fix: &str| Obstacle::new(refusal, fix);
        match refusal.status() {
            _ if refusal.is_temporary() => {
                obstacle("Delivery is tried again until the forge answers.").certain_if(false)
            }
            _ if refusal.says("actions is not permitted") => obstacle(
                "Turn on \"Allow GitHub Actions to create and approve pull requests\" under \
                 Settings, Actions, General, or use a GitHub App.",
            )
            .certain_if(!branch_exists),
            Some(422) => obstacle(THROUGH_A_FORK).certain_if(!branch_exists),
            Some(401) => obstacle(REPLACE),
            Some(404) if !self.is_visible => obstacle(&format!(
                "{} If the forge's API is not at {}, set `forge_url` to the URL of its site.",
                self.fix_for(token),
                self.repository.api_url()
            )),
            Some(403 | 404) => obstacle(&self.fix_for(token)),
            _ => obstacle("Check the repository's URL, `forge` and `forge_url`."),
        }
    }

    /// An App's token has no user, and GitHub then gives every permission as false.
    fn is_reader(&self) -> bool {
        self.facts.permissions.as_ref().is_some_and(|it| it.pull && !it.push)
    }

    fn fix_for(&self, token: TokenKind) -> String {
        let fix = token.fix(self.repository.kind());
        match self.scopes.as_deref().map(str::trim) {
            Some("") => format!("{fix} This one has no scope."),
            Some(scopes) => format!("{fix} This one has: {scopes}."),
            None => fix.to_owned(),
        }
    }
}

/// Asks for a pull request that cannot exist, and returns any refusal that a real one would meet too.
fn try_to_open(api: &Api, facts: &Facts) -> Option<ForgeError> {
    let (repository, title) = (&api.repository, "Check access");
    let (url, body) = match repository.kind() {
        ForgeKind::GitLab => {
            let body =
                json!({"title": title, "source_branch": NO_BRANCH, "target_branch": NO_BRANCH});
            // A merge request is made in the project that has its branch.
            (repository.head_resource(&["merge_requests"]), body)
        }
        _ => {
            let branch = facts.default_branch.as_deref().unwrap_or(NO_BRANCH);
            (
                repository.resource(&["pulls"]),
                json!({"title": title, "head": branch, "base": branch}),
            )
        }
    };
    let refusal = api.request::<IgnoredAny>(Method::POST, url, Some(&body)).err()?;
    let needs_a_fork = refusal.says("must be a collaborator") && repository.fork().is_none();
    (needs_a_fork || !matches!(refusal.status(), Some(400 | 409 | 422))).then_some(refusal)
}

/// Gitea keeps comments under another scope than pull requests. This one has no text and no issue.
fn try_to_comment(api: &Api) -> Option<ForgeError> {
    let post = || api.send::<IgnoredAny>(Method::POST, &["issues", "0", "comments"], &json!({}));
    (api.repository.kind() == ForgeKind::Gitea).then(post)?.err().filter(ForgeError::is_for_scope)
}

fn archived() -> Obstacle {
    Obstacle::new("it is archived", "Unarchive it in its settings.")
}
