//! Notes inside a workspace which secrets it has had, for a machine whose database lacks them.
//!
//! A tag is two bytes of a value's hash: enough to miss a value by, and too few to find it by.

use std::collections::BTreeSet;
use std::io::Read;

use stowbox_files::Root;
use stowbox_model::error::{Cannot, Result};

use super::workspace::{SECRET_TAGS, Workspace};
use crate::state::home::read_at_most;

/// The tags follow this header.
pub(crate) const HEADER: &[u8] = b"stowbox secret tags 1\n";
/// Room for every tag there is.
pub(crate) const MAX_BYTES: u64 = 132 << 10;

pub(crate) fn of(value: &str) -> [u8; 2] {
    let [first, second, ..] = *blake3::hash(value.as_bytes()).as_bytes();
    [first, second]
}

pub(crate) fn parse(file: &[u8]) -> BTreeSet<[u8; 2]> {
    let tags = file.strip_prefix(HEADER).unwrap_or_default();
    tags.chunks_exact(2).map(|tag| [tag[0], tag[1]]).collect()
}

/// Returns a workspace's tags.
pub(crate) fn read(workspace: &Workspace) -> Result<BTreeSet<[u8; 2]>> {
    let Ok(file) = workspace.open(Root::Data)?.read(SECRET_TAGS) else {
        return Ok(BTreeSet::new());
    };
    let bytes = read_at_most(file, MAX_BYTES).cannot(format_args!("read /data/{SECRET_TAGS}"))?;
    Ok(parse(&bytes))
}

/// Adds the tags of `values` to a workspace's.
pub(crate) fn add<'a>(
    workspace: &Workspace,
    values: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let new: BTreeSet<_> = values.map(|value| of(value)).collect();
    if new.is_empty() {
        return Ok(());
    }
    let earlier = read(workspace)?;
    if !new.is_subset(&earlier) {
        let tags: Vec<_> = earlier.union(&new).flatten().copied().collect();
        workspace.open(Root::Data)?.put(SECRET_TAGS, HEADER.chain(&tags[..]))?;
    }
    Ok(())
}
