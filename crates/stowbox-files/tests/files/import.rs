use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use stowbox_files::import::{ImportError, ImportLimits, ImportReport, Limit, Source};
use stowbox_files::{Folder, Root, remove_tree};
use tar::EntryType::{self, Directory, Link, Regular, Symlink};
use tempfile::tempdir;
use zip::write::SimpleFileOptions;

use crate::support::*;

fn empty_folder(path: &Path) -> Folder {
    fs::create_dir_all(path).unwrap();
    Folder::open(path, Root::Project).unwrap()
}

fn import(from: &Path, into: &Path) -> Result<ImportReport, ImportError> {
    Source::open(from, ImportLimits::default())?.import(&empty_folder(into), |_| {})
}

/// Returns why an archive is refused, and checks that it left nothing and touched nothing.
fn refusal(archive: &[u8], limits: ImportLimits) -> ImportError {
    let scratch = tempdir().unwrap();
    let [file, into, secret] = ["in", "into", "secret"].map(|name| scratch.path().join(name));
    write(&file, archive);
    write(&secret, "private");
    let folder = empty_folder(&into);
    let error = Source::open(&file, limits).and_then(|it| it.import(&folder, |_| {})).unwrap_err();
    assert_eq!((names(&into).len(), names(&scratch).len()), (0, 3), "{error}");
    assert_eq!((text(&secret), fs::metadata(&secret).unwrap().nlink()), ("private".into(), 1));
    error
}

