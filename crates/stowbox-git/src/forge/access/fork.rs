//! Finds the user's fork of a repository, or makes it.

use reqwest::Method;
use reqwest::blocking::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::forge::api::{Api, Named};
use crate::forge::error::ForgeError;
use crate::forge::kind::ForgeKind;
use crate::forge::repository::{Fork, Repository, is_plain_path};
use crate::forge::retry::retrying;
use crate::forge::token::TokenLookup;

/// Returns the fork of the token's user. A new one may still be empty. It is safe to repeat.
pub fn find_or_create_fork(
    repository: &Repository,
    token: impl Fn() -> TokenLookup + Send + Sync + 'static,
    client: Client,
) -> Result<Fork, ForgeError> {
    let (kind, api) = (repository.kind(), Api::new(repository.clone(), Box::new(token), client));
    let parent: Named = retrying(|| api.get(&[]))?;
    let Named { id, path } = retrying(|| match kind {
        // GitHub answers with the fork that is there already.
        ForgeKind::GitHub => api.send(Method::POST, &["forks"], &json!({})),
        ForgeKind::GitLab => on_gitlab(&api),
        ForgeKind::Gitea => on_gitea(&api),
    })?;
    let reason = match is_plain_path(&path) {
        true if id != parent.id => return Ok(Fork { path, id, parent_id: parent.id }),
        true => "it is the user's own, and so cannot be their fork",
        false => "its path is not OWNER/NAME",
    };
    Err(ForgeError::BadRepository { kind, path, reason })
}

fn on_gitlab(api: &Api) -> Result<Named, ForgeError> {
    #[derive(Deserialize)]
    struct Project {
        #[serde(flatten)]
        named: Named,
        namespace: Value,
    }
    // `owned` includes the forks in the user's groups, where others would see the branch as theirs.
    let find = || {
        let owned: Vec<Project> = api.list(&["forks"], &[("owned", "true")])?;
        Ok(owned.into_iter().find(|it| it.namespace["kind"] == "user").map(|it| it.named))
    };
    let found: Result<Option<Named>, ForgeError> = find();
    match found?.map_or_else(|| api.send(Method::POST, &["fork"], &json!({})), Ok) {
        // Another run has made it meanwhile.
        Err(error) if error.status() == Some(409) => find()?.ok_or(error),
        outcome => outcome,
    }
}

/// Gitea's refusal names the fork that is there. To ask for the user's name would take another scope.
fn on_gitea(api: &Api) -> Result<Named, ForgeError> {
    api.send(Method::POST, &["forks"], &json!({})).or_else(|error| {
        let ForgeError::Refused { status: 409, message, .. } = &error else { return Err(error) };
        let path = message.split_once("fork path: ").and_then(|(_, rest)| rest.split_once(']'));
        let Some((path, _)) = path.filter(|(path, _)| is_plain_path(path)) else {
            return Err(error);
        };
        Ok(api.request(Method::GET, api.repository.resource_of(path, &[]), None)?.0)
    })
}
