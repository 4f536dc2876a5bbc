//! Runs one child process, on the host or in a git sandbox, from the calling thread.
//!
//! Input, output and errors move through one `poll` loop, so no pipe can fill up and block
//! another. A child that stays silent for too long is killed, as is one that is dropped.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::text::printable;
use crate::{Error, Oid, Result};

const CHUNK: usize = 64 << 10;
const MAX_STDERR: usize = 64 << 10;
const MAX_CAPTURE: u64 = 256 << 20;
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// The idle timeout of a local command, which prints no progress.
pub(crate) const LOCAL_TIMEOUT: Duration = Duration::from_secs(600);

/// A started command.
pub struct Process {
    /// The writing end of its standard input, a pipe or a stream socket.
    pub stdin: OwnedFd,
    /// The reading end of its standard output.
    pub stdout: OwnedFd,
    /// The reading end of its standard error.
    pub stderr: OwnedFd,
    /// The handle for waiting and killing.
    pub child: Box<dyn Child>,
}

/// Control of a started command. Exactly one of the two methods is called, once.
pub trait Child {
    /// Waits for the command and returns its exit code, or 128 plus its signal.
    fn wait(&mut self) -> io::Result<i32>;

    /// Kills the command and its descendants.
    fn kill(&mut self);
}

/// The child must lead its own process group.
impl Child for std::process::Child {
    fn wait(&mut self) -> io::Result<i32> {
        use std::os::unix::process::ExitStatusExt;
        let status = Self::wait(self)?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
    }

    fn kill(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        // A failure means that the child has already exited.
        let _ = kill_process_group(Pid::from_child(self), Signal::KILL);
        let _ = Self::wait(self);
    }
}

impl Process {
    /// Starts `command` on this machine, with pipes, in a process group of its own.
    pub fn spawn(command: &mut std::process::Command) -> io::Result<Self> {
        use std::os::unix::process::CommandExt;
        use std::process::Stdio;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.process_group(0).spawn()?;
        match (child.stdin.take(), child.stdout.take(), child.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok(Self {
                stdin: stdin.into(),
                stdout: stdout.into(),
                stderr: stderr.into(),
                child: Box::new(child),
            }),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }
}

/// A command that is ready to start, and the ways to run it.
pub(crate) trait Runnable: Sized {
    /// Starts the command, which reads `input` and then the end of its input.
    fn start<'a>(self, input: impl Read + 'a) -> Result<Running<'a>>;

    /// Runs the command to its end, whatever its exit code.
    fn output(self, input: impl Read) -> Result<Output> {
        self.start(input)?.finish()
    }

    /// Returns the output of a command that must succeed.
    fn run_with(self, input: impl Read) -> Result<Vec<u8>> {
        self.output(input)?.success()
    }

    fn run(self) -> Result<Vec<u8>> {
        self.run_with(io::empty())
    }

    /// Runs a command whose exit code is 0 for true and 1 for false.
    fn test(self) -> Result<bool> {
        let output = self.output(io::empty())?;
        if output.code == 1 { Ok(false) } else { output.success().map(|_| true) }
    }

    /// Runs a command that prints one object id.
    fn oid(self, input: impl Read) -> Result<Oid> {
        let output = self.output(input)?;
        let bad_output = Error::bad_output(&output.step);
        Oid::parse(output.success()?).ok_or(bad_output)
    }
}

/// A running command. Reading it gives its standard output.
pub(crate) struct Running<'a> {
    step: String,
    input: Box<dyn Read + 'a>,
    unsent: Vec<u8>,
    stdin: Option<File>,
    stdout: Option<File>,
    stderr: Option<File>,
    errors: Vec<u8>,
    child: Option<Box<dyn Child>>,
    idle_timeout: Duration,
    cancelled: Arc<AtomicBool>,
}

impl<'a> Running<'a> {
    pub(crate) fn new(
        step: String,
        process: Process,
        input: impl Read + 'a,
        idle_timeout: Duration,
        cancelled: Arc<AtomicBool>,
    ) -> Result<Self> {
        let unblocked = rustix::io::ioctl_fionbio(&process.stdin, true);
        let running = Self {
            step,
            input: Box::new(input),
            unsent: Vec::new(),
            stdin: Some(process.stdin.into()),
            stdout: Some(process.stdout.into()),
            stderr: Some(process.stderr.into()),
            errors: Vec::new(),
            child: Some(process.child),
            idle_timeout,
            cancelled,
        };
        unblocked.map_err(|errno| running.interrupted(errno.into()))?;
        Ok(running)
    }

    pub(crate) fn interrupted(&self, source: io::Error) -> Error {
        Error::Interrupted { step: self.step.clone(), source }
    }

    /// Collects the rest of the output and waits for the exit.
    pub(crate) fn finish(mut self) -> Result<Output> {
        self.collect().map_err(|source| self.interrupted(source))
    }

