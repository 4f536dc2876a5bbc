//! References to stored bytes.
//!
//! A reference says both what the bytes are and where they are. So a reader needs no index, and
//! opening one workspace costs the same however much else the store holds.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use stowbox_util::to_hex;

use super::codec::{self, Decoder};
use crate::error::Error;

pub(crate) type Hash = [u8; 32];

pub(crate) fn hash(bytes: &[u8]) -> Hash {
    blake3::hash(bytes).into()
}

/// A pack's name, which is random because references to a pack are made before it is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PackId([u8; 16]);

impl PackId {
    pub(crate) fn random() -> Self {
        Self(codec::random())
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        codec::from_hex(name)?.try_into().ok().map(Self)
    }

    pub(crate) fn damaged(self) -> Error {
        Error::DamagedPack { pack: self.to_string() }
    }

    pub(crate) fn missing(self) -> Error {
        Error::MissingPack { pack: self.to_string() }
    }
}

impl fmt::Display for PackId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&to_hex(&self.0))
    }
}

/// A run of bytes in a block of a pack. References sort in the order of storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Blob {
    pub(crate) pack: PackId,
    pub(crate) block: u32,
    pub(crate) offset: u32,
    pub(crate) length: u32,
    pub(crate) hash: Hash,
}

impl Blob {
    pub(crate) const ENCODED_SIZE: usize = 60;

    /// Returns where the bytes lie in their uncompressed block.
    pub(crate) fn range(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.length as usize
    }

    pub(crate) fn is_intact_in(&self, block: &[u8]) -> bool {
        block.get(self.range()).is_some_and(|bytes| hash(bytes) == self.hash)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.hash);
        out.extend(self.pack.0);
        for number in [self.block, self.offset, self.length] {
            out.extend(number.to_le_bytes());
        }
    }

    pub(crate) fn decode(input: &mut Decoder) -> Option<Self> {
        Some(Self {
            hash: input.array()?,
            pack: PackId(input.array()?),
            block: input.u32()?,
            offset: input.u32()?,
            length: input.u32()?,
        })
    }
}

impl From<Blob> for String {
    fn from(blob: Blob) -> Self {
        let mut bytes = Vec::new();
        blob.encode(&mut bytes);
        to_hex(&bytes)
    }
}

impl TryFrom<String> for Blob {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = codec::from_hex(&text).filter(|bytes| bytes.len() == Self::ENCODED_SIZE);
        bytes.and_then(|bytes| Self::decode(&mut Decoder(&bytes))).ok_or("not a blob reference")
    }
}
