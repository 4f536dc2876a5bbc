//! Finds the blobs that heads depend on.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use rayon::prelude::*;
use stowbox_util::{into_inner, lock};

use super::reader::BlobReader;
use crate::error::{Error, Result};
use crate::format::blob::{Blob, PackId};
use crate::format::head::{Head, HeadRecord};
use crate::format::tree::{MAX_DEPTH, Piece, StoredContent, Tree, TreeEntry, TreeNode};
use crate::progress::ProgressCallback;
use crate::threads;

/// A growing set of reachable blobs. What is in the set already is not walked again.
///
/// The methods run in parallel, so they must be called inside a thread pool.
pub(crate) struct ReachableBlobs<'a> {
    reader: &'a BlobReader,
    blobs: Mutex<HashSet<Blob>>,
    /// The errors from missing or damaged packs, whose lists could not be followed.
    faults: Mutex<Vec<Error>>,
}

/// Reachable blobs, sorted, by their pack.
pub(crate) type LiveBlobs = BTreeMap<PackId, Vec<Blob>>;

impl<'a> ReachableBlobs<'a> {
    pub(crate) fn new(reader: &'a BlobReader) -> Self {
        Self { reader, blobs: Mutex::default(), faults: Mutex::default() }
    }

    /// Adds the blobs that a head needs. Those shared with `base` may be left out, unread.
    pub(crate) fn add_head(&self, head: &Head, base: Option<&Tree>) -> Result<()> {
        match &head.record {
            HeadRecord::Checkpoint(saved) => self.add_tree(&saved.tree, base),
            HeadRecord::Attachment { content, .. } => self.tolerate(self.content(content, None)),
        }
    }

    pub(crate) fn add_tree(&self, tree: &Tree, base: Option<&Tree>) -> Result<()> {
        self.tolerate(self.tree(tree, base, 0))
    }

    /// Returns the set, and the errors that may have left it incomplete.
    pub(crate) fn finish_partly(self) -> (LiveBlobs, Vec<Error>) {
        let mut live = LiveBlobs::new();
        for blob in into_inner(self.blobs) {
            live.entry(blob.pack).or_default().push(blob);
        }
        live.values_mut().for_each(|blobs| blobs.sort_unstable());
        (live, into_inner(self.faults))
    }

    /// Returns the set if it is complete.
    pub(crate) fn finish(self) -> Result<LiveBlobs> {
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
                    let base = TreeEntry::find(&base_entries, &entry.name);
                    self.tolerate(match &entry.node {
                        TreeNode::File(content) => {
                            self.content(content, base.and_then(TreeEntry::content))
                        }
                        TreeNode::Folder(tree) => {
                            self.tree(tree, base.and_then(TreeEntry::tree), depth + 1)
                        }
                        TreeNode::Link(_) => Ok(()),
                    })
                })
            }))
        })
    }

    fn content(&self, content: &StoredContent, base: Option<&StoredContent>) -> Result<()> {
        let is_new = base != Some(content) && content.blob().is_some_and(|blob| self.is_new(blob));
        if is_new && matches!(content, StoredContent::Pieces { .. }) {
            let base = base.map(|base| self.reader.pieces(base)).transpose()?.unwrap_or_default();
            let base: HashSet<_> = base.iter().filter_map(Piece::blob).collect();
            let pieces = self.reader.pieces(content)?;
            let blobs = pieces.iter().filter_map(Piece::blob).filter(|blob| !base.contains(blob));
            lock(&self.blobs).extend(blobs);
        }
        Ok(())
    }
}

impl BlobReader {
    /// Downloads the packs of a tree that this machine lacks.
    pub(crate) fn download_tree(
        &self,
        tree: &Tree,
        progress: &Option<ProgressCallback>,
    ) -> Result<()> {
        let reachable = ReachableBlobs::new(self);
        threads::on_network(|| reachable.add_tree(tree, None))?;
        self.download(reachable.finish()?.into_keys(), progress)
    }
}
