use std::path::Path;
use std::process::Command;

use secrecy::ExposeSecret;
use stowbox_git::*;

use crate::world::*;

#[test]
fn branch_names_are_judged_as_git_judges_them() {
    let names = [
        "fix/#12+a",
        "feat(x)",
        "日本/🙂",
        "a@b",
        "@",
        "a.b/c",
        "it's\"q\"",
        "a/-b",
        "",
        "HEAD",
        "-x",
        "a b",
        "a..b",
        "a/.b",
        "a.lock/b",
        "a.",
        "a//b",
        "/a",
        "a/",
        "a@{b",
        "a~",
        "a:b",
        "a*",
        "a\\b",
        "a\x7f",
        "a[",
    ];
    for name in names {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", PATH).current_dir("/").args([
            "check-ref-format",
            "--branch",
            name,
        ]);
        assert_eq!(
            BranchName::new(name).is_ok(),
            git.output().unwrap().status.success(),
            "{name:?}"
        );
    }
}

#[test]
fn generated_names_are_valid_and_short() {
    for (task, slug) in [
        ("Fix the login page", "fix-the-login-page"),
        ("../Fix: it?.lock", "fix-it-lock"),
        ("🙂🎉", "task"),
        (&"x".repeat(300), &"x".repeat(40)),
        (&"word ".repeat(300), &["word"; 8].join("-")),
    ] {
        assert_eq!(
            BranchName::for_task(task, "3f2a"),
            format!("stowbox/{slug}-3f2a").parse().unwrap()
        );
    }
}

#[test]
fn a_remote_gives_its_forge_s_address() {
    for (text, site, path) in [
        ("https://github.com/acme/shop.git/\n", "https://github.com/", "acme/shop"),
        ("http://127.0.0.1:3000/a/b/c", "http://127.0.0.1:3000/", "a/b/c"),
        ("git@gitlab.com:acme/shop.git", "https://gitlab.com/", "acme/shop"),
        ("ssh://git@git.example.com:2222/acme/shop", "https://git.example.com/", "acme/shop"),
        ("git@[::1]:shop", "https://[::1]/", "shop"),
    ] {
        let (remote, credential) = Remote::parse(text, Path::new("/")).unwrap();
        assert!(credential.is_none());
        assert_eq!(remote.web_url().unwrap().as_str(), site);
        assert_eq!(remote.repository_path().unwrap(), path);
    }
    for text in ["usr", "./usr/", "file:///usr"] {
        let (remote, _) = Remote::parse(text, Path::new("/")).unwrap();
        assert_eq!(
            (remote.as_str(), remote.host(), remote.repository_path()),
            ("/usr", None, None)
        );
    }
}

#[test]
fn a_credential_in_a_url_is_split_off_and_never_shown() {
    let (remote, credential) =
        Remote::parse("https://me:pa%24s@example.com/x", Path::new("/")).unwrap();
    assert_eq!(remote.as_str(), "https://example.com/x");
    assert!(!format!("{credential:?}").contains("pa$s"));
    assert_eq!(credential.unwrap().password.expose_secret(), "pa$s");

    for text in [
        "https://me:hunter2@example.com:x/y",
        "https://me:hunter2/x@example.com/y",
        "https://example.com/x?token=hunter2",
        "ssh://me:hunter2@example.com/x",
        "me:hunter2@example.com/x",
        "ftp://me:hunter2@example.com/x",
        "ext::helper",
        "-x:y",
        "no/such/folder",
        "",
    ] {
        let error = Remote::parse(text, Path::new("/")).unwrap_err();
        assert!(
            matches!(error, Error::InvalidRemote { .. })
                && !format!("{error:?}").contains("hunter2"),
            "{text}"
        );
    }
}

#[test]
fn paths_and_identities_that_git_could_not_use_are_refused() {
    for path in ["", "/etc", "docs/../.."] {
        assert!(RepoPath::new(path).is_err(), "{path}");
    }
    for name in ["", "a\nb", "<a>"] {
        assert!(Identity::new(name, "a@example.com").is_err(), "{name}");
    }
}

#[test]
fn a_run_s_branch_must_leave_room_for_its_side_branches() {
    let world = World::new();
    let request = |length| RepoRequest {
        branch: format!("a/{}", "b".repeat(length)).parse().unwrap(),
        ..world.request()
    };
    assert_says(world.create(&world.git(), request(201)).err().unwrap(), "longer than 200 bytes");

    let repo = world.start_with(request(200));
    world.agent(&format!(
        "git checkout -qb {}; commit a 1; git checkout -q -; commit b 2",
        "c".repeat(60)
    ));
    assert_eq!(world.finish(&repo).1.side_branches.len(), 1);
}
