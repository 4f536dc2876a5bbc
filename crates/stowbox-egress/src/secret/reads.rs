//! The one check of "this request only reads", for a token that could do more.
//!
//! The check is an allowlist: `GET` and `HEAD`, and the two kinds of `POST` that are known to
//! change nothing, a git fetch and an npm audit.

use percent_encoding::percent_decode_str;

use super::{GuardedRequest, RequestGuard};

const ANY_PATH: &str = "**";
const GIT_FETCH: &str = "git-upload-pack";
/// npm's audit routes, relative to a registry's base path.
const NPM_AUDITS: [&str; 3] = [
    "/-/npm/v1/security/advisories/bulk",
    "/-/npm/v1/security/audits/quick",
    "/-/npm/v1/security/audits",
];

impl RequestGuard {
    /// Accepts read-only requests at any path. Other requests get the message `refusal`.
    pub fn reading(refusal: impl Into<String>) -> Self {
        Self::reading_only(vec![ANY_PATH.into()], refusal)
    }

    /// Accepts read-only requests whose path matches one of `patterns`. A pattern is a URL-encoded
    /// path, in which `*` matches the rest of a segment and a final `**` matches everything below.
    pub fn reading_only(patterns: Vec<String>, refusal: impl Into<String>) -> Self {
        let refusal = refusal.into();
        Self::new(
            move |request| {
                if only_reads(request, &patterns) { Ok(()) } else { Err(refusal.clone()) }
            },
        )
    }

    /// Returns `Ok` if `request` may have the secret, or else the reason.
    pub fn evaluate(&self, request: GuardedRequest<'_>) -> Result<(), String> {
        (self.check)(request)
    }
}

fn only_reads(GuardedRequest { method, target, .. }: GuardedRequest, patterns: &[String]) -> bool {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let is_read = match method {
        // A push's first request only reads, but it is the only one whose refusal git shows the
        // user.
        "GET" | "HEAD" => !query.contains("receive-pack"),
        "POST" => {
            query.is_empty() && is_plain(path) && (is_git_fetch(path) || is_audit(path, patterns))
        }
        _ => false,
    };
    is_read && (patterns.iter().any(|it| it == ANY_PATH) || is_within(path, patterns))
}

/// A server may split a path before it decodes it, or after, so both readings must match.
fn is_within(path: &str, patterns: &[String]) -> bool {
    let matches_as = |read: fn(&str) -> Vec<String>| {
        patterns.iter().any(|pattern| matches(&read(pattern), &read(path)))
    };
    is_plain(path) && matches_as(split_then_decode) && matches_as(decode_then_split)
}

/// Returns whether a path has nothing that some server would resolve, cut off or decode again.
fn is_plain(path: &str) -> bool {
    let is_dots =
        |segment: &str| segment.contains('.') && segment.trim_matches(['.', ' ']).is_empty();
    percent_decode_str(path).decode_utf8().is_ok_and(|path| {
        !path.contains(|c: char| c.is_control() || "%\\;?#".contains(c))
            && !path.split('/').any(is_dots)
    })
}

fn matches(pattern: &[String], path: &[String]) -> bool {
    match (pattern, path) {
        ([last], _) if last == ANY_PATH => true,
        ([wanted, pattern @ ..], [segment, path @ ..]) => {
            let fits = |start| segment.starts_with(start);
            wanted.strip_suffix('*').map_or(wanted == segment, fits) && matches(pattern, path)
        }
        _ => pattern.is_empty() && path.is_empty(),
    }
}

/// Returns whether `path` is a git fetch. API routes are excluded, since they can end in any file
/// name.
fn is_git_fetch(path: &str) -> bool {
    let segments = decode_then_split(&path.to_ascii_lowercase());
    let segments: Vec<_> = segments.iter().map(String::as_str).collect();
    let is_api = matches!(segments.first(), Some(&"api" | &"repos"))
        || segments.windows(2).any(|pair| matches!(pair, ["api", "v1" | "v3" | "v4" | "packages"]));
    !is_api && !path.contains('%') && segments.last() == Some(&GIT_FETCH)
}

