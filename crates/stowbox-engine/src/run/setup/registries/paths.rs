//! The paths at which a registry's login works, and the URLs that are logins themselves.
//!
//! A forge is often the registry too, and takes the same token for its repositories. So a login is
//! bound to its registry's path, and to where the known servers keep that registry's files.

use url::Url;

/// The last segments of an index that lies beside its files.
const INDEX_NAMES: [&str; 3] = ["simple", "+simple", "index"];
/// Where the files are of an index right below the root, as on GitHub Packages and pypiserver.
const FILE_FOLDERS: [&str; 7] =
    ["files", "packages", "crates", "dl", "download", "api/package", "api/v1/crates"];
/// What npm asks of a registry at a host's root, and the npm registries of servers that do more.
const NPM_ON_ANY_HOST: [&str; 15] = [
    "*",
    "@*/*",
    "*/@*",
    "*/@*/*",
    "*/-/*",
    "@*/*/-/**",
    "-/npm/**",
    "download/@*/**",
    "api/packages/*/npm/**",
    "api/v4/packages/npm/**",
    "api/v4/projects/*/packages/npm/**",
    "api/v4/groups/*/-/packages/npm/**",
    "artifactory/api/npm/*/**",
    "repository/*/**",
    "npm/**",
];
/// The segments that a token follows, as on anaconda.org and MyGet.
const TOKEN_MARKS: [&str; 3] = ["t", "token", "auth"];
const SHORTEST_TOKEN: usize = 16;

/// Returns the patterns for the registry at `url`.
pub(super) fn of_registry(url: &Url) -> Vec<String> {
    let whole = segments(url);
    let is_index = |last: &&str| INDEX_NAMES.contains(last) || last.ends_with(".html");
    let own = match whole.split_last() {
        Some((last, parent)) if !parent.is_empty() && is_index(last) => parent,
        _ => &whole,
    };
    let below = |start: &[&str], rest: &str| [start, &[rest]].concat().join("/");
    let mut patterns = vec![below(own, "**")];
    if whole.len() == 1 {
        patterns.extend(FILE_FOLDERS.map(|folder| format!("{folder}/**")));
    }
    for at in 0..whole.len() {
        let (site, rest) = whole.split_at(at);
        let files = match rest {
            // GitLab's instance and group registries link to each project's own.
            ["api", "v4", "packages", kind, ..]
            | ["api", "v4", "groups", _, "-", "packages", kind, ..] => {
                vec![format!("api/v4/projects/*/packages/{kind}/**")]
            }
            // Its links name a project by its number, where the user may have given its path.
            ["api", "v4", "projects", id, "packages", kind, ..] if id.parse::<u64>().is_err() => {
                vec![format!("api/v4/projects/*/packages/{kind}/**")]
            }
            // The git indexes of Gitea and of Artifactory.
            [owner, "_cargo-index.git"] => vec![format!("api/packages/{owner}/cargo/**")],
            ["git", name] => vec![format!("api/cargo/{}/**", name.trim_end_matches(".git"))],
            // An index of devpi inherits files from others.
            [_, _, "+simple"] => vec!["*/*/+f/**".into(), "*/*/+e/**".into()],
            // Azure's links name a project and a feed by their ids.
            ["_packaging", ..] => vec!["_packaging/**".into()],
            [_, "_packaging", ..] => vec!["*/_packaging/**".into()],
            _ => Vec::new(),
        };
        patterns.extend(files.iter().map(|files| below(site, files)));
    }
    patterns
}

/// Returns those for an npm login that is keyed by `place`, which may be a whole host.
pub(super) fn of_npm_login<'a>(
    place: &Url,
    registries: impl Iterator<Item = &'a Url>,
) -> Vec<String> {
    let start = segments(place);
    let is_below = |url: &&Url| url.origin() == place.origin() && segments(url).starts_with(&start);
    let mut patterns: Vec<_> = registries.filter(is_below).flat_map(of_registry).collect();
    if start.is_empty() {
        // The project's own `.npmrc` may name the registry, and could name any path.
        patterns.extend(NPM_ON_ANY_HOST.map(Into::into));
    } else {
        patterns.extend(of_registry(place));
    }
    patterns
}

/// Returns the part of a URL's path or query that seems to be a token.
pub(super) fn token_in(url: &Url) -> Option<&str> {
    let segments = segments(url);
    let marked = segments.windows(2).find_map(|pair| {
        (TOKEN_MARKS.contains(&pair[0]) && pair[1].len() >= SHORTEST_TOKEN).then_some(pair[1])
    });
    let mut parameters = url.query().into_iter().flat_map(|query| query.split('&'));
    let named = parameters.find_map(|parameter| {
        let (name, value) = parameter.split_once('=').unwrap_or(("", parameter));
        let name = name.to_ascii_lowercase();
        let is_named =
            ["token", "key", "secret", "auth", "sig", "pass"].iter().any(|it| name.contains(it));
        (!value.is_empty() && (is_named || is_random(value))).then_some(value)
    });
    marked.or(named).or(segments.into_iter().find(|segment| is_random(segment)))
}

