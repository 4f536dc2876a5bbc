//! Content digests.

use std::fmt::{self, Display};
use std::io::{self, Read};

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use serde::Deserialize;
use stowbox_util::to_hex;

use crate::error::{Error, Result};

/// `sha256:` or `sha512:` and a hash. Its form is checked, so it is safe in a path or a URL.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Digest(String);

impl Digest {
    pub(crate) fn of(content: impl Read) -> io::Result<Self> {
        Hashing::new(content, &SHA256).finish()
    }

    /// Returns the algorithm's name and the hash.
    pub(crate) fn parts(&self) -> (&str, &str) {
        self.0.split_once(':').unwrap_or_default()
    }

    /// Wraps `content` in a hasher of this digest's algorithm.
    pub(crate) fn watch<R>(&self, content: R) -> Hashing<R> {
        Hashing::new(content, if self.parts().0 == "sha512" { &SHA512 } else { &SHA256 })
    }

    pub(crate) fn expect(&self, found: &Self) -> Result<()> {
        match self == found {
            true => Ok(()),
            false => Err(Error::unusable(format_args!("{self} arrived with the digest {found}"))),
        }
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (algorithm, hash) = text.split_once(':').unwrap_or_default();
        let is_hex = hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        match (algorithm, hash.len()) {
            ("sha256", 64) | ("sha512", 128) if is_hex => Ok(Self(text)),
            _ => Err(format!("{text:?} is not a digest such as sha256:HASH")),
        }
    }
}

impl Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Hashes what is read through it.
pub(crate) struct Hashing<R> {
    content: R,
    context: Context,
}

impl<R> Hashing<R> {
    fn new(content: R, algorithm: &'static Algorithm) -> Self {
        Self { content, context: Context::new(algorithm) }
    }
}

impl<R: Read> Hashing<R> {
    /// Reads what is left, and returns the digest of it all.
    pub(crate) fn finish(mut self) -> io::Result<Digest> {
        io::copy(&mut self, &mut io::sink())?;
        let algorithm = if self.context.algorithm() == &SHA512 { "sha512" } else { "sha256" };
        Ok(Digest(format!("{algorithm}:{}", to_hex(self.context.finish().as_ref()))))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.context.update(&buffer[..count]);
        Ok(count)
    }
}

/// Hashes `parts` into the name of a file or folder in the store.
pub(crate) fn key(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_le_bytes());
        context.update(part.as_ref());
    }
    to_hex(&context.finish().as_ref()[..16])
}
