//! Which forge a host is, and where its API is.

use stowbox_git::forge::ForgeKind::{self, GitHub, GitLab, Gitea};
use stowbox_git::forge::Repository;
use url::Url;

use crate::support::repository;

#[test]
fn only_well_known_hosts_are_detected() {
    for (host, kind) in [
        ("GitHub.com", Some(GitHub)),
        ("acme.ghe.com", Some(GitHub)),
        ("gitlab.com", Some(GitLab)),
        ("codeberg.org", Some(Gitea)),
        ("github.com.example.test", None),
        ("gitlab.example.test", None),
        ("notghe.com", None),
    ] {
        assert_eq!(ForgeKind::detect(host), kind, "{host}");
    }
}

#[test]
fn a_kind_has_one_name_in_flags_and_records() {
    for (name, kind) in [("github", GitHub), ("gitlab", GitLab), ("gitea", Gitea)] {
        assert_eq!(name.parse::<ForgeKind>().unwrap(), kind);
        assert_eq!(serde_json::to_value(kind).unwrap(), name);
    }
    let error = "svn".parse::<ForgeKind>().unwrap_err();
    assert_eq!(error.to_string(), r#"unknown forge "svn": expected github, gitlab or gitea"#);
}

#[test]
fn the_api_follows_from_the_web_address() {
    for (kind, site, path, api) in [
        (GitHub, "https://github.com", "/acme/shop.git/", "https://api.github.com/"),
        (GitHub, "http://ssh.github.com:443", "acme/shop", "https://api.github.com/"),
        (GitHub, "https://acme.ghe.com", "acme/shop", "https://api.acme.ghe.com/"),
        (GitHub, "https://me:pw@git.test:8443/?q", "acme/shop", "https://git.test:8443/api/v3"),
        (GitLab, "https://gitlab.com", "acme/web/shop", "https://gitlab.com/api/v4"),
        (GitLab, "https://git.test/lab/", "acme/shop", "https://git.test/lab/api/v4"),
        (Gitea, "http://git.test:3000", "acme/shop", "http://git.test:3000/api/v1"),
        (Gitea, "https://git.test", "tools/tea/acme/shop.git", "https://git.test/tools/tea/api/v1"),
        (Gitea, "https://git.test/tea", "acme/shop", "https://git.test/tea/api/v1"),
    ] {
        assert_eq!(repository(kind, site, path).api_url().as_str(), api);
    }
}

#[test]
fn what_names_no_repository_is_refused() {
    for (kind, site, path) in [
        (GitHub, "https://github.com", "shop"),
        (GitHub, "https://github.com", "acme/shop/tree/main"),
        (GitLab, "https://gitlab.com", "acme/../shop"),
        (Gitea, "https://git.test", "acme/.git"),
        (Gitea, "ssh://git.test", "acme/shop"),
    ] {
        assert!(Repository::new(kind, &Url::parse(site).unwrap(), path).is_err(), "{site} {path}");
    }
}
