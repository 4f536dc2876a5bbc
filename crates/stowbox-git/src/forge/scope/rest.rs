//! The REST routes that get the token.
//!
//! Routes are matched on the path as it was sent, so an encoded letter matches nothing.

use super::denial::Denial;
use super::json;
use super::token_scope::{ApiRequest, TokenScope};
use crate::forge::authorship::JobChange;

const MAX_TARGET_BYTES: usize = 8192;

pub(super) fn check(scope: &TokenScope, request: &ApiRequest) -> Result<(), Denial> {
    let (path, query) = request.target.split_once('?').unwrap_or((request.target, ""));
    let not_covered = || Denial::not_covered(format!("{} {path}", request.method));
    if request.target.len() > MAX_TARGET_BYTES || !is_normal(path) {
        return Err(Denial::unreadable("its path is too long or not in normal form"));
    }
    // Servers merge the query with the body, so a request may use only one.
    let is_read = matches!(request.method, "GET" | "HEAD");
    let uses_both = if is_read { !request.body.is_empty() } else { !query.is_empty() };
    if uses_both || url::form_urlencoded::parse(query.as_bytes()).any(|(key, _)| key == "_method") {
        return Err(Denial::unreadable("reads take only a query, and writes only a body"));
    }

    let root = scope.repository.api_url().path().trim_end_matches('/');
    let route = path.strip_prefix(root).and_then(|rest| rest.strip_prefix('/'));
    let segments: Vec<&str> = route.ok_or_else(not_covered)?.split_terminator('/').collect();
    let route = match segments.as_slice() {
        [] | ["meta" | "rate_limit"] if is_read => return Ok(()),
        ["repos", owner, name, route @ ..] => {
            scope.require_repository(owner, name)?;
            route
        }
        // GitHub's links to further pages have this form.
        ["repositories", id, route @ ..] if is_read => {
            scope.require_repository_id(|ids| ids.number.to_string() == *id)?;
            route
        }
        _ => return Err(not_covered()),
    };
    if is_read {
        return is_readable(route).then_some(()).ok_or_else(not_covered);
    }

    scope.require_write_access()?;
    let (number, keys): (_, &[&str]) = match (request.method, route) {
        ("POST", ["pulls"]) => {
            let keys = ["title", "body", "head", "base", "draft", "maintainer_can_modify"];
            let body = json::parse(request.body, &keys)?;
            scope.require_branch(body["head"].as_str().unwrap_or_default())?;
            return scope.lookup.allow(JobChange::Open);
        }
        ("PATCH", ["pulls", number]) => (number, &["title", "body", "base"]),
        ("POST", ["issues", number, "comments"] | ["pulls", number, "comments", _, "replies"]) => {
            (number, &["body"])
        }
        _ => return Err(not_covered()),
    };
    let body = json::parse(request.body, keys)?;
    scope.require_pull_request(|ids| ids.number.to_string() == *number)?;
    scope.lookup.allow(match request.method {
        "PATCH" => JobChange::Edit,
        _ => JobChange::Comment(body["body"].as_str().unwrap_or_default()),
    })
}

/// Leaves out settings, which can hold credentials (hooks, keys, variables), and whatever quotes
/// other repositories (forks, an issue's timeline and relatives, a comparison with a fork).
fn is_readable(route: &[&str]) -> bool {
    match route {
        []
        | ["assignees" | "contributors" | "languages" | "license" | "tags" | "topics"]
        | ["commits" | "contents" | "git" | "readme" | "releases", ..]
        | ["check-runs" | "check-suites" | "statuses", ..]
        | ["labels" | "milestones" | "pulls", ..]
        | ["actions", "artifacts" | "jobs" | "runs" | "workflows", ..]
        | ["issues"]
        | ["issues", _]
        | ["issues", "comments", _]
        | ["issues", _, "comments" | "events" | "labels" | "reactions"] => true,
        ["branches", name @ ..] => !name.contains(&"protection"),
        ["compare", range @ ..] => {
            !range.concat().to_ascii_lowercase().replace("%2f", "/").contains([':', '%'])
        }
        _ => false,
    }
}

/// Whether the path names the same place to any server, even one that decodes it twice.
fn is_normal(path: &str) -> bool {
    let decoded = [("%25", "%"), ("%2e", "."), ("%2f", "/"), ("%5c", "\\"), ("%00", "\0")]
        .iter()
        .fold(path.to_ascii_lowercase(), |path, (code, meaning)| path.replace(code, meaning));
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\\#;".contains(&byte);
    decoded.bytes().all(is_plain)
        && decoded.strip_prefix('/').is_some_and(|rest| {
            rest.split_terminator('/').all(|segment| !matches!(segment, "" | "." | ".."))
        })
}
