//! A run's secrets: which ones it gets, and what the sandbox sees of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use secrecy::ExposeSecret;
use stowbox_egress::{Guard, GuardedRequest, Scope, Secret};
use stowbox_git::forge::ForgeKind;

use super::start::Furnishing;
use crate::credentials::{Credentials, StoredKeys};
use crate::error::Result;
use crate::home::Home;
use crate::origin::Origin;
use crate::request::RunRequest;
use crate::run::Run;

/// Adds the secrets that `request` names to `credentials`, and fails if one is missing. Those that its
/// MCP servers refer to count as named.
pub(super) fn resolve(
    home: &Home,
    request: &mut RunRequest,
    credentials: &mut Credentials,
) -> Result<()> {
    let referred = request.agent_settings.mcp_references().into_iter();
    let referred: Vec<_> = referred.filter(|name| !request.env.contains_key(name)).collect();
    request.secrets.extend(referred);
    request.secrets.sort();
    request.secrets.dedup();
    let stored = StoredKeys::new(home, request);
    for name in &request.secrets {
        let found = stored.require(name)?;
        let value = found.value.expose_secret().to_owned();
        credentials.exposed.extend(found.is_exposed.then(|| value.clone()));
        credentials.secrets.insert(name.clone(), value);
    }
    Ok(())
}

/// Has the proxy broker the run's secrets, and returns the variable for each.
pub(super) fn furnish(run: &Run, furnishing: &mut Furnishing) -> Result<BTreeMap<String, String>> {
    let origin = run.origin()?;
    let forge = origin.as_ref().and_then(|origin| origin.repository.as_ref());
    let forge_tokens = origin.as_ref().map(Origin::known_tokens).transpose()?.unwrap_or_default();
    let stored = StoredKeys::new(&run.home, &run.request);
    let mut variables = BTreeMap::new();

    for name in &run.request.secrets {
        let found = stored.require(name)?;
        if found.is_exposed {
            // The value that is on record is the one that masks and commits are checked for.
            variables.extend(
                run.credentials.secrets.get(name).map(|value| (name.clone(), value.clone())),
            );
            continue;
        }
        let is_forge_name =
            forge.is_some_and(|forge| forge.kind().token_variables().contains(&name.as_str()));
        if is_forge_name && forge.is_some_and(|forge| forge.kind() == ForgeKind::GitHub) {
            continue;
        }
        let is_forge_token = is_forge_name
            || forge_tokens
                .iter()
                .any(|token| token.expose_secret() == found.value.expose_secret());
        let (stored, wanted) = (stored.clone(), name.clone());
        let hosts = found.hosts.into_iter().map(|rule| run.request.narrow(rule)).collect();
        let secret = Secret {
            value: Arc::new(move || Ok(stored.require(&wanted)?.value)),
            scope: if is_forge_token { Scope::Guarded(Guard::new(only_reads)) } else { Scope::Any },
            ..Secret::new(found.name, hosts, found.value)?
        };
        variables.insert(name.clone(), secret.placeholder.clone());
        furnishing.secrets.push(secret);
    }

    let github =
        forge.filter(|forge| forge.kind() == ForgeKind::GitHub).zip(run.request.branch.as_ref());
    if let Some((origin, (repository, branch))) = origin.as_ref().zip(github)
        && origin.token()?.is_some()
    {
        super::github::broker_token(run, origin, repository, branch, furnishing)?;
    }
    Ok(variables)
}

/// A forge's own token must never be a way round the gateway.
fn only_reads(request: GuardedRequest) -> Result<(), String> {
    let is_read = match request.method {
        "POST" => is_git_fetch(request.target),
        method => matches!(method, "GET" | "HEAD"),
    };
    match is_read && !request.target.contains("receive-pack") {
        true => Ok(()),
        false => Err("inside a sandbox, the forge's token only reads; push to `origin`".into()),
    }
}

/// The APIs take a file's path at the end of theirs, so one of those could end like a fetch too.
fn is_git_fetch(target: &str) -> bool {
    let is_plain = !target.contains(['?', '%', '#', ';']);
    let parts: Vec<_> = target.split('/').filter(|part| !part.is_empty()).collect();
    let is_api = parts.first() == Some(&"repos")
        || parts.windows(2).any(|pair| matches!(pair, ["api", "v1" | "v3" | "v4"]));
    is_plain && !is_api && target.ends_with("/git-upload-pack")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_only_post_that_gets_a_forges_token_is_a_fetch() {
        let passes =
            |method, target| only_reads(GuardedRequest { method, target, body: &[] }).is_ok();
        assert!(passes("POST", "/acme/api.git/git-upload-pack"));
        assert!(passes("GET", "/acme/shop/info/refs?service=git-upload-pack"));
        for (method, target) in [
            ("POST", "/api/v4/projects/1/repository/commits?x=/git-upload-pack"),
            ("POST", "/api/v1/repos/acme/shop/contents/git-upload-pack"),
            ("POST", "/forge//api/v1/repos/acme/shop/contents/git-upload-pack"),
            ("POST", "/%61pi/v1/repos/acme/shop/contents/git-upload-pack"),
            ("PUT", "/acme/shop.git/git-upload-pack"),
            ("POST", "/acme/shop.git/git-receive-pack"),
        ] {
            assert!(!passes(method, target), "{method} {target}");
        }
    }
}
