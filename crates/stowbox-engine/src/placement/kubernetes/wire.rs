//! A connection between a server and a pod: frames over TCP, sealed with that pod's key.
//!
//! The key follows from the installation's and the pod's name, so every server has it and no other
//! pod does. Each side adds a random number, and a frame is bound to both, to its direction and to
//! its place in the stream. So none can be read, changed, replayed or reflected.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::net::sockopt;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stowbox_model::error::{Cannot, Result};

use crate::state::home::Home;
use crate::state::seal::{self, Seal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(10);
/// Until the other side has shown that it has the key, it can claim no memory.
const LONGEST_PROOF: usize = 64;
const LONGEST_FRAME: usize = 257 << 20;
pub(super) const MESSAGE_TAG: u8 = 0;

pub(super) type PodKey = [u8; 32];

/// Who listens.
#[derive(Debug, Clone, Copy)]
pub(super) enum Side {
    Server,
    Pod,
}

/// On a server, returns the key of the pod `name`.
pub(super) fn key_of(home: &Home, name: &str) -> Result<PodKey> {
    let material = [seal::key(home)?.expose_secret(), name.as_bytes()].concat();
    Ok(blake3::derive_key("stowbox pod key", &material))
}

/// In a pod, returns that pod's key, which is its state directory's.
pub(super) fn own_key(home: &Home) -> Result<PodKey> {
    PodKey::try_from(seal::key(home)?.expose_secret()).cannot("read the pod's key")
}

pub(super) struct Wire {
    pub(super) outgoing: WireWriter,
    pub(super) incoming: WireReader,
}

pub(super) struct WireWriter(Direction);
pub(super) struct WireReader(Direction);

struct Direction {
    stream: Arc<TcpStream>,
    seal: Seal,
    label: String,
    count: u64,
}

impl Wire {
    pub(super) fn dial(
        address: impl ToSocketAddrs,
        side: Side,
        pod: &str,
        key: &PodKey,
    ) -> io::Result<Self> {
        let address = address.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
        let mut stream = tuned(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?)?;
        let (ours, mut theirs) = (random()?, [0; 16]);
        let length = u8::try_from(pod.len()).map_err(io::Error::other)?;
        stream.write_all(&[&[length], pod.as_bytes(), &ours].concat())?;
        stream.read_exact(&mut theirs)?;
        Self::prove(stream, key, &format!("{side:?} {ours:?} {theirs:?}"), ["call", "answer"])
    }

    /// Returns the connection with the name of the pod that it is about.
    fn answer(stream: TcpStream, side: Side, home: &Home) -> io::Result<(Self, String)> {
        let (mut stream, mut length, mut theirs) = (tuned(stream)?, [0], [0; 16]);
        stream.read_exact(&mut length)?;
        let mut pod = vec![0; length[0].into()];
        stream.read_exact(&mut pod).and_then(|()| stream.read_exact(&mut theirs))?;
        let (pod, ours) = (String::from_utf8(pod).map_err(io::Error::other)?, random()?);
        stream.write_all(&ours)?;
        let key = match side {
            Side::Server => key_of(home, &pod),
            Side::Pod => own_key(home),
        };
        let key = key.map_err(io::Error::other)?;
        let session = format!("{side:?} {theirs:?} {ours:?}");
        Ok((Self::prove(stream, &key, &session, ["answer", "call"])?, pod))
    }

    fn prove(stream: TcpStream, key: &PodKey, session: &str, ways: [&str; 2]) -> io::Result<Self> {
        let stream = Arc::new(stream);
        let [outgoing, incoming] = ways.map(|way| Direction {
            stream: Arc::clone(&stream),
            seal: Seal::with_key(key),
            label: format!("{session} {way}"),
            count: 0,
        });
        let mut wire = Self { outgoing: WireWriter(outgoing), incoming: WireReader(incoming) };
        wire.outgoing.send_bytes(MESSAGE_TAG, &[])?;
        wire.incoming.receive_up_to(LONGEST_PROOF)?;
        Ok(wire)
    }

    pub(super) fn own_address(&self) -> io::Result<SocketAddr> {
        self.incoming.0.stream.local_addr()
    }

    /// Bounds each later send and receive, or lifts the bound.
    pub(super) fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        let stream = &self.incoming.0.stream;
        stream.set_read_timeout(timeout).and_then(|()| stream.set_write_timeout(timeout))
    }
}

/// Gives each connection that has the key to `serve`, on a thread of its own. It never returns.
pub(super) fn serve_each(
    listener: &TcpListener,
    side: Side,
    home: &Home,
    serve: impl Fn(Wire, &str) -> io::Result<()> + Sync,
) {
    thread::scope(|scope| {
        for stream in listener.incoming() {
            // Whoever is not answered tries again, or has gone.
            let work =
                |stream| Wire::answer(stream, side, home).and_then(|(wire, pod)| serve(wire, &pod));
            let started = stream.and_then(|stream| {
                thread::Builder::new().spawn_scoped(scope, move || drop(work(stream)))
            });
            if started.is_err() {
                thread::sleep(Duration::from_millis(100));
            }
        }
    });
}

impl Direction {
    fn next_label(&mut self) -> String {
        self.count += 1;
        format!("{} {}", self.label, self.count)
    }
}

impl WireWriter {
    pub(super) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_bytes(MESSAGE_TAG, &serde_json::to_vec(message)?)
    }

    pub(super) fn send_bytes(&mut self, tag: u8, bytes: &[u8]) -> io::Result<()> {
        let label = self.0.next_label();
        let sealed =
            self.0.seal.close(&label, &[bytes, &[tag]].concat()).map_err(io::Error::other)?;
        let length = u32::try_from(sealed.len()).map_err(io::Error::other)?.to_le_bytes();
        (&*self.0.stream).write_all(&[&length, &sealed[..]].concat())
    }
}

/// The other side reads what was sent, and then the end.
impl Drop for WireWriter {
    fn drop(&mut self) {
        let _ = self.0.stream.shutdown(Shutdown::Write);
    }
}

impl WireReader {
    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.receive_bytes()?.1)?)
    }

    pub(super) fn receive_bytes(&mut self) -> io::Result<(u8, Vec<u8>)> {
        self.receive_up_to(LONGEST_FRAME)
    }

    fn receive_up_to(&mut self, longest: usize) -> io::Result<(u8, Vec<u8>)> {
        let refused =
            || io::Error::new(io::ErrorKind::InvalidData, "the other side has another key");
        let mut length = [0; 4];
        (&*self.0.stream).read_exact(&mut length)?;
        let length = Some(u32::from_le_bytes(length) as usize).filter(|length| *length <= longest);
        let mut sealed = vec![0; length.ok_or_else(refused)?];
        (&*self.0.stream).read_exact(&mut sealed)?;
        let label = self.0.next_label();
        let mut bytes = self.0.seal.reveal(&label, &sealed).map_err(|_| refused())?;
        Ok((bytes.pop().ok_or_else(refused)?, bytes))
    }
}

fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
    // A node that vanishes closes nothing.
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(&stream, KEEPALIVE)?;
    sockopt::set_tcp_keepcnt(&stream, 3)?;
    Ok(stream)
}

fn random() -> io::Result<[u8; 16]> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(io::Error::other)
}
