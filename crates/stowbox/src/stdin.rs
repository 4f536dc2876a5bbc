//! This process's stdin, read to its real end.

use std::io::{self, ErrorKind, Read};

use rustix::event::{PollFd, PollFlags, poll};
use stowbox_engine::{Cannot, Error, Result};
use stowbox_util::text::decode;

const MAX_TEXT_BYTES: u64 = 8 << 20;

/// Stdin that blocks even under `O_NONBLOCK`, which another program that shares it may have set.
pub(crate) struct Stdin;

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut stdin = io::stdin();
        loop {
            match stdin.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                other => return other,
            }
        }
    }
}

/// Returns `text`, or all of stdin if it is `-`, since an argument holds at most 128 KiB. `noun` says
/// what the text is.
pub(crate) fn text_or_stdin(noun: &str, text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    let (action, mut bytes) = (format!("read the {noun} from stdin"), Vec::new());
    Stdin.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes).cannot(&action)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(Error::invalid(format_args!(
            "the {noun} is over the limit of {MAX_TEXT_BYTES} bytes"
        )));
    }
    Ok(decode(&bytes).cannot(action)?.into_owned())
}