/// Writes names as they are, which `tar::Builder` refuses to. The text is content or a target.
fn tar(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(name, kind, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o755);
        let content = if matches!(kind, Link | Symlink) { "" } else { text };
        if content != text {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// Returns a header that declares `size` bytes, and nothing after it.
fn declaring(kind: EntryType, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_path("big").unwrap();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zip(fill: impl FnOnce(&mut zip::ZipWriter<io::Cursor<Vec<u8>>>)) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    fill(&mut writer);
    writer.finish().unwrap().into_inner()
}

#[test]
fn a_tree_comes_back_from_a_folder_and_from_gnu_tar() {
    unprivileged("import::a_tree_comes_back_from_a_folder_and_from_gnu_tar", |scratch| {
        let tree = scratch.join("tree");
        let long = format!("{}/{}", "d".repeat(200), ODD_NAMES[0]);
        for name in [".git/HEAD", "locked/file", "run", &long] {
            write(tree.join(name), name);
        }
        fs::create_dir(tree.join("empty")).unwrap();
        fs::hard_link(tree.join("run"), tree.join("same")).unwrap();
        symlink("/usr/bin/env", tree.join("link")).unwrap();
        mkfifo(tree.join("fifo"));
        let time = UNIX_EPOCH + Duration::new(1_000_000_000, 123_456_789);
        for (name, mode) in [("run", 0o6755), ("locked", 0o500)] {
            File::open(tree.join(name)).unwrap().set_modified(time).unwrap();
            chmod(tree.join(name), mode);
        }
        for (name, flag) in [("plain.zip", "-cf"), ("packed", "-czf")] {
            let mut tar = Command::new("tar");
            tar.current_dir(&tree).args(["--format=posix", flag]).arg(scratch.join(name)).arg(".");
            assert!(tar.status().unwrap().success());
        }

        for name in ["tree", "plain.zip", "packed"] {
            let into = scratch.join("into");
            let last = Cell::new(None);
            let source = Source::open(&scratch.join(name), ImportLimits::default()).unwrap();
            assert!(!source.is_export().unwrap());
            let report = source.import(&empty_folder(&into), |it| last.set(Some(it))).unwrap();

            assert!(last.get().is_some_and(|last| last.done == last.total && last.done > 0));
            assert_eq!(report.skipped.iter().map(|it| &*it.path).collect::<Vec<_>>(), ["fifo"]);
            assert!(report.linked_worktrees.is_empty());
            for name in [".git/HEAD", "locked/file", "run", &long] {
                assert_eq!(text(into.join(name)), name);
            }
            assert_eq!(
                (text(into.join("same")), names(into.join("empty")).len()),
                ("run".into(), 0)
            );
            assert_eq!(fs::read_link(into.join("link")).unwrap(), Path::new("/usr/bin/env"));
            for (name, bits) in [("run", 0o755), ("locked", 0o500)] {
                let modified = fs::metadata(into.join(name)).unwrap().modified().unwrap();
                assert_eq!((mode(into.join(name)), modified), (bits, time), "{name}");
            }
            remove_tree(&into).unwrap();
        }
        remove_tree(&tree).unwrap();
    });
}

#[test]
fn a_zip_keeps_modes_links_and_times_for_the_folders_owner() {
    let scratch = tempdir().unwrap();
    let time = zip::DateTime::from_date_and_time(2001, 9, 9, 1, 46, 40).unwrap();
    let options = SimpleFileOptions::default().last_modified_time(time);
    let archive = zip(|zip| {
        zip.start_file("bin/日本", options.unix_permissions(0o750)).unwrap();
        zip.write_all(b"script").unwrap();
        zip.add_symlink("link", "bin/日本", options).unwrap();
        zip.add_directory("empty", options).unwrap();
        zip.start_file("from\\windows.txt", options.system(zip::System::Dos)).unwrap();
    });
    write(scratch.path().join("a.tar"), archive);
    let into = scratch.path().join("into");
    fs::create_dir(&into).unwrap();
    if is_root() {
        chown(&into, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    import(&scratch.path().join("a.tar"), &into).unwrap();
    assert_eq!(names(&into), ["bin", "empty", "from", "link"]);
    assert_eq!((text(into.join("link")), mode(into.join("bin/日本"))), ("script".into(), 0o750));
    let metadata = |name| fs::symlink_metadata(into.join(name)).unwrap();
    assert_eq!(metadata("bin/日本").mtime(), 1_000_000_000);
    let owners = ["bin", "bin/日本", "link", "empty"].map(|name| metadata(name).uid());
    assert_eq!(owners, [metadata("").uid(); 4]);
}

#[test]
fn no_entry_reaches_outside() {
    let first = ("first", Regular, "");
    for archive in [
        tar(&[first, ("../secret", Regular, "x")]),
        tar(&[first, ("a/../../secret", Regular, "x")]),
        tar(&[first, ("/proc/self/nowhere", Regular, "x")]),
        tar(&[first, ("copy", Link, "../secret")]),
        zip(|zip| zip.start_file("../secret", SimpleFileOptions::default()).unwrap()),
    ] {
        let error = refusal(&archive, ImportLimits::default());
        assert!(matches!(error, ImportError::Escapes { .. }), "{error}");
    }
    let up = ("up", Symlink, "..");
    for last in [("up/secret", Regular, "x"), ("copy", Link, "up/secret"), ("up", Directory, "")] {
        let error = refusal(&tar(&[up, last]), ImportLimits::default());
        assert!(matches!(error, ImportError::BelowNonFolder { .. }), "{error}");
    }
}

#[test]
fn a_later_entry_replaces_a_link_and_is_not_written_through_it() {
    let scratch = tempdir().unwrap();
    let [file, into, secret] = ["in", "into", "secret"].map(|name| scratch.path().join(name));
    write(&secret, "private");
    let entries =
        [("a", Symlink, "../secret"), ("b", Link, "a"), ("a", Regular, "1"), ("b", Regular, "2")];
    write(&file, tar(&entries));
    import(&file, &into).unwrap();
    assert_eq!([secret, into.join("a"), into.join("b")].map(text), ["private", "1", "2"]);
}

#[test]
fn an_archive_past_a_limit_is_refused_before_it_is_unpacked() {
    let default = ImportLimits::default();
    let few = ImportLimits { entries: 3, bytes: 5000, ..default };
    let mut deep = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(0);
    deep.append_data(&mut header, "a/".repeat(257) + "f", io::empty()).unwrap();
    let zeros = zip(|zip| {
        zip.start_file("zeros", SimpleFileOptions::default()).unwrap();
        zip.write_all(&[0; 5001]).unwrap();
    });
    for (archive, limits, expected) in [
        (declaring(Regular, 21 << 30), default, Limit::Bytes(20 << 30)),
        (gzip(&declaring(Regular, 1 << 30)), default, Limit::Ratio(200)),
        (deep.into_inner().unwrap(), default, Limit::Depth(256)),
        (tar(&[("a/b/c/d", Regular, "")]), few, Limit::Entries(3)),
        (zeros, few, Limit::Bytes(5000)),
    ] {
        let error = refusal(&archive, limits);
        assert!(matches!(error, ImportError::PastLimit { limit } if limit == expected), "{error}");
    }
}

#[test]
fn a_damaged_archive_is_refused_with_its_cause() {
    let whole = tar(&[("a", Regular, "one"), ("b", Regular, "two")]);
    let mut bad_checksum = gzip(&whole);
    *bad_checksum.iter_mut().nth_back(5).unwrap() ^= 1;
    let mut long_name = declaring(EntryType::GNULongName, 1 << 40);
    io::repeat(b'a').take(2 << 20).read_to_end(&mut long_name).unwrap();
    let mut understated = zip(|zip| {
        zip.start_file("zeros", SimpleFileOptions::default()).unwrap();
        zip.write_all(&[0; 5000]).unwrap();
    });
    let directory = understated.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    understated[directory + 24..][..4].copy_from_slice(&10_u32.to_le_bytes());
    for (archive, cause) in [
        (&whole[..514], "cut short"),
        (&whole[..1024], "cut short"),
        (&bad_checksum, "checksum"),
        (&long_name, "past the limit of 1 MiB"),
        (&understated, "longer than it declares"),
    ] {
        let ImportError::Read { source, .. } = refusal(archive, ImportLimits::default()) else {
            panic!("expected {cause}");
        };
        assert!(source.to_string().contains(cause), "{source}");
    }
    for other in [&b""[..], &[0; 2000], &gzip(b"text")] {
        assert!(matches!(
            refusal(other, ImportLimits::default()),
            ImportError::UnknownFormat { .. }
        ));
    }
}

#[test]
fn gzip_may_come_in_several_members_with_padding() {
    let scratch = tempdir().unwrap();
    let whole = tar(&[("a", Regular, "one"), ("b", Regular, "two")]);
    write(
        scratch.path().join("in"),
        [gzip(&whole[..700]), gzip(&whole[700..]), vec![0; 99]].concat(),
    );
    import(&scratch.path().join("in"), &scratch.path().join("into")).unwrap();
    assert_eq!(text(scratch.path().join("into/b")), "two");
}

#[test]
fn an_export_is_recognised_and_goes_to_the_three_roots() {
    let scratch = tempdir().unwrap();
    let source = |entries: &[_]| {
        write(scratch.path().join("in"), tar(entries));
        Source::open(&scratch.path().join("in"), ImportLimits::default()).unwrap()
    };
    let [top, project, home, data] = [
        ("./", Directory, ""),
        ("project/a", Regular, "1"),
        ("./home/b", Regular, "2"),
        ("data/", Directory, ""),
    ];
    assert!(!source(&[project, home]).is_export().unwrap());
    assert!(!source(&[project, home, ("data", Regular, "")]).is_export().unwrap());
    assert!(!source(&[project, home, data, ("README", Regular, "")]).is_export().unwrap());

    let export = source(&[top, project, home, data]);
    assert!(export.is_export().unwrap());
    let paths = Root::ALL.map(|root| scratch.path().join(root.name()));
    export
        .import_export(paths.each_ref().map(|path| empty_folder(path)).each_ref(), |_| {})
        .unwrap();
    assert_eq!(paths.map(names), [vec!["a"], vec!["b"], vec![]]);
}

#[test]
fn a_linked_worktree_is_reported_but_a_submodule_is_not() {
    let scratch = tempdir().unwrap();
    let tree = scratch.path().join("tree");
    write(tree.join(".git"), "gitdir: /src/shop/.git/worktrees/fix\n");
    write(tree.join("app/lib/.git"), "gitdir: ../.git/modules/lib\n");
    let report = import(&tree, &scratch.path().join("into")).unwrap();
    assert_eq!(report.linked_worktrees, [PathBuf::from(".git")]);
}

#[test]
fn the_destination_must_be_empty_and_apart() {
    let scratch = tempdir().unwrap();
    let [tree, into] = ["tree", "into"].map(|name| scratch.path().join(name));
    write(tree.join("a"), "");
    write(into.join("kept"), "");
    assert!(matches!(import(&tree, &into), Err(ImportError::NotEmpty)));
    assert_eq!(names(&into), ["kept"]);
    assert!(matches!(import(&tree, &tree.join("b/c")), Err(ImportError::HoldsDestination { .. })));
}
