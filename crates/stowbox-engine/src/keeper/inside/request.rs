//! What a program inside the sandbox asks of its keeper, over a loopback port.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};

use stowbox_model::error::{Cannot, Result};

pub(crate) const REQUEST_PORT: u16 = 61082;
/// A hook's report holds the whole result of its tool call.
pub(crate) const MAX_REQUEST_BYTES: u64 = 16 << 20;

pub(crate) const TOOL_CALL_ENDED: u8 = b't';
pub(crate) const PROPOSE_LEARNING: u8 = b'l';
pub(crate) const PREPARE_ROOT: u8 = b'r';

/// Passes on an agent's report of a tool call, and returns when the checkpoint for it is taken.
pub fn tool_call_ended(report: impl Read) -> Result<()> {
    ask(TOOL_CALL_ENDED, report).map(drop)
}

/// Proposes a learning for the sandbox's project, and returns its id.
pub fn propose_learning(text: &str) -> Result<String> {
    ask(PROPOSE_LEARNING, text.as_bytes())
}

pub(super) fn ask(kind: u8, text: impl Read) -> Result<String> {
    let exchange = || -> io::Result<Result<String>> {
        let mut keeper = TcpStream::connect((Ipv4Addr::LOCALHOST, REQUEST_PORT))?;
        keeper.write_all(&[kind])?;
        io::copy(&mut text.take(MAX_REQUEST_BYTES), &mut keeper)?;
        keeper.shutdown(Shutdown::Write)?;
        Ok(serde_json::from_reader(io::BufReader::new(keeper))?)
    };
    exchange().cannot("reach the sandbox's keeper")?
}
