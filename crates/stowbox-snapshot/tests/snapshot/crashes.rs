//! Kills a process in the middle of checkpoints, rewinds and prunes.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use stowbox_snapshot::{Folder, Prune, Retention, Root, Store};

use crate::support::*;

const VICTIM: &str = "STOWBOX_TEST_VICTIM";
const FILES: usize = 8;

/// Works for ever. Each round's files all hold one seed's bytes, so a mixed tree shows.
#[expect(clippy::print_stdout, reason = "the parent waits for this line")]
fn victim(scratch: &Path) {
    let store = Store::open(scratch.join("store"), None);
    let folders = [Folder::new(Root::Project, scratch.join("folders/w/project"))];
    let prune = Prune { retention: Some(Retention::last(2)), ..Prune::default() };
    for round in 0.. {
        let first = store.find("w", None).unwrap().id;
        for file in 0..FILES {
            fs::write(folders[0].path.join(file.to_string()), noise(round, 3000)).unwrap();
        }
        store.checkpoint("w", &folders, "".into()).unwrap();
        store.rewind("w", &first, &folders, "".into()).unwrap();
        store.prune(&prune).unwrap();
        println!("a round is done");
    }
}

#[test]
fn a_kill_at_any_moment_leaves_whole_checkpoints() {
    if let Some(scratch) = env::var_os(VICTIM) {
        return victim(Path::new(&scratch));
    }
    let machine = Machine::new();
    (0..FILES).for_each(|file| machine.write("w", file.to_string(), "start"));
    machine.save("w");
    for delay in 0..20 {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["a_kill_at_any_moment_leaves_whole_checkpoints", "--nocapture"]);
        let mut child =
            command.env(VICTIM, machine.scratch.path()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("a round is done")));
        thread::sleep(Duration::from_micros(delay * 700));
        child.kill().and_then(|()| child.wait()).unwrap();

        assert_eq!(machine.store.verify(None, false).unwrap().faults, []);
        machine.restore("w").unwrap();
        let contents: Vec<_> = machine.state("w").into_values().map(|item| item.content).collect();
        assert_eq!(contents, [contents[0]; FILES]);
    }
}
