use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{CWD, Mode, OFlags, RenameFlags};
use stowbox_files::{EntryKind, FileError, Folder, Root, WorkspacePath, remove_tree};
use tempfile::TempDir;

use crate::support::*;

/// A project folder, beside a folder `outside` that holds `secret`.
fn project() -> (TempDir, PathBuf, Folder) {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("project");
    fs::create_dir(&path).unwrap();
    write(scratch.path().join("outside/secret"), "private");
    let folder = Folder::open(&path, Root::Project).unwrap();
    (scratch, path, folder)
}

fn get(folder: &Folder, path: impl AsRef<Path>) -> Result<String, FileError> {
    folder.read(path).map(|file| io::read_to_string(file).unwrap())
}

#[test]
fn odd_names_are_put_listed_read_and_removed() {
    let (_scratch, _, folder) = project();
    for name in ODD_NAMES.map(OsStr::new).into_iter().chain([OsStr::from_bytes(b"\xff\n")]) {
        let path = WorkspacePath::parse(Path::new("new/er").join(name)).unwrap();
        assert_eq!(folder.put(&path, &b"hi"[..]).unwrap(), 2);
        let listed = folder.list("new/er").unwrap();
        assert_eq!(listed.iter().map(|entry| &entry.name).collect::<Vec<_>>(), [name]);
        assert_eq!(serde_json::to_value(&listed).unwrap()[0]["name"], *name.to_string_lossy());
        assert_eq!(get(&folder, &path).unwrap(), "hi");
        folder.remove(&path, false).unwrap();
        folder.remove(&path, false).unwrap();
        assert!(matches!(get(&folder, &path), Err(FileError::NotFound { .. })));
    }
}

/// Content that writes the file at its path when it is read, as a sandbox might meanwhile.
struct WritesWhenRead(PathBuf);

impl Read for WritesWhenRead {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        fs::write(&self.0, "theirs").map(|()| 0)
    }
}

#[test]
fn a_conditional_change_keeps_a_write_that_came_after_the_check() {
    let (_scratch, path, folder) = project();
    write(path.join("old"), "old");
    for name in ["old", "new"] {
        let checked = folder.version(name).unwrap();
        let put = folder.put_if(name, WritesWhenRead(path.join(name)), Some(&checked));
        assert!(matches!(put, Err(FileError::Changed { .. })), "{name}");
        let removed = folder.remove_if(name, false, Some(&checked));
        assert!(matches!(removed, Err(FileError::Changed { .. })), "{name}");
        assert_eq!(text(path.join(name)), "theirs");

        folder.put_if(name, &b"ours"[..], Some(&folder.version(name).unwrap())).unwrap();
        assert_eq!(text(path.join(name)), "ours");
        folder.remove_if(name, false, Some(&folder.version(name).unwrap())).unwrap();
    }
    assert_eq!(names(&path), [""; 0]);
}

#[test]
fn broken_links_and_fifos_are_listed_and_never_block() {
    let (_scratch, path, folder) = project();
    symlink("nowhere", path.join("dangling")).unwrap();
    symlink("loop", path.join("loop")).unwrap();
    mkfifo(path.join("fifo"));
    let listed = folder.list("").unwrap();
    let seen: Vec<_> = listed.iter().map(|entry| (entry.kind, entry.target.clone())).collect();
    let link = |target: &str| (EntryKind::Symlink, Some(target.into()));
    assert_eq!(seen, [link("nowhere"), (EntryKind::Fifo, None), link("loop")]);
    for entry in listed {
        assert_eq!(folder.list(&entry.name).unwrap(), [entry]);
    }
    assert!(matches!(folder.read("fifo"), Err(FileError::NotRegular { .. })));
    assert!(matches!(folder.append("fifo"), Err(FileError::NotRegular { .. })));
    assert!(matches!(folder.read("loop"), Err(FileError::LinkLoop { .. })));
}

