//! The pkt-lines of a push: the advertisement, the commands and the report.

use std::io::{self, Read};

use super::http::malformed;
use crate::Oid;
use crate::names::Format;
use crate::refs::Refs;

const FLUSH: &[u8] = b"0000";
const MAX_PAYLOAD: usize = 65_515;
const MAX_LINES: usize = 10_000;
const MAX_LINE: usize = 4096;

/// Neither `push-options` nor `push-cert` is offered. `delete-refs` is, so that a deletion is
/// refused with a reason.
const CAPABILITIES: &str = "report-status side-band-64k delete-refs ofs-delta quiet agent=stowbox";

fn packet(payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    [format!("{:04x}", payload.len() + 4).as_bytes(), payload].concat()
}

pub(super) fn service_header(service: &str) -> Vec<u8> {
    [&packet(format!("# service={service}\n")), FLUSH].concat()
}

pub(super) fn advertisement(refs: &Refs, format: Format) -> Vec<u8> {
    let public = refs.0.iter().filter(|(name, _)| !name.starts_with("refs/stowbox/"));
    let mut lines = public.map(|(name, oid)| format!("{oid} {name}"));
    let first = lines.next().unwrap_or_else(|| format!("{} capabilities^{{}}", format.zero()));
    let mut body = service_header("git-receive-pack");
    body.extend(packet(format!("{first}\0{CAPABILITIES} object-format={}\n", format.name())));
    body.extend(lines.flat_map(|line| packet(line + "\n")));
    [&body, FLUSH].concat()
}

/// A request to update one ref. `None` means that the ref does not exist.
pub(super) struct Command {
    pub(super) old: Option<Oid>,
    pub(super) new: Option<Oid>,
    pub(super) name: Vec<u8>,
}

/// The part of a push that precedes its pack.
#[derive(Default)]
pub(super) struct Push {
    pub(super) commands: Vec<Command>,
    capabilities: Vec<String>,
}

impl Push {
    pub(super) fn read(body: &mut impl Read) -> io::Result<Self> {
        let mut push = Self::default();
        for _ in 0..MAX_LINES {
            let Some(line) = read_line(body)? else { return Ok(push) };
            if line.starts_with(b"shallow ") {
                continue;
            }
            let mut halves = line.trim_ascii_end().splitn(2, |byte| *byte == 0);
            let fields: Vec<_> =
                halves.next().unwrap_or_default().splitn(3, |byte| *byte == b' ').collect();
            let [old, new, name] = fields[..] else {
                return Err(malformed("a push command is malformed"));
            };
            push.commands.push(Command {
                old: Oid::parse(old),
                new: Oid::parse(new),
                name: name.to_vec(),
            });
            if let Some(capabilities) = halves.next() {
                push.capabilities =
                    String::from_utf8_lossy(capabilities).split(' ').map(Into::into).collect();
            }
        }
        Err(malformed("a push may name 10,000 refs at most"))
    }

    pub(super) fn uses(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|chosen| chosen == capability)
    }

    /// Builds the response: `notes` for the user, then each command's status.
    pub(super) fn report(&self, notes: &[String], refusals: &[Option<String>]) -> Vec<u8> {
        let mut status = packet("unpack ok\n");
        for (Command { name, .. }, refusal) in self.commands.iter().zip(refusals) {
            status.extend(packet(match refusal {
                None => [b"ok ", &name[..], b"\n"].concat(),
                Some(why) => {
                    let why = &why[..why.floor_char_boundary(MAX_LINE)];
                    [b"ng ", &name[..], b" ", why.as_bytes(), b"\n"].concat()
                }
            }));
        }
        status.extend(FLUSH);
        if !self.uses("side-band-64k") {
            return status;
        }
        let notes: String = notes.iter().map(|note| format!("{note}\n")).collect();
        let bands = [(2, notes.as_bytes()), (1, &status)];
        let framed = bands.iter().flat_map(|(band, bytes)| {
            bytes.chunks(MAX_PAYLOAD).flat_map(|chunk| packet([&[*band], chunk].concat()))
        });
        framed.chain(FLUSH.iter().copied()).collect()
    }
}

/// Reads one line, or `None` at a flush.
fn read_line(body: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut digits = [0; 4];
    body.read_exact(&mut digits)?;
    match usize::from_str_radix(&String::from_utf8_lossy(&digits), 16) {
        Ok(0) => Ok(None),
        Ok(length @ 5..=MAX_LINE) => {
            let mut line = vec![0; length - 4];
            body.read_exact(&mut line).map(|()| Some(line))
        }
        _ => Err(malformed("a packet line has a bad length")),
    }
}
