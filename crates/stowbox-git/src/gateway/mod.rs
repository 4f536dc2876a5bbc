//! The sandbox's `origin`: git's smart HTTP and LFS, served from the run's repository.
//!
//! Nothing from the sandbox is forwarded as it came. A push is received and validated here, and the
//! host's git then makes a new one, so every kind of remote takes the same path.

mod http;
mod in_flight;
mod lfs;
mod receive;
mod refresh;
mod rewritten;
mod source;
mod wire;

use std::collections::BTreeMap;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle, ScopedJoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use self::http::{Request, refuse, respond};
use self::in_flight::InFlight;
use self::lfs::Lfs;
use self::source::LazyFilters;
pub use self::source::StartGitSandbox;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::{Error, Policy, Result, RunRepo};

/// The project's name in the gateway's addresses.
pub(crate) const PROJECT: &str = "origin.git";
const NO_SUBMODULE_PUSH: &str =
    "a run pushes only to its own repository; work in a submodule stays in the workspace";
const MAX_CONNECTIONS: usize = 32;
const MAX_FETCH_REQUEST: u64 = 16 << 20;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(300);

/// Serves one run's sandbox. Dropping it cancels what is under way and waits for its threads.
///
/// A clone of its listener stays open, so another gateway can take over.
pub struct Gateway {
    stopped: Arc<AtomicBool>,
    /// Closing this pipe wakes the thread.
    stop_writer: Option<PipeWriter>,
    thread: Option<JoinHandle<()>>,
}