#[test]
fn links_that_stay_inside_are_followed() {
    let (_scratch, path, folder) = project();
    write(path.join("a/file"), "old");
    for (name, target) in [("b", "../a"), ("c", "/workspace/a"), ("d", "/home/user/project/a/b")] {
        symlink(target, path.join("a").join(name)).unwrap();
        folder.put(format!("a/{name}/file"), name.as_bytes()).unwrap();
        assert_eq!(text(path.join("a/file")), name);
    }
    symlink("a/file", path.join("last")).unwrap();
    folder.put("last", &b"new"[..]).unwrap();
    folder.remove("last", true).unwrap();
    assert_eq!(get(&folder, "a/d/file").unwrap(), "new");
}

#[test]
fn links_that_lead_out_are_refused() {
    let (scratch, path, folder) = project();
    let outside = scratch.path().join("outside");
    for target in [&*outside, "../outside".as_ref(), "/workspace/../outside".as_ref()] {
        symlink(target, path.join("out")).unwrap();
        for result in [
            folder.read("out/secret").map(drop),
            folder.list("out/secret").map(drop),
            folder.put("out/new", io::empty()).map(drop),
            folder.append("out/secret").map(drop),
            folder.remove("out/secret", true),
            folder.size("out").map(drop),
        ] {
            assert!(matches!(result, Err(FileError::LinkLeadsOut { .. })), "{result:?}");
        }
        folder.remove("out", true).unwrap();
    }
    assert!(matches!(folder.read("../outside/secret"), Err(FileError::Outside { .. })));
    assert!(matches!(folder.read("/data/x"), Err(FileError::Outside { .. })));
    assert_eq!(names(&outside), ["secret"]);
}

#[test]
fn a_racing_link_never_leads_out() {
    let (scratch, path, folder) = project();
    write(path.join("a/secret"), "public");
    symlink(scratch.path().join("outside"), path.join("b")).unwrap();
    let done = AtomicBool::new(false);
    let seen = std::thread::scope(|scope| {
        scope.spawn(|| {
            let (a, b) = (path.join("a"), path.join("b"));
            while !done.load(Ordering::Relaxed) {
                rustix::fs::renameat_with(CWD, &a, CWD, &b, RenameFlags::EXCHANGE).unwrap();
            }
        });
        let mut seen = Vec::new();
        while seen.len() < 2000 {
            seen.extend(get(&folder, "a/secret"));
            drop(folder.append("a/log"));
        }
        done.store(true, Ordering::Relaxed);
        seen
    });
    assert!(seen.iter().all(|content| content == "public"));
    assert_eq!(names(scratch.path().join("outside")), ["secret"]);
}

#[test]
fn put_keeps_the_mode_but_for_set_id_bits() {
    let (_scratch, path, folder) = project();
    write(path.join("run"), "old");
    chmod(path.join("run"), 0o4750);
    folder.put("run", &b"new"[..]).unwrap();
    assert_eq!((text(path.join("run")), mode(path.join("run"))), ("new".into(), 0o750));
    assert_eq!(names(&path), ["run"]);
}

#[test]
fn a_put_that_fails_changes_nothing() {
    let (_scratch, path, folder) = project();
    write(path.join("a/file"), "old");
    for name in ["a/file", "b/c/file"] {
        // Reading a folder fails.
        let content = b"half".chain(fs::File::open(&path).unwrap());
        assert!(matches!(folder.put(name, content), Err(FileError::Input { .. })));
    }
    for name in ["", "a", "docs/"] {
        let typed = WorkspacePath::parse(name).unwrap();
        assert!(matches!(folder.put(typed, io::empty()), Err(FileError::IsFolder { .. })));
    }
    assert!(matches!(folder.put("a/file/x", io::empty()), Err(FileError::NotFolder { .. })));
    let long = "n".repeat(256);
    assert!(matches!(folder.put(long, io::empty()), Err(FileError::NameTooLong { .. })));
    assert_eq!((names(&path), text(path.join("a/file"))), (vec!["a".into()], "old".into()));
}

