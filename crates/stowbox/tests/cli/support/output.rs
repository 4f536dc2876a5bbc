//! A process of a test's, and what it printed.

use std::fmt;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};

use super::wait_until;

pub(crate) struct Running {
    child: Child,
    streams: [Arc<Mutex<Vec<u8>>>; 2],
    readers: Vec<JoinHandle<()>>,
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let streams: [Arc<Mutex<Vec<u8>>>; 2] = Default::default();
        let readers = vec![
            collect(child.stdout.take().unwrap(), &streams[0]),
            collect(child.stderr.take().unwrap(), &streams[1]),
        ];
        Self { child, streams, readers }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal_that_ended_it(mut self) -> Option<i32> {
        self.child.wait().unwrap().signal()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until stdout or stderr holds `text`, and returns all of stdout so far.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, text: &str) -> String {
        let seen =
            |stream: &Mutex<Vec<u8>>| String::from_utf8_lossy(&stream.lock().unwrap()).into_owned();
        wait_until(&format!("it prints {text:?}"), || {
            let has_ended = self.readers.iter().all(JoinHandle::is_finished);
            let all = seen(&self.streams[0]) + &seen(&self.streams[1]);
            assert!(all.contains(text) || !has_ended, "it ended without {text:?}:\n{all}");
            all.contains(text)
        });
        seen(&self.streams[0])
    }

    /// Closes stdin, and waits for the end.
    pub(crate) fn finish(self) -> Output {
        self.finish_with_input(b"")
    }

    pub(crate) fn finish_with_input(mut self, input: &[u8]) -> Output {
        // A command need not read its input.
        let _ = self.child.stdin.take().unwrap().write_all(input);
        self.wait()
    }

    /// Waits for the end, with stdin still open.
    pub(crate) fn wait(mut self) -> Output {
        let _stdin = self.child.stdin.take();
        let code = self.child.wait().unwrap().code();
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        let [stdout_bytes, stderr_bytes] =
            self.streams.each_ref().map(|stream| std::mem::take(&mut *stream.lock().unwrap()));
        Output { code, stdout_bytes, stderr_bytes }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn collect(mut source: impl Read + Send + 'static, into: &Arc<Mutex<Vec<u8>>>) -> JoinHandle<()> {
    let into = Arc::clone(into);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = source.read(&mut buffer) {
            into.lock().unwrap().extend_from_slice(&buffer[..count]);
        }
    })
}

/// It displays as the user would see it, for snapshots.
pub(crate) struct Output {
    /// `None` if a signal ended it.
    pub(crate) code: Option<i32>,
    pub(crate) stdout_bytes: Vec<u8>,
    pub(crate) stderr_bytes: Vec<u8>,
}

impl Output {
    #[track_caller]
    pub(crate) fn success(self) -> Self {
        self.exits_with(0)
    }

    #[track_caller]
    pub(crate) fn exits_with(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Checks that stderr holds `text`.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr().contains(text), "stderr lacks {text:?}\n{self}");
        self
    }

    pub(crate) fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.stdout_bytes).into_owned()
    }

    pub(crate) fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr_bytes).into_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout_bytes).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }

    pub(crate) fn json_lines(&self) -> Vec<serde_json::Value> {
        self.stdout().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            formatter,
            "exit: {}",
            self.code.map_or("by a signal".into(), |code| code.to_string())
        )?;
        for (name, text) in [("stdout", self.stdout()), ("stderr", self.stderr())] {
            if !text.is_empty() {
                write!(formatter, "{name}:\n{text}")?;
            }
        }
        Ok(())
    }
}
