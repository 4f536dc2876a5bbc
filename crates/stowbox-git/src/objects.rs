//! Streams objects out of the run's repository.

use std::io::{self, BufRead, BufReader, Read};

use crate::process::Runnable;
use crate::text::revisions;
use crate::{Oid, Result, RunRepo};

pub(crate) struct Object<'a> {
    pub(crate) oid: &'a Oid,
    pub(crate) kind: &'a str,
    pub(crate) size: u64,
    pub(crate) content: &'a mut dyn Read,
}

/// Streams each object to `visit`, in order, from one process.
pub(crate) fn read_objects(
    repo: &RunRepo,
    oids: &[Oid],
    mut visit: impl FnMut(Object<'_>) -> io::Result<()>,
) -> Result<()> {
    if oids.is_empty() {
        return Ok(());
    }
    let mut batch = repo.git(&["cat-file", "--batch", "--buffer"]).start(revisions(oids, []))?;
    let mut output = BufReader::with_capacity(64 << 10, &mut batch);
    let mut read_one = |oid| {
        let mut header = String::new();
        output.read_line(&mut header)?;
        let mut fields = header.split_whitespace().skip(1);
        let (Some(kind), Some(Ok(size))) = (fields.next(), fields.next().map(str::parse::<u64>))
        else {
            return Err(io::Error::other(format!("object {oid} is unreadable")));
        };
        let mut content = output.by_ref().take(size);
        visit(Object { oid, kind, size, content: &mut content })?;
        io::copy(&mut content, &mut io::sink())?;
        output.read_exact(&mut [0])
    };
    oids.iter().try_for_each(&mut read_one).map_err(|source| batch.interrupted(source))?;
    batch.finish()?.success().map(drop)
}

/// Returns the values of a commit's header `name`, which ends with its space.
pub(crate) fn commit_headers<'a>(raw: &'a [u8], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let lines = raw.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty());
    lines.filter_map(|line| line.strip_prefix(name.as_bytes()))
}

pub(crate) fn commit_message(raw: &[u8]) -> &[u8] {
    memchr::memmem::find(raw, b"\n\n").map_or(&[], |end| &raw[end + 2..])
}
