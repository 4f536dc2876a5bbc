//! Workspaces, their files and their history.

mod buckets;
mod files;
mod history;
mod host_files;
mod host_folders;
mod lifecycle;
mod round_trip;
mod stores;
mod sync;
mod turns;
mod unpushed;

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Output, TestEnv, text, wait_until};

/// Short forms of the commands. Each must succeed, but for `try_`.
trait Commands {
    /// Runs stowbox with the words of `line`.
    fn try_(&self, line: &str) -> Output;

    #[track_caller]
    fn ok(&self, line: &str) -> Output {
        self.try_(line).success()
    }

    /// Runs a command that lists things, and returns one field of each.
    #[track_caller]
    fn column(&self, line: &str, field: &str) -> Vec<String> {
        let listed = self.ok(&format!("{line} --json")).json();
        listed.as_array().unwrap().iter().map(|item| text(item, field).to_owned()).collect()
    }

    #[track_caller]
    fn checkpoint(&self, workspace: &str) -> String {
        self.ok(&format!("checkpoint {workspace}")).stdout().trim().to_owned()
    }

    /// Returns a workspace's line in `workspace ls`.
    #[track_caller]
    fn summary(&self, workspace: &str) -> Value {
        let all = self.ok("workspace ls --json").json();
        all.as_array().unwrap().iter().find(|it| it["name"] == workspace).unwrap().clone()
    }

    fn put(&self, workspace: &str, path: &str, content: impl AsRef<[u8]>) -> Output;
    fn get(&self, workspace: &str, path: &str) -> String;
    fn kill_keeper(&self, id: &str);
}

impl Commands for TestEnv {
    fn try_(&self, line: &str) -> Output {
        self.stowbox(&line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    fn put(&self, workspace: &str, path: &str, content: impl AsRef<[u8]>) -> Output {
        self.stowbox_with_input(&["files", "put", workspace, path], content).success()
    }

    #[track_caller]
    fn get(&self, workspace: &str, path: &str) -> String {
        self.stowbox(&["files", "get", workspace, path]).success().stdout()
    }

    fn kill_keeper(&self, id: &str) {
        let pid = self.show(id)["keeper_pid"].as_i64().unwrap().try_into().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
        wait_until("the keeper is dead", || self.show(id)["keeper_pid"].is_null());
    }
}

/// Returns a machine with the workspace `w`, whose project holds these files.
fn machine_with(files: &[(&str, &str)]) -> TestEnv {
    let env = TestEnv::new();
    env.ok("workspace create w");
    files.iter().for_each(|(path, content)| drop(env.put("w", path, content)));
    env
}

fn entries_of(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// Flips a bit in the middle of the largest pack in `folder`, and returns that pack's name.
fn damage_largest_pack(folder: impl AsRef<Path>) -> String {
    let packs = entries_of(folder).into_iter();
    let pack = packs.max_by_key(|pack| pack.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&pack).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::remove_file(&pack).and_then(|()| fs::write(&pack, bytes)).unwrap();
    pack.file_name().unwrap().to_str().unwrap().to_owned()
}