impl Gateway {
    /// Starts serving. An idle gateway is one thread, blocked in `poll`.
    pub fn start(
        listener: TcpListener,
        repo: &RunRepo,
        policy: Policy,
        start_sandbox: StartGitSandbox,
    ) -> Result<Self> {
        let stopped = Arc::<AtomicBool>::default();
        let mut repo = repo.clone();
        repo.host = repo.host.cancellable(Arc::clone(&stopped));
        let submodules = repo.served_submodules()?.into_iter().map(|(name, s)| (name, s.repo));
        let repos = submodules.chain([(PROJECT.to_owned(), repo)]).collect();
        let start = || {
            listener.set_nonblocking(true)?;
            let (stop_reader, stop_writer) = io::pipe()?;
            let server = Server {
                repos,
                policy,
                start_sandbox,
                in_flight: InFlight::default(),
                listener,
                stop_reader,
                stopped: Arc::clone(&stopped),
            };
            let thread =
                thread::Builder::new().name("git-gateway".into()).spawn(move || server.run())?;
            Ok(Self { stopped, stop_writer: Some(stop_writer), thread: Some(thread) })
        };
        start().map_err(|source| Error::Spawn { program: "the git gateway".to_owned(), source })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        self.stop_writer = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Server {
    repos: BTreeMap<String, RunRepo>,
    policy: Policy,
    start_sandbox: StartGitSandbox,
    in_flight: InFlight,
    listener: TcpListener,
    stop_reader: PipeReader,
    stopped: Arc<AtomicBool>,
}

impl Server {
    /// Accepts connections until stopped. An error on one connection only closes that connection.
    fn run(&self) {
        thread::scope(|scope| {
            let mut open: Vec<(Arc<TcpStream>, ScopedJoinHandle<'_, ()>)> = Vec::new();
            loop {
                let mut sources = [
                    PollFd::new(&self.listener, PollFlags::IN),
                    PollFd::new(&self.stop_reader, PollFlags::IN),
                ];
                let _ = poll(&mut sources, None);
                if self.stopped.load(Ordering::Relaxed) {
                    break;
                }
                let Ok((stream, _)) = self.listener.accept() else {
                    // Out of descriptors, most likely.
                    thread::sleep(Duration::from_millis(50));
                    continue;
                };
                open.retain(|(_, thread)| !thread.is_finished());
                if open.len() >= MAX_CONNECTIONS {
                    let _ =
                        refuse(&stream, "503 Service Unavailable", "too many git commands at once");
                    continue;
                }
                let stream = Arc::new(stream);
                let served = Arc::clone(&stream);
                let thread = thread::Builder::new().spawn_scoped(scope, move || {
                    if let Err(error) = self.serve(&served)
                        && error.kind() == io::ErrorKind::InvalidData
                    {
                        let _ = refuse(&served, "400 Bad Request", &error.to_string());
                    }
                    let _ = served.shutdown(Shutdown::Both);
                });
                open.extend(thread.map(|thread| (stream, thread)));
            }
            for (stream, _) in open {
                let _ = stream.shutdown(Shutdown::Both);
            }
        });
    }

    fn serve(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        stream.set_write_timeout(Some(CLIENT_TIMEOUT))?;
        stream.set_nodelay(true)?;
        let Request { method, target, version_2, mut body } = Request::read(stream)?;
        let (name, path) = target.trim_start_matches('/').split_once('/').unwrap_or_default();
        let Some(repo) = self.repos.get(name) else {
            return refuse(
                stream,
                "404 Not Found",
                "the gateway serves only the project and its submodules",
            );
        };
        if let Some(path) = path.strip_prefix("info/lfs/") {
            let read_only = (name != PROJECT).then_some(NO_SUBMODULE_PUSH);
            let read_only = read_only.or(self.policy.no_push.then_some("this run does not push"));
            return Lfs {
                repo,
                policy: &self.policy,
                in_flight: &self.in_flight,
                stream,
                name,
                read_only,
            }
            .serve(&method, path, body);
        }
        if name != PROJECT && path.ends_with("git-receive-pack") {
            return refuse(stream, "403 Forbidden", NO_SUBMODULE_PUSH);
        }
        let answer = |kind: &str, body: &mut dyn Read| {
            respond(stream, "200 OK", &format!("application/x-git-{kind}"), body)
        };
        let upload_pack = |options: &[&str], request: Vec<u8>| {
            let call = repo.git(&["upload-pack", "--stateless-rpc"]).args(options).arg(&repo.dir);
            let call = call.env("GIT_PROTOCOL", if version_2 { "version=2" } else { "" });
            call.start(io::Cursor::new(request)).map_err(io::Error::other)
        };
        let advertise = || {
            let header =
                if version_2 { Vec::new() } else { wire::service_header("git-upload-pack") };
            let refs = upload_pack(&["--advertise-refs"], Vec::new())?;
            answer("upload-pack-advertisement", &mut header.as_slice().chain(refs))
        };
        let after_push = path.strip_prefix(rewritten::PATH);
        match (method.as_str(), after_push.unwrap_or(path)) {
            ("GET", "info/refs?service=git-upload-pack") if after_push.is_some() => advertise(),
            ("GET", "info/refs?service=git-upload-pack") => {
                self.refreshed(repo, stream, |_| advertise())
            }
            ("GET", "info/refs?service=git-receive-pack") => self.refreshed(repo, stream, |refs| {
                let refs = wire::advertisement(&refs, repo.spec.format);
                answer("receive-pack-advertisement", &mut refs.as_slice())
            }),
            ("POST", "git-upload-pack") => {
                let mut request = Vec::new();
                if body.take(MAX_FETCH_REQUEST).read_to_end(&mut request)? as u64
                    == MAX_FETCH_REQUEST
                {
                    return refuse(
                        stream,
                        "413 Content Too Large",
                        "a fetch request may have 16 MiB",
                    );
                }
                answer("upload-pack-result", &mut upload_pack(&[], request)?)
            }
            ("POST", "git-receive-pack") => {
                let source = LazyFilters::new(&self.start_sandbox);
                let report =
                    receive::receive(repo, &self.policy, &self.in_flight, &source, &mut body)?;
                answer("receive-pack-result", &mut report.as_slice())
            }
            _ => refuse(stream, "404 Not Found", "the gateway serves only git's fetch and push"),
        }
    }

    /// Fetches from the remote and then calls `then`, so that each fetch and push sees the current
    /// refs.
    fn refreshed(
        &self,
        repo: &RunRepo,
        stream: &TcpStream,
        then: impl FnOnce(Refs) -> io::Result<()>,
    ) -> io::Result<()> {
        match repo.refresh_for_sandbox() {
            Ok(refs) => then(refs),
            Err(error) => {
                refuse(stream, "502 Bad Gateway", &self.policy.show(error.explain().as_bytes()))
            }
        }
    }
}