#[test]
fn a_killed_put_leaves_nothing() {
    if let Some(path) = child_folder() {
        Folder::open(&path, Root::Project).unwrap().put("file", io::stdin()).unwrap();
        return;
    }
    let (_scratch, path, _) = project();
    write(path.join("file"), "old");
    let mut child = as_child("folder::a_killed_put_leaves_nothing", &path);
    let mut child = child.stdin(Stdio::piped()).spawn().unwrap();
    // This is more than a pipe holds, so the child is writing by the time it returns.
    child.stdin.as_mut().unwrap().write_all(&vec![7; 4 << 20]).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!((names(&path), text(path.join("file"))), (vec!["file".into()], "old".into()));
}

#[test]
fn remove_matches_whole_names_and_spares_the_root() {
    let (_scratch, path, folder) = project();
    for name in ["job/a/b", "job2/a", "job.txt"] {
        write(path.join(name), "");
    }
    assert!(matches!(folder.remove("job", false), Err(FileError::NotEmpty { .. })));
    for root in ["", ".", "job/..", "/workspace"] {
        assert!(matches!(folder.remove(root, true), Err(FileError::IsRoot { .. })));
    }
    folder.remove("job", true).unwrap();
    assert_eq!(names(&path), ["job.txt", "job2"]);
}

#[test]
fn what_is_made_belongs_to_the_folders_owner() {
    let (_scratch, path, folder) = project();
    if is_root() {
        chown(&path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    folder.put("a/file", io::empty()).unwrap();
    for line in ["one\n", "two\n"] {
        folder.append("b/log").unwrap().write_all(line.as_bytes()).unwrap();
    }
    assert_eq!(text(path.join("b/log")), "one\ntwo\n");
    let owner = |name| fs::metadata(path.join(name)).map(|made| made.uid()).unwrap();
    assert_eq!(["a", "a/file", "b", "b/log"].map(owner), [owner(""); 4]);
}

#[test]
fn size_counts_each_file_once_and_follows_no_link() {
    let (_scratch, path, folder) = project();
    write(path.join("a/b"), "12345");
    write(path.join("c"), "678");
    fs::hard_link(path.join("c"), path.join("a/d")).unwrap();
    symlink("../outside", path.join("out")).unwrap();
    let size = folder.size("").unwrap();
    assert_eq!((size.files, size.bytes), (2, 8));
    assert_eq!(folder.size("c").unwrap().bytes, 3);
}

#[test]
fn remove_tree_copes_with_any_mode_and_depth() {
    unprivileged("folder::remove_tree_copes_with_any_mode_and_depth", |scratch| {
        let tree = scratch.join("tree");
        write(scratch.join("outside/kept"), "");
        chmod(scratch.join("outside"), 0o500);
        for (name, mode) in [("closed", 0), ("read-only", 0o555), ("blind", 0o300)] {
            write(tree.join(name).join("sub/file"), "");
            chmod(tree.join(name).join("sub"), mode);
            chmod(tree.join(name), mode);
        }
        symlink("../outside", tree.join("link")).unwrap();
        let mut deep = rustix::fs::open(&tree, OFlags::RDONLY, Mode::empty()).unwrap();
        for _ in 0..3000 {
            rustix::fs::mkdirat(&deep, "deep", Mode::RWXU).unwrap();
            deep = rustix::fs::openat(&deep, "deep", OFlags::RDONLY, Mode::empty()).unwrap();
        }
        drop(deep);
        chmod(&tree, 0);
        let few = rustix::process::Rlimit { current: Some(64), maximum: Some(64) };
        rustix::process::setrlimit(rustix::process::Resource::Nofile, few).unwrap();

        remove_tree(&tree).unwrap();
        remove_tree(&tree).unwrap();

        assert_eq!(names(scratch), ["outside"]);
        assert_eq!(mode(scratch.join("outside")), 0o500);
        assert_eq!(names(scratch.join("outside")), ["kept"]);
        chmod(scratch.join("outside"), 0o700);
    });
}
