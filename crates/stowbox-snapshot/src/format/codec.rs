//! Little-endian numbers, counted strings, and reading hexadecimal.

/// Reads fields off the front of a slice. Each method gives `None` if too few bytes are left.
pub(crate) struct Decoder<'a>(pub(crate) &'a [u8]);

impl<'a> Decoder<'a> {
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub(crate) fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()? as usize;
        self.0.split_off(..length)
    }

    /// Reads items until no bytes are left.
    pub(crate) fn all<T>(mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.0.is_empty() {
            items.push(item(&mut self)?);
        }
        Some(items)
    }
}

/// Narrows the length of something that the format's limits keep far below 4 GiB.
pub(crate) fn length(length: usize) -> u32 {
    u32::try_from(length).expect("blobs, blocks and names are limited in size")
}

pub(crate) fn put_string(out: &mut Vec<u8>, string: &[u8]) {
    out.extend(length(string.len()).to_le_bytes());
    out.extend(string);
}

pub(crate) fn from_hex(text: &str) -> Option<Vec<u8>> {
    let starts = (0..text.len()).step_by(2);
    starts.map(|start| u8::from_str_radix(text.get(start..start + 2)?, 16).ok()).collect()
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux always has random bytes");
    bytes
}