/// Names switch between small letters, capitals and digits once a word, and tokens far more often.
fn is_random(text: &str) -> bool {
    let is_uuid = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let is_switch = |pair: &&[u8]| {
        let starts_word = pair[0].is_ascii_uppercase() && pair[1].is_ascii_lowercase();
        pair.iter().all(u8::is_ascii_alphanumeric)
            && kind(&pair[0]) != kind(&pair[1])
            && !starts_word
    };
    let switches = text.as_bytes().windows(2).filter(is_switch).count();
    let is_long = text.len() >= SHORTEST_TOKEN && !text.contains(['%', '.']);
    is_long && !is_uuid && switches >= 4 && switches * 6 >= text.len()
}

fn segments(url: &Url) -> Vec<&str> {
    url.path().split('/').filter(|segment| !segment.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use stowbox_egress::{GuardedRequest, RequestGuard};

    use super::*;

    fn url(path: &str) -> Url {
        format!("https://forge.test{path}").parse().unwrap()
    }

    fn reads(patterns: &[String], target: &str) -> bool {
        let request = GuardedRequest { method: "GET", target, body: &[] };
        RequestGuard::reading_only(patterns.to_vec(), "").evaluate(request).is_ok()
    }

    const REPOSITORY_FILES: [&str; 4] = [
        "/api/v1/repos/acme/shop/raw/README.md",
        "/api/v4/projects/7/repository/archive.tar.gz",
        "/acme/shop.git/info/refs?service=git-upload-pack",
        "/acme/shop/raw/branch/main/README.md",
    ];

    #[test]
    fn a_login_reaches_its_registrys_files_and_no_repository() {
        for (index, file) in [
            ("/api/packages/acme/npm/", "/api/packages/acme/npm/%40acme%2Fpad/-/1.0.0/pad.tgz"),
            ("/api/packages/acme/pypi/simple", "/api/packages/acme/pypi/files/pad/1/pad.whl"),
            ("/acme/_cargo-index.git", "/api/packages/acme/cargo/api/v1/crates/pad/1/download"),
            ("/api/v4/packages/npm/", "/api/v4/projects/7/packages/npm/@a/pad/-/@a/pad-1.tgz"),
            ("/api/v4/groups/3/-/packages/pypi/simple", "/api/v4/groups/3/-/packages/pypi/files/a"),
            ("/lab/api/v4/projects/a%2Fb/packages/npm/", "/lab/api/v4/projects/7/packages/npm/a"),
            ("/acme", "/download/@acme/pad/1.0.0/0a1b"),
            ("/artifactory/api/pypi/own/simple", "/artifactory/api/pypi/own/packages/pad.whl"),
            ("/artifactory/api/cargo/own/index/", "/artifactory/api/cargo/own/v1/crates/pad"),
            ("/artifactory/git/own.git", "/artifactory/api/cargo/own/v1/crates/pad/1/download"),
            ("/acme/dev/+simple/", "/root/pypi/+f/0a1/pad.whl"),
            ("/org/shop/_packaging/feed/pypi/simple/", "/org/0a1b/_packaging/2c3d/pypi/download/a"),
            ("/simple/", "/packages/pad.whl"),
        ] {
            let patterns = of_registry(&url(index));
            assert!(reads(&patterns, file), "{index}");
            // A registry that has an owner's name can share its path with that owner's repositories.
            let others = REPOSITORY_FILES.iter().filter(|path| !path.starts_with(index));
            others.for_each(|path| assert!(!reads(&patterns, path), "{index} {path}"));
        }
        let own = of_registry(&url("/api/packages/acme/npm/"));
        assert!(!reads(&own, "/api/packages/other/npm/pad"));
    }

    #[test]
    fn an_npm_login_for_a_whole_host_gets_only_packages() {
        let patterns = of_npm_login(&url("/"), [url("/own/registry/")].iter());
        for path in
            ["/pad", "/@a%2fpad", "/@a/pad/-/pad-1.tgz", "/acme/@a%2fpad", "/own/registry/pad"]
        {
            assert!(reads(&patterns, path), "{path}");
        }
        REPOSITORY_FILES.iter().for_each(|path| assert!(!reads(&patterns, path), "{path}"));
    }

    #[test]
    fn a_token_is_told_from_a_name() {
        for (path, expected) in [
            ("/kQ7xLm2VbT9wRz4N/acme/own/python/simple/", true),
            ("/priv/9f86d081884c7d659a2feaa0c55ad015/acme/", true),
            ("/F/feed/auth/3f2504e0-4f89-41d3-9a0c-0305e82c3301/npm/", true),
            ("/simple/?private_token=abc", true),
            ("/org/3f2504e0-4f89-41d3-9a0c-0305e82c3301/_packaging/MyCompanyFeed2024/npm/", false),
            ("/artifactory/api/pypi/python3-x86_64-cu121-local/simple?format=html", false),
            ("/whl/torch-2.1.0+cu121-cp311.html", false),
        ] {
            assert_eq!(token_in(&url(path)).is_some(), expected, "{path}");
        }
    }
}
