//! Random trees go through checkpoint, rewind, fork, export, prune and a bucket, and come back.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use stowbox_snapshot::{Bucket, Watcher};

use crate::support::*;

const NAMES: [&[u8]; 7] =
    [b"a", b"b", b".git", "日本 🙂+50%?#".as_bytes(), b"\xff\xfe", b"-new\nline\\", &[b'n'; 200]];
const TARGETS: [&[u8]; 5] = [b"a", b"../..", b"/usr/bin/env", b"a//./b/", &[b't'; 300]];

#[derive(Clone, Debug)]
enum Edit {
    File {
        seed: u64,
        size: usize,
    },
    /// Changes the bytes, and neither the size nor the modification time.
    Unseen {
        seed: u64,
    },
    Folder,
    /// Makes or thins a folder that takes several pages.
    Crowd {
        step: usize,
    },
    Link {
        target: usize,
    },
    Mode(u32),
    Remove,
    Rename(PathBuf),
}

fn path() -> impl Strategy<Value = PathBuf> {
    let root = prop_oneof![4 => Just("project"), 1 => Just("home"), 1 => Just("data")];
    let name = prop_oneof![2 => 0..2_usize, 1 => 0..NAMES.len()];
    (root, prop::collection::vec(name, 1..4)).prop_map(|(root, names)| {
        names
            .iter()
            .fold(PathBuf::from(root), |path, name| path.join(OsStr::from_bytes(NAMES[*name])))
    })
}

fn edit() -> impl Strategy<Value = Edit> {
    let size = prop_oneof![1 => Just(0), 6 => 1..9_usize, 3 => Just(5000), 1 => Just(700_000)];
    prop_oneof![
        12 => (0..4_u64, size).prop_map(|(seed, size)| Edit::File { seed, size }),
        6 => any::<u64>().prop_map(|seed| Edit::Unseen { seed }),
        2 => Just(Edit::Folder),
        1 => (1..4_usize).prop_map(|step| Edit::Crowd { step }),
        3 => (0..TARGETS.len()).prop_map(|target| Edit::Link { target }),
        3 => (0..0o2000_u32).prop_map(Edit::Mode),
        3 => Just(Edit::Remove),
        5 => path().prop_map(Edit::Rename),
    ]
}

fn remove(path: &Path) {
    match path.symlink_metadata() {
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path).unwrap(),
        Ok(_) => fs::remove_file(path).unwrap(),
        Err(_) => {}
    }
}

/// Makes `path` a folder, in place of any file or link on the way.
fn force_folder(top: &Path, path: &Path) {
    let mut folder = top.to_owned();
    for name in path {
        folder.push(name);
        if !folder.symlink_metadata().is_ok_and(|meta| meta.is_dir()) {
            remove(&folder);
            fs::create_dir(&folder).unwrap();
        }
    }
}

fn apply(top: &Path, relative: &Path, edit: &Edit) {
    force_folder(top, relative.parent().unwrap());
    let path = &top.join(relative);
    let meta = path.symlink_metadata().ok();
    let size =
        meta.as_ref().filter(|meta| meta.is_file()).map(|meta| meta.len().try_into().unwrap());
    match edit {
        Edit::File { seed, size: new_size } => {
            if size.is_none() {
                remove(path);
            }
            fs::write(path, noise(*seed, *new_size)).unwrap();
        }
        Edit::Unseen { seed } => {
            size.into_iter().for_each(|size| edit_unseen(path, &noise(*seed, size)))
        }
        Edit::Folder => force_folder(top, relative),
        Edit::Crowd { step } => {
            force_folder(top, relative);
            for (number, file) in (0..300).map(|number| (number, path.join(number.to_string()))) {
                if number % step == 0 { fs::write(file, "x").unwrap() } else { remove(&file) }
            }
        }
        Edit::Link { target } => {
            remove(path);
            symlink(OsStr::from_bytes(TARGETS[*target]), path).unwrap();
        }
        // The test itself must still be able to get in, whoever runs it.
        Edit::Mode(mode) if meta.as_ref().is_some_and(|meta| !meta.is_symlink()) => {
            chmod(path, mode | 0o700)
        }
        Edit::Remove => remove(path),
        Edit::Rename(to)
            if meta.is_some() && !to.starts_with(relative) && !relative.starts_with(to) =>
        {
            force_folder(top, to.parent().unwrap());
            remove(&top.join(to));
            fs::rename(path, top.join(to)).unwrap();
        }
        Edit::Mode(_) | Edit::Rename(_) => {}
    }
}

fn exported(machine: &Machine, id: &str) -> State {
    let (tar, top) = (machine.scratch.path().join("export.tar"), machine.top("export"));
    let snapshot = machine.store.snapshot("w", Some(id)).unwrap();
    snapshot.export(&mut fs::File::create(&tar).unwrap()).unwrap();
    fs::create_dir(&top).unwrap();
    assert!(
        Command::new("tar").arg("-xpf").arg(tar).arg("-C").arg(&top).status().unwrap().success()
    );
    state_of(&top)
}

proptest! {
    #![proptest_config(Config {
        cases: 16,
        rng_seed: RngSeed::Fixed(3),
        max_shrink_iters: 50,
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn random_trees_come_back_exactly(
        rounds in prop::collection::vec((prop::collection::vec((path(), edit()), 1..14), 0..4_u8), 2..6),
    ) {
        let remote = tempfile::tempdir().unwrap();
        let bucket = || Bucket::open(remote.path().to_str().unwrap(), &BTreeMap::new()).ok();
        let (machine, mut watcher) = (Machine::with(bucket()), Watcher::default());
        machine.folders("w");
        let mut saved = Vec::new();
        for (edits, manner) in &rounds {
            edits.iter().for_each(|(path, edit)| apply(&machine.top("w"), path, edit));
            if manner % 2 == 0 {
                let_the_clock_tick();
            }
            let taken = machine.take("w", (*manner > 0).then_some(&mut watcher));
            saved.push((taken.checkpoint.id, machine.state("w")));
            machine.store.upload("w").unwrap();
        }

        let other = Machine::with(bucket());
        for (id, state) in &saved {
            machine.rewind("w", id);
            prop_assert_eq!(&machine.state("w"), state);
            prop_assert!(!machine.take("w", Some(&mut watcher)).changed);
            other.rewind("w", id);
            prop_assert_eq!(&other.state("w"), state);
        }

        let (id, state) = &saved[saved.len() / 2];
        let mut in_seconds = state.clone();
        in_seconds.values_mut().for_each(|item| item.modified.1 = 0);
        prop_assert_eq!(exported(&machine, id), in_seconds);

        let alone = Machine::new();
        for (edits, _) in &rounds {
            alone.folders("w");
            edits.iter().for_each(|(path, edit)| apply(&alone.top("w"), path, edit));
            alone.save("w");
        }
        alone.store.fork("w", None, "fork").unwrap();
        alone.store.remove("w").unwrap();
        alone.store.prune(&all_but_the_newest()).unwrap();
        alone.restore("fork").unwrap();
        prop_assert_eq!(alone.state("fork"), alone.state("w"));
        prop_assert_eq!(alone.store.verify(None, false).unwrap().faults, []);
    }
}
