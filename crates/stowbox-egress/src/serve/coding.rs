//! Decompresses and recompresses bodies piece by piece, so that they can be masked.

use std::io::{self, Write};
use std::mem::take;

use flate2::Compression;
use flate2::write::{GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder};
use hyper::HeaderMap;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue, TRANSFER_ENCODING};

use super::headers::list;

/// Deflate expands a thousandfold at most, so a piece of this size decodes to 4 MB at most.
const COMPRESSED_PIECE_BYTES: usize = 4 << 10;

/// Narrows the codings that a request accepts to those that the proxy can read.
pub(super) fn accept_only_checkable(headers: &mut HeaderMap) {
    if headers.contains_key(ACCEPT_ENCODING) {
        let mut accepted = list(headers, ACCEPT_ENCODING);
        accepted.retain(|item| {
            matches!(item.split([';', ' ']).next(), Some("gzip" | "deflate" | "identity"))
        });
        let value = HeaderValue::try_from(accepted.join(", ")).ok().filter(|it| !it.is_empty());
        headers.insert(ACCEPT_ENCODING, value.unwrap_or(HeaderValue::from_static("identity")));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coding {
    Identity,
    Gzip,
    Deflate,
}

impl Coding {
    pub(super) fn of(headers: &HeaderMap) -> io::Result<Self> {
        let mut codings = list(headers, CONTENT_ENCODING);
        codings.extend(list(headers, TRANSFER_ENCODING));
        codings.retain(|coding| coding != "identity" && coding != "chunked");
        match codings.join(",").as_str() {
            "" => Ok(Self::Identity),
            "gzip" | "x-gzip" => Ok(Self::Gzip),
            "deflate" => Ok(Self::Deflate),
            _ => {
                Err(io::Error::other("it is compressed with something other than gzip or deflate"))
            }
        }
    }

    /// Returns how much to decode at a time.
    pub(super) fn piece_bytes(self) -> usize {
        if self == Self::Identity { usize::MAX } else { COMPRESSED_PIECE_BYTES }
    }

    pub(super) fn decoder(self) -> Option<Box<dyn Coder>> {
        match self {
            Self::Identity => None,
            Self::Gzip => Some(Box::new(MultiGzDecoder::new(Vec::new()))),
            Self::Deflate => Some(Box::new(ZlibDecoder::new(Vec::new()))),
        }
    }

    /// Returns a fast encoder: the result only crosses loopback, so its size does not matter.
    pub(super) fn encoder(self) -> Option<Box<dyn Coder>> {
        match self {
            Self::Identity => None,
            Self::Gzip => Some(Box::new(GzEncoder::new(Vec::new(), Compression::fast()))),
            Self::Deflate => Some(Box::new(ZlibEncoder::new(Vec::new(), Compression::fast()))),
        }
    }
}

/// A compressor or decompressor that flushes after every input.
pub(super) trait Coder: Send {
    fn push(&mut self, input: &[u8]) -> io::Result<Vec<u8>>;
    fn end(&mut self) -> io::Result<Vec<u8>>;
}

macro_rules! impl_coder {
    ($($writer:ident),*) => {$(
        impl Coder for $writer<Vec<u8>> {
            fn push(&mut self, input: &[u8]) -> io::Result<Vec<u8>> {
                if !input.is_empty() {
                    self.write_all(input)?;
                    self.flush()?;
                }
                Ok(take(self.get_mut()))
            }

            fn end(&mut self) -> io::Result<Vec<u8>> {
                self.try_finish()?;
                Ok(take(self.get_mut()))
            }
        }
    )*};
}

impl_coder!(MultiGzDecoder, ZlibDecoder, GzEncoder, ZlibEncoder);