    fn collect(&mut self) -> io::Result<Output> {
        let mut stdout = Vec::new();
        if self.by_ref().take(MAX_CAPTURE).read_to_end(&mut stdout)? as u64 == MAX_CAPTURE {
            return Err(io::Error::other("it printed more than 256 MiB"));
        }
        self.stdin = None;
        // A daemon that the command started, such as an SSH master, may hold stderr for ever.
        let since = Instant::now();
        while self.stderr.is_some() && since.elapsed() < self.idle_timeout && self.ready()?[2] {
            self.read_errors()?;
        }
        let code = self.child.take().map_or(Ok(0), |mut child| child.wait())?;
        let stderr = String::from_utf8_lossy(&self.errors).into_owned();
        Ok(Output { step: self.step.clone(), code, stdout, stderr })
    }

    /// Polls for one tick at most, and returns which of stdin, stdout and stderr are ready.
    fn ready(&self) -> io::Result<[bool; 3]> {
        let pipes = [
            (&self.stdin, PollFlags::OUT),
            (&self.stdout, PollFlags::IN),
            (&self.stderr, PollFlags::IN),
        ];
        let open =
            pipes.iter().filter_map(|(pipe, flags)| Some(PollFd::new(pipe.as_ref()?, *flags)));
        let mut fds: Vec<_> = open.collect();
        rustix::io::retry_on_intr(|| poll(&mut fds, Some(&TICK)))?;
        let mut events = fds.iter().map(|fd| !fd.revents().is_empty());
        Ok(pipes.map(|(pipe, _)| pipe.is_some() && events.next() == Some(true)))
    }

    fn write_input(&mut self) -> io::Result<()> {
        if self.unsent.is_empty() {
            self.unsent.resize(CHUNK, 0);
            let length = self.input.read(&mut self.unsent);
            self.unsent.truncate(*length.as_ref().unwrap_or(&0));
            length?;
        }
        match self.stdin.as_mut().filter(|_| !self.unsent.is_empty()).map(|p| p.write(&self.unsent))
        {
            Some(Ok(written)) => drop(self.unsent.drain(..written)),
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The input has ended, or the command closed stdin. Its exit code shows any failure.
            None | Some(Err(_)) => self.stdin = None,
        }
        Ok(())
    }

    fn read_errors(&mut self) -> io::Result<()> {
        let mut buffer = [0; 4096];
        match self.stderr.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
            0 => self.stderr = None,
            length => self.errors.extend_from_slice(&buffer[..length]),
        }
        self.errors.drain(..self.errors.len().saturating_sub(MAX_STDERR));
        Ok(())
    }
}

impl Read for Running<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut last_activity = Instant::now();
        while self.stdout.is_some() && !buffer.is_empty() {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(io::Error::other("it was cancelled"));
            }
            let [writable, readable, has_stderr] = self.ready()?;
            if writable {
                self.write_input()?;
            }
            if has_stderr {
                self.read_errors()?;
            }
            if readable {
                match self.stdout.as_mut().map_or(Ok(0), |pipe| pipe.read(buffer))? {
                    0 => self.stdout = None,
                    length => return Ok(length),
                }
            } else if writable || has_stderr {
                last_activity = Instant::now();
            } else if last_activity.elapsed() > self.idle_timeout {
                let message = format!("no output for {:?}", self.idle_timeout);
                return Err(io::Error::new(io::ErrorKind::TimedOut, message));
            }
        }
        Ok(0)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill();
        }
    }
}

/// A finished command's exit code and output.
pub(crate) struct Output {
    step: String,
    pub(crate) code: i32,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Output {
    pub(crate) fn success(self) -> Result<Vec<u8>> {
        match self.code {
            0 => Ok(self.stdout),
            // A killed command, unlike a failed one, says nothing about the repository.
            code @ (137 | 143) => {
                let source = io::Error::other(format!("it was killed by signal {}", code - 128));
                Err(Error::Interrupted { step: self.step, source })
            }
            _ => Err(Error::Failed { detail: self.detail(), step: self.step }),
        }
    }

    /// The lines of stderr that are neither progress meters nor advice, made safe to print.
    pub(crate) fn messages(&self) -> Vec<String> {
        const NOISE: [&str; 7] = [
            "hint:",
            "Enumerating objects",
            "Delta compression",
            "Total ",
            "Please make sure you have",
            "and the repository exists",
            "error: failed to push some refs",
        ];
        self.stderr
            .split(['\n', '\r'])
            .map(|line| printable(line.trim()))
            .filter(|line| {
                let text = line.trim_start_matches("remote:").trim();
                !text.is_empty()
                    && !text.contains("% (")
                    && !NOISE.iter().any(|n| text.starts_with(n))
            })
            .collect()
    }

    /// The last few messages, on one line.
    pub(crate) fn detail(&self) -> String {
        let messages = self.messages();
        if messages.is_empty() {
            return format!("exit code {}", self.code);
        }
        let last = &messages[messages.len().saturating_sub(6)..];
        let last: Vec<_> = last.iter().map(|line| line.trim_start_matches("fatal: ")).collect();
        last.join("; ")
    }
}
