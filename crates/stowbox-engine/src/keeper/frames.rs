//! How a caller and the helper that works on files talk: frames of a length and that many bytes.
//!
//! A frame holds JSON, or part of a file's content, which an empty frame ends.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The helper runs in the sandbox, so what it announces is not believed past this.
const LONGEST: u32 = 32 << 20;
pub(crate) const CHUNK_BYTES: usize = 256 << 10;

pub(crate) fn write(to: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
    to.write_all(&[&length.to_le_bytes(), bytes].concat())
}

pub(crate) fn read(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length);
    if length > LONGEST {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is too long"));
    }
    let mut bytes = vec![0; length as usize];
    from.read_exact(&mut bytes).map(|()| bytes)
}

pub(crate) fn send(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    write(to, &serde_json::to_vec(message)?)
}

pub(crate) fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    Ok(serde_json::from_slice(&read(from)?)?)
}

/// Sends all of `content`, but not its end. The inner error is one of reading it.
pub(crate) fn send_content(
    to: &mut impl Write,
    content: &mut impl Read,
) -> io::Result<io::Result<()>> {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match content.read(&mut buffer) {
            Ok(0) => return Ok(Ok(())),
            Ok(count) => write(to, &buffer[..count])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Ok(Err(error)),
        }
    }
}
