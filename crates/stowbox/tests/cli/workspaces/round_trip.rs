//! Random trees come back exactly from a rewind, a fork, an export and a bucket.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::stores::{Store, on_each_store};
use super::{Commands, entries_of};

const NAMES: [&[u8]; 7] =
    [b"a", b"b", b"-rf", b"two words", b"line\nbreak", b"\xff\xfe", b"50%+?#"];

on_each_store!(random_trees_come_back_exactly);

struct Dice(u64);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        choices[usize::try_from(self.0 >> 40).unwrap() % choices.len()]
    }

    /// Changes a folder. Files have one of few sizes and always the same time, so many edits keep both.
    fn change(&mut self, folder: &Path, depth: u32) {
        for _ in 0..5 {
            let path = folder.join(OsStr::from_bytes(self.pick(&NAMES)));
            let kind = self.pick(&["file", "file", "folder", "folder", "link", "nothing"]);
            match path.symlink_metadata() {
                Ok(old) if old.is_dir() && kind != "folder" => fs::remove_dir_all(&path).unwrap(),
                Ok(old) if old.is_symlink() || (old.is_file() && kind != "file") => {
                    fs::remove_file(&path).unwrap();
                }
                _ => {}
            }
            match kind {
                "file" => {
                    fs::write(&path, vec![self.pick(b"xyz"); self.pick(&[0, 3, 3, 70_000])])
                        .unwrap();
                    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
                    File::open(&path).unwrap().set_modified(time).unwrap();
                    let mode = self.pick(&[0o644, 0o600, 0o755]);
                    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
                }
                "folder" => {
                    fs::create_dir_all(&path).unwrap();
                    let mode = self.pick(&[0o755, 0o700]);
                    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
                    (0..depth.min(1)).for_each(|_| self.change(&path, depth - 1));
                }
                "link" => symlink(self.pick(&["a", "../nowhere", "/usr/bin/env"]), &path).unwrap(),
                _ => {}
            }
        }
    }
}

/// Returns the mode of each entry, the text of each link, and the time and content of each file.
fn describe(project: &Path) -> BTreeMap<PathBuf, String> {
    let (mut found, mut pending) = (BTreeMap::new(), entries_of(project));
    while let Some(path) = pending.pop() {
        let about = path.symlink_metadata().unwrap();
        let detail = if about.is_dir() {
            pending.extend(entries_of(&path));
            String::new()
        } else if about.is_symlink() {
            fs::read_link(&path).unwrap().display().to_string()
        } else {
            let mut content = fs::read(&path).unwrap();
            content.dedup();
            format!("{} {} {content:?}", about.mtime(), about.len())
        };
        found.insert(
            path.strip_prefix(project).unwrap().into(),
            format!("{:o} {detail}", about.mode()),
        );
    }
    found
}

fn random_trees_come_back_exactly(store: &Store) {
    let (env, other) = (store.machine(), store.machine());
    let mut dice = Dice(2026);
    env.ok("workspace create w");
    let project = env.project_file("w", "");
    let mut states = Vec::new();
    for round in 0..6 {
        // From here on the checkpoints are the keeper's, which go by what it has watched.
        if round == 3 {
            env.create(&["-w", "w"]);
        }
        dice.change(&project, 2);
        states.push((env.checkpoint("w"), describe(&project)));
    }
    assert!(states.iter().all(|(_, tree)| tree.len() > 2));

    for (round, (id, tree)) in states.iter().enumerate() {
        if round == 3 {
            env.ok("stop w");
        }
        env.ok(&format!("rewind w {id}"));
        assert_eq!(describe(&project), *tree, "rewind {round}");
    }
    for (id, tree) in &states {
        other.ok(&format!("fork w@{id} {id}"));
        other.checkpoint(id);
        assert_eq!(describe(&other.project_file(id, "")), *tree, "fork on another machine");
        env.ok(&format!("workspace export w@{id} {id}.tar"));
        env.ok(&format!("workspace create copy-{id} --from {id}.tar"));
        assert_eq!(describe(&env.project_file(&format!("copy-{id}"), "")), *tree, "export");
    }
}
