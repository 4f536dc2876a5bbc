//! Checkpoints that rely on a watcher.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use stowbox_snapshot::{Root, Watcher};

use crate::support::*;

fn watched() -> (Machine, Watcher) {
    let (machine, mut watcher) = (Machine::new(), Watcher::default());
    machine.write("w", "a/file", "first");
    machine.write("w", "b/file", "first");
    machine.take("w", Some(&mut watcher));
    (machine, watcher)
}

#[test]
fn only_what_had_an_event_is_looked_at_until_the_final_scan() {
    let (machine, mut watcher) = watched();
    let outside = machine.scratch.path().join("another-name");
    fs::hard_link(machine.path("w", "a/file"), &outside).unwrap();
    edit_unseen(&outside, b"quiet");
    machine.write("w", "b/file", "second");
    let_the_clock_tick();

    machine.take("w", Some(&mut watcher));
    assert_eq!(machine.saved("w", "b/file").unwrap(), b"second");
    assert_eq!(machine.saved("w", "a/file").unwrap(), b"first");

    machine.take("w", None);
    assert_eq!(machine.saved("w", "a/file").unwrap(), b"quiet");
}

#[test]
fn moved_and_remade_folders_are_still_watched() {
    let (machine, mut watcher) = watched();
    fs::rename(machine.path("w", "a"), machine.path("w", "moved")).unwrap();
    fs::remove_dir_all(machine.path("w", "b")).unwrap();
    machine.write("w", "b/sub/file", "second");
    machine.take("w", Some(&mut watcher));

    machine.write("w", "moved/file", "third");
    machine.write("w", "b/sub/file", "third");
    machine.take("w", Some(&mut watcher));

    assert_eq!(machine.saved_state("w"), machine.state("w"));
}

#[test]
fn a_write_reaches_every_name_of_a_file() {
    let (machine, mut watcher) = watched();
    fs::hard_link(machine.path("w", "a/file"), machine.path("w", "b/twin")).unwrap();
    machine.take("w", Some(&mut watcher));

    machine.write("w", "b/twin", "second");
    machine.take("w", Some(&mut watcher));

    assert_eq!(machine.saved("w", "a/file").unwrap(), b"second");
}

#[test]
fn a_change_after_the_queue_overflows_is_not_lost() {
    let (machine, mut watcher) = watched();
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    // The kernel merges an event with an equal one just before it, so two files take turns.
    let mut logs = ["a/1", "a/2"].map(|name| File::create(machine.path("w", name)).unwrap());
    for turn in 0..=limit.trim().parse::<usize>().unwrap() {
        logs[turn % 2].write_all(b".").unwrap();
    }
    machine.write("w", "b/new/file", "after the overflow");

    machine.take("w", Some(&mut watcher));
    machine.write("w", "b/new/file", "and later");
    machine.take("w", Some(&mut watcher));

    assert_eq!(machine.saved("w", "b/new/file").unwrap(), b"and later");
}

#[test]
fn a_failed_checkpoint_loses_no_event() {
    let (machine, mut watcher) = watched();
    machine.write("w", "a/file", "second");
    let (folders, aside) = (machine.folders("w"), machine.scratch.path().join("aside"));
    fs::rename(&folders[2].path, &aside).unwrap();
    let take =
        stowbox_snapshot::CheckpointOptions { watcher: Some(&mut watcher), ..Default::default() };
    machine.store.checkpoint("w", &folders, take).unwrap_err();
    fs::rename(&aside, &folders[2].path).unwrap();

    machine.take("w", Some(&mut watcher));

    assert_eq!(machine.saved("w", "a/file").unwrap(), b"second");
}

#[test]
fn writes_through_a_mapping_are_seen() {
    const WRITER: &str = "import mmap, sys
memory = mmap.mmap((file := open(sys.argv[1], 'r+b')).fileno(), 0)
for line in sys.stdin:
    memory[:] = line.strip().encode()
    print(flush=True)";
    let machine = Machine::new();
    machine.write("w", "app.db", "0000");
    let mut python = Command::new("python3");
    python.args(["-c", WRITER]).arg(machine.path("w", "app.db"));
    let mut child = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let proc = machine.scratch.path().join("proc");
    fs::create_dir(&proc).unwrap();
    symlink(format!("/proc/{}", child.id()), proc.join("1")).unwrap();
    let mounts = vec![(Root::Project, machine.path("w", "").canonicalize().unwrap())];
    let mut watcher = Watcher::with_processes(proc, mounts);
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut write = |text: &str| {
        writeln!(child.stdin.as_ref().unwrap(), "{text}").unwrap();
        answers.next().unwrap().unwrap();
    };

    for text in ["1111", "2222"] {
        write(text);
        machine.take("w", Some(&mut watcher));
        assert_eq!(machine.saved("w", "app.db").unwrap(), text.as_bytes());
    }
    write("3333");
    child.wait().unwrap();
    machine.take("w", None);
    assert_eq!(machine.saved("w", "app.db").unwrap(), b"3333");
}