fn is_audit(path: &str, patterns: &[String]) -> bool {
    NPM_AUDITS.iter().filter_map(|audit| path.strip_suffix(audit)).any(|registry| {
        let registry = split_then_decode(registry);
        let mut folders = patterns.iter().filter_map(|pattern| pattern.strip_suffix(ANY_PATH));
        registry.is_empty() || folders.any(|it| matches(&split_then_decode(it), &registry))
    })
}

fn split_then_decode(path: &str) -> Vec<String> {
    path.split('/').filter(|segment| !segment.is_empty()).map(decode).collect()
}

fn decode_then_split(path: &str) -> Vec<String> {
    decode(path).split('/').filter(|segment| !segment.is_empty()).map(Into::into).collect()
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(guard: &RequestGuard, request: &str) -> bool {
        let (method, target) = request.split_once(' ').unwrap();
        guard.evaluate(GuardedRequest { method, target, body: &[] }).is_ok()
    }

    #[test]
    fn the_only_post_that_gets_a_forges_token_is_a_fetch() {
        let guard = RequestGuard::reading("");
        for (request, expected) in [
            ("POST /acme/api.git/git-upload-pack", true),
            ("GET /acme/shop/info/refs?service=git-upload-pack", true),
            ("GET /api/v1/repos/acme/shop/raw/100%25.txt", true),
            ("GET /acme/shop/info/refs?service=git-receive-pack", false),
            ("POST /api/v4/projects/1/repository/commits?x=/git-upload-pack", false),
            ("POST /api/v1/repos/acme/shop/contents/git-upload-pack", false),
            ("POST /api/v1/repos/acme/shop/contents/-/npm/v1/security/audits/quick", false),
            ("POST /forge//API/v1/repos/acme/shop/contents/git-upload-pack", false),
            ("POST /%61pi/v1/repos/acme/shop/contents/git-upload-pack", false),
            ("PUT /acme/shop.git/git-upload-pack", false),
            ("POST /acme/shop.git/git-receive-pack", false),
        ] {
            assert_eq!(passes(&guard, request), expected, "{request}");
        }
    }

    #[test]
    fn no_spelling_of_a_path_leaves_its_pattern() {
        let patterns = ["/acme/npm/**", "/projects/*/npm/**", "/group%2Fshop/**"];
        let guard = RequestGuard::reading_only(patterns.map(Into::into).into(), "");
        for (request, expected) in [
            ("GET /acme/npm/@acme%2fpad?write=true", true),
            ("HEAD /projects/7/npm/pad/-/pad-1.0.0.tgz", true),
            ("GET /group%2fshop/pad", true),
            ("POST /acme/npm/-/npm/v1/security/advisories/bulk", true),
            ("POST /acme/npm/pad/-/npm/v1/security/advisories/bulk", false),
            ("POST /-/npm/v1/security/advisories/bulk", false),
            ("POST /acme/shop.git/git-upload-pack", false),
            ("PUT /acme/npm/pad", false),
            ("GET /acme/npm-other/pad", false),
            ("GET /acme%2fnpm/pad", false),
            ("GET /group/shop/pad", false),
            ("GET /projects/7%2Ffiles%2Fx/npm/pad", false),
            ("GET /other?/acme/npm/", false),
            ("GET /acme/npm/../../api", false),
            ("GET /acme/npm/%2e%2e%2fapi", false),
            ("GET /acme/npm/%252e%252e/api", false),
            ("GET /acme/npm/..%5capi", false),
            ("GET /acme/npm/..;/api", false),
            ("GET /acme/npm/..%20/api", false),
            ("GET /acme/npm/%c0%ae%c0%ae/api", false),
        ] {
            assert_eq!(passes(&guard, request), expected, "{request}");
        }
    }
}
