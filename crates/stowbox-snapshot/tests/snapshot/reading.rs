//! Listing, reading and comparing checkpoints.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use stowbox_snapshot::{Error, Kind};

use crate::support::*;

#[test]
fn a_listing_gives_each_entry_with_its_kind() {
    let machine = Machine::new();
    symlink("loop", machine.path("w", "loop")).unwrap();
    machine.write("w", "empty", "");
    machine.save_file("w", "sub/日本 🙂.txt", "text");
    let snapshot = machine.store.snapshot("w", None).unwrap();
    let list = |path| -> Vec<_> {
        let entries = snapshot.list(Path::new(path)).unwrap().into_iter();
        entries.map(|entry| (entry.name.into_string().unwrap(), entry.kind, entry.size)).collect()
    };

    let expected = [("empty", Kind::File, 0), ("loop", Kind::Link, 0), ("sub", Kind::Folder, 4)];
    assert_eq!(list("project"), expected.map(|(name, kind, size)| (name.into(), kind, size)));
    assert_eq!(list("project/sub/日本 🙂.txt"), [("日本 🙂.txt".into(), Kind::File, 4)]);
    assert_eq!(list("").len(), 3);
}

#[test]
fn links_are_followed_only_within_their_root() {
    let machine = Machine::new();
    machine.write("w", "../home/file", "home");
    machine.write("w", "sub/file", "text");
    let links = [("sub/up", "../sub"), ("out", "../home"), ("absolute", "/etc"), ("loop", "loop")];
    links.iter().for_each(|(path, target)| symlink(target, machine.path("w", path)).unwrap());
    machine.save("w");

    assert_eq!(machine.saved("w", "sub/up/up/file").unwrap(), b"text");
    for path in ["out/file", "absolute/passwd", "../home/file", "/etc/passwd"] {
        assert!(matches!(machine.saved("w", path), Err(Error::LeadsOutside { .. })), "{path}");
    }
    assert!(matches!(machine.saved("w", "loop"), Err(Error::LinkLoop { .. })));
    assert!(matches!(machine.saved("w", "sub"), Err(Error::IsAFolder { .. })));
    assert!(matches!(machine.saved("w", "sub/file/x"), Err(Error::NotFound { .. })));
}

#[test]
fn a_diff_names_what_differs_in_the_live_folders_and_records_nothing() {
    let machine = Machine::new();
    for path in ["edited", "gone/file", "kind", "mode", "touched"] {
        machine.write("w", path, "old");
    }
    let first = machine.save("w");
    machine.write("w", "edited", "new");
    fs::remove_dir_all(machine.path("w", "gone")).unwrap();
    fs::remove_file(machine.path("w", "kind")).unwrap();
    fs::create_dir(machine.path("w", "kind")).unwrap();
    chmod(machine.path("w", "mode"), 0o700);
    machine.write("w", "touched", "old");

    let live = machine.store.snapshot_of_folders("w", &machine.folders("w")).unwrap();
    let saved = machine.store.snapshot("w", Some(&first)).unwrap();
    let changes = live.changes_since(Some(&saved), &|_| true).unwrap();

    let lines = changes.iter().map(|c| format!("{:?} {:?} {}", c.status, c.kind, c.path.display()));
    let expected = [
        "Modified File project/edited",
        "Deleted File project/gone/file",
        "Deleted File project/kind",
        "Added Folder project/kind",
        "Modified File project/mode",
    ];
    assert_eq!(lines.collect::<Vec<_>>(), expected);
    assert_eq!(machine.ids("w"), [first]);
}

fn patch(machine: &Machine, from: &str) -> Vec<u8> {
    let mut patch = Vec::new();
    let [old, new] = [Some(from), None].map(|id| machine.store.snapshot("w", id).unwrap());
    new.patch_since(Some(&old), &|_| true, &mut patch).unwrap();
    patch
}

#[test]
fn git_applies_a_patch() {
    let machine = Machine::new();
    machine.write("w", "gone", "old\n");
    machine.write("w", "script", "true\n");
    let first = machine.save_file("w", "a b", b"one\r\ntwo\rstill two\n\xff\n");
    machine.store.fork("w", None, "old").unwrap();
    machine.restore("old").unwrap();
    fs::remove_file(machine.path("w", "gone")).unwrap();
    chmod(machine.path("w", "script"), 0o755);
    symlink("a b", machine.path("w", "link")).unwrap();
    machine.write("w", "new\n+++ \"line\"", "new\n");
    machine.save_file("w", "a b", b"one\r\n2\rstill two\n\xff\nno end");
    let file = machine.scratch.path().join("patch");
    fs::write(&file, patch(&machine, &first)).unwrap();

    let mut git = Command::new("git");
    git.env_clear()
        .env("GIT_CEILING_DIRECTORIES", machine.scratch.path())
        .current_dir(machine.top("old"));
    let output = git.arg("apply").arg(file).output().unwrap();

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let contents = |workspace| -> Vec<_> {
        let items = machine.state(workspace).into_iter();
        items.map(|(path, item)| (path, item.content, item.mode & 0o100)).collect()
    };
    assert_eq!(contents("old"), contents("w"));
}

#[test]
fn a_patch_only_names_large_and_binary_files() {
    let machine = Machine::new();
    let first = machine.save("w");
    machine.write("w", "binary", b"a\0b");
    machine.save_file("w", "large", "line\n".repeat(500_000));

    let patch = String::from_utf8(patch(&machine, &first)).unwrap();

    assert_eq!(patch.lines().count(), 6);
    assert!(patch.contains("Binary files /dev/null and b/project/binary differ\n"));
    assert!(patch.contains("Binary files /dev/null and b/project/large differ\n"));
}

#[test]
fn an_export_has_no_set_id_bits() {
    let machine = Machine::new();
    machine.write("w", "program", "text");
    chmod(machine.path("w", "program"), 0o6755);
    machine.save("w");
    let mut bytes = Vec::new();
    machine.store.snapshot("w", None).unwrap().export(&mut bytes).unwrap();

    let mut archive = tar::Archive::new(&bytes[..]);
    let program = archive.entries().unwrap().last().unwrap().unwrap();
    assert_eq!(program.path().unwrap(), Path::new("project/program"));
    assert_eq!(program.header().mode().unwrap(), 0o755);
}
