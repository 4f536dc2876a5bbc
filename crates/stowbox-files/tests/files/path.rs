use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use stowbox_files::{FileError, Root, WorkspacePath};

#[test]
fn typed_paths_lead_to_their_roots() {
    for (typed, root, relative, shown) in [
        ("", Root::Project, "", "/workspace"),
        (".", Root::Project, "", "/workspace"),
        ("src//./a/../b.rs", Root::Project, "src/b.rs", "/workspace/src/b.rs"),
        ("/workspace/", Root::Project, "", "/workspace"),
        ("docs/", Root::Project, "docs", "/workspace/docs/"),
        ("/home/user/x/../project/a", Root::Home, "project/a", "/home/user/project/a"),
        ("//data/MEMORY.md", Root::Data, "MEMORY.md", "/data/MEMORY.md"),
        ("/outbox/email", Root::Data, "outbox/email", "/data/outbox/email"),
    ] {
        let path = WorkspacePath::parse(typed).unwrap();
        assert_eq!((path.root(), path.relative()), (root, Path::new(relative)), "{typed}");
        assert_eq!(path.to_string(), shown);
    }
}

#[test]
fn the_link_in_the_home_leads_to_the_project() {
    let follow = |typed| WorkspacePath::parse(typed).unwrap().through_project_link();
    assert_eq!(follow("/home/user/project/a/").unwrap().to_string(), "/workspace/a/");
    assert_eq!(follow("/home/user/project").unwrap().to_string(), "/workspace");
    assert_eq!(follow("/home/user/projects"), None);
}

#[test]
fn paths_that_leave_are_refused() {
    for typed in ["/", "/etc/passwd", "..", "a/../../b", "/workspace2", "/home", "/data/../data"] {
        let error = WorkspacePath::parse(typed).unwrap_err();
        assert_eq!(error.to_string(), format!("{typed} is outside the workspace"));
        assert!(error.hint().is_some());
    }
    assert!(matches!(WorkspacePath::parse("a\0b"), Err(FileError::NulInPath { .. })));
    assert!(matches!(WorkspacePath::parse("a/".repeat(257)), Err(FileError::TooDeep { .. })));
}

#[test]
fn names_need_not_be_utf8() {
    let name = OsStr::from_bytes(b"caf\xe9");
    assert_eq!(WorkspacePath::parse(name).unwrap().relative(), name);
}
