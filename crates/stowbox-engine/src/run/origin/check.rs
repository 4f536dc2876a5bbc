//! Finds out whether a credential can push and open a pull request. It changes nothing on the remote.

use std::path::Path;
use std::thread;

use secrecy::ExposeSecret;
use stowbox_git::Error::{Denied, NoRepository};
use stowbox_git::forge::ForgeKind;
use stowbox_git::forge::access::{Obstacle, Probe, TokenKind};
use stowbox_model::error::Error;

use super::Origin;

/// Whether a step of delivery would work.
pub(crate) enum Prospect {
    Works,
    /// It may fail, or it is left out, which is no reason to refuse a run.
    Doubtful(Error),
    Fails(Error),
}

/// What git and the forge have answered.
pub(crate) struct AccessCheck {
    origin: Origin,
    push: stowbox_git::Result<()>,
    /// The forge's answers, or why it was not asked.
    forge: Result<(Probe, TokenKind), Prospect>,
}

impl AccessCheck {
    /// Asks both at once. `scratch` is a folder to make and remove.
    pub(crate) fn run(origin: &Origin, scratch: &Path, wants_pull_request: bool) -> Self {
        let push = || match origin.push_remote() {
            remote if remote.is_local() => Ok(()),
            remote => origin.git().probe_push(remote, scratch),
        };
        let (push, forge) = thread::scope(|scope| {
            let push = scope.spawn(push);
            let forge = ask_forge(origin, wants_pull_request);
            (push.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), forge)
        });
        Self { origin: origin.clone(), push, forge }
    }

    /// `branch_exists` says whether the remote has the run's branch already.
    pub(crate) fn push(&self, branch_exists: bool) -> Prospect {
        let remote = self.origin.push_remote();
        let action = format!("push to {remote}");
        let denial = match &self.push {
            Ok(()) => None,
            Err(Denied { detail, .. } | NoRepository { detail, .. }) => Some(detail.as_str()),
            Err(error) => {
                let message = format!("cannot tell whether it may {action}: {error}");
                return Prospect::Doubtful(Error { hint: error.hint(), ..Error::failed(message) });
            }
        };
        let obstacle = match &self.forge {
            Ok((probe, token)) => {
                let obstacle = |token| probe.obstacle_to_push(denial, token, branch_exists);
                let has_same_token =
                    || remote.is_http() && !self.origin.git().rewrites_pushes(remote);
                obstacle(None).and_then(|_| obstacle(has_same_token().then_some(*token)))
            }
            Err(not_asked) => denial.map(|denial| {
                let fix = match not_asked {
                    Prospect::Doubtful(why) | Prospect::Fails(why) if remote.is_http() => {
                        format!("No token was sent: {}", why.explained())
                    }
                    _ => "Use an SSH key or a login that may push.".into(),
                };
                Obstacle { cause: denial.into(), fix, is_certain: true }
            }),
        };
        prospect(&action, obstacle, "To run without a push, add --no-push.")
    }

    pub(crate) fn pull_request(&self, branch_exists: bool) -> Prospect {
        let action = format!("open a pull request on {}", self.origin.remote);
        let (why, is_certain) = match &self.forge {
            Ok((probe, token)) => {
                let obstacle = probe.obstacle_to_pull_request(*token, branch_exists);
                return prospect(&action, obstacle, WITHOUT_PULL_REQUEST);
            }
            Err(Prospect::Works) => return Prospect::Works,
            Err(Prospect::Doubtful(why)) => (why, false),
            Err(Prospect::Fails(why)) => (why, true),
        };
        let (cause, fix) = (why.message.clone(), why.hint.clone().unwrap_or_default());
        prospect(&action, Some(Obstacle { cause, fix, is_certain }), WITHOUT_PULL_REQUEST)
    }
}

const WITHOUT_PULL_REQUEST: &str = "To push the branch alone, add --no-pr.";

fn prospect(action: &str, obstacle: Option<Obstacle>, way_round: &str) -> Prospect {
    match obstacle {
        None => Prospect::Works,
        Some(Obstacle { cause, fix, is_certain: true }) => Prospect::Fails(
            Error::failed(format_args!("cannot {action}: {cause}"))
                .with_hint(format!("{fix} {way_round}").trim()),
        ),
        Some(Obstacle { cause, fix, .. }) => Prospect::Doubtful(Error {
            hint: Some(fix).filter(|fix| !fix.is_empty()),
            ..Error::failed(format_args!("may not be able to {action}: {cause}"))
        }),
    }
}

fn ask_forge(origin: &Origin, wants_pull_request: bool) -> Result<(Probe, TokenKind), Prospect> {
    let Some(repository) = &origin.repository else {
        let is_expected = origin.remote.is_local() || !wants_pull_request;
        return Err(if is_expected {
            Prospect::Works
        } else {
            Prospect::Doubtful(origin.without_forge())
        });
    };
    let token = origin.token().map_err(|error| Prospect::Doubtful(error.into()))?;
    let token = token.ok_or_else(|| Prospect::Fails(no_token(origin, repository.kind())))?;
    let is_in_actions = origin.credentials.variables.get("GITHUB_ACTIONS").is_some();
    let kind = match origin.credentials.github_app {
        Some(_) => TokenKind::App,
        None => TokenKind::of(token.expose_secret().trim(), is_in_actions),
    };
    let client = origin.api_client().map_err(Prospect::Doubtful)?;
    let token = move || Ok(Some(token.clone()));
    Ok((Probe::run(repository, token, client, wants_pull_request), kind))
}

fn no_token(origin: &Origin, kind: ForgeKind) -> Error {
    let host = origin.site.as_ref().and_then(|site| site.host()).unwrap_or_default();
    let variable = origin.token_variables().first().copied();
    let fix = match (kind, variable) {
        _ if origin.access_policy.caller_policy.is_some() => format!(
            "Store it as the secret {}, for the host {host}.",
            variable.unwrap_or(kind.token_variables()[0])
        ),
        (_, None) => format!("{} names another site than this one.", kind.site_variables()[0]),
        // With SSH as its protocol, `gh auth login` gives git no credential helper.
        (ForgeKind::GitHub, Some(variable)) => format!(
            "Set {variable}. After `gh auth login`, use `export {variable}=$(gh auth token -h {host})`."
        ),
        (_, Some(variable)) => format!("Set {variable}."),
    };
    let ssh = if origin.remote.is_http() { "" } else { ", and an SSH key can only push" };
    Error::failed(format_args!("there is no {kind} token for {host}{ssh}")).with_hint(fix)
}
