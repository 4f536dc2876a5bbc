//! Finds the blobs that heads depend on.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use rayon::prelude::*;

use super::reader::Reader;
use crate::error::{Error, Result};
use crate::format::blob::{Blob, PackId};
use crate::format::head::{Head, Record};
use crate::format::tree::{Content, Entry, MAX_DEPTH, Node, Piece, Tree};
use crate::threads::{into_inner, lock};

/// A growing set of reachable blobs. What is in the set already is not walked again.
///
/// Its methods work in parallel, so they are called inside a thread pool.
pub(crate) struct Reach<'a> {
    reader: &'a Reader,
    blobs: Mutex<HashSet<Blob>>,
    /// Why lists in missing or damaged packs could not be followed.
    faults: Mutex<Vec<Error>>,
}

/// Reachable blobs, sorted, by their pack.
pub(crate) type Live = BTreeMap<PackId, Vec<Blob>>;

impl<'a> Reach<'a> {
    pub(crate) fn new(reader: &'a Reader) -> Self {
        Self { reader, blobs: Mutex::default(), faults: Mutex::default() }
    }

    /// Adds what a head needs. What it shares with `base` may be left out, unread.
    pub(crate) fn add_head(&self, head: &Head, base: Option<&Tree>) -> Result<()> {
        match &head.record {
            Record::Checkpoint(saved) => self.add_tree(&saved.tree, base),
            Record::Attachment { content, .. } => self.tolerate(self.content(content, None)),
        }
    }

    pub(crate) fn add_tree(&self, tree: &Tree, base: Option<&Tree>) -> Result<()> {
        self.tolerate(self.tree(tree, base, 0))
    }

    /// Returns the set, and the reasons why it may be incomplete.
    pub(crate) fn finish_partly(self) -> (Live, Vec<Error>) {
        let mut live = Live::new();
        for blob in into_inner(self.blobs) {
            live.entry(blob.pack).or_default().push(blob);
        }
        live.values_mut().for_each(|blobs| blobs.sort_unstable());
        (live, into_inner(self.faults))
    }

    /// Returns the set if it is complete.
    pub(crate) fn finish(self) -> Result<Live> {
        let (live, mut faults) = self.finish_partly();
        faults.pop().map_or(Ok(live), Err)
    }

    fn tolerate(&self, result: Result<()>) -> Result<()> {
        match result {
            Err(error) if error.is_bad_pack() => lock(&self.faults).push(error),
            other => other?,
        }
        Ok(())
    }

    fn is_new(&self, blob: &Blob) -> bool {
        lock(&self.blobs).insert(*blob)
    }

    fn tree(&self, tree: &Tree, base: Option<&Tree>, depth: usize) -> Result<()> {
        if base == Some(tree) || !self.is_new(&tree.blob) {
            return Ok(());
        }
        if depth > MAX_DEPTH + 1 {
            return Err(tree.blob.pack.damaged());
        }
        let (pages, base_pages) = self.reader.differing_pages(Some(tree), base)?;
        let base_entries = self.reader.entries_of(&base_pages)?;
        pages.par_iter().try_for_each(|page| {
            if tree.paged && !self.is_new(&page.blob) {
                return Ok(());
            }
            self.tolerate(self.reader.entries(page).and_then(|entries| {
                entries.par_iter().try_for_each(|entry| {
                    let base = Entry::find(&base_entries, &entry.name);
                    self.tolerate(match &entry.node {
                        Node::File(content) => self.content(content, base.and_then(Entry::content)),
                        Node::Folder(tree) => {
                            self.tree(tree, base.and_then(Entry::tree), depth + 1)
                        }
                        Node::Link(_) => Ok(()),
                    })
                })
            }))
        })
    }

    fn content(&self, content: &Content, base: Option<&Content>) -> Result<()> {
        let is_new = base != Some(content) && content.blob().is_some_and(|blob| self.is_new(blob));
        if is_new && matches!(content, Content::Pieces { .. }) {
            let base = base.map(|base| self.reader.pieces(base)).transpose()?.unwrap_or_default();
            let base: HashSet<_> = base.iter().filter_map(Piece::blob).collect();
            let pieces = self.reader.pieces(content)?;
            let blobs = pieces.iter().filter_map(Piece::blob).filter(|blob| !base.contains(blob));
            lock(&self.blobs).extend(blobs);
        }
        Ok(())
    }
}
