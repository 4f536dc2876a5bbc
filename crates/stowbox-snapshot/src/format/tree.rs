//! Folders and the contents of files.
//!
//! A large folder is cut into pages, and a large file into pieces, so that a small change to
//! either stores little.

use serde::{Deserialize, Serialize};

use super::blob::Blob;
use super::codec::{Decoder, put_string};

/// How deep folders may nest. It bounds recursion and the descriptors that a walk holds.
pub(crate) const MAX_DEPTH: usize = 256;

/// A reference to a folder's entries, with the totals of all that is beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tree {
    pub(crate) blob: Blob,
    /// Whether the blob lists pages instead of entries.
    pub(crate) paged: bool,
    pub(crate) files: u64,
    pub(crate) bytes: u64,
}

/// The entries of a folder from the name `first` up to the next page's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TreePage {
    pub(crate) first: Vec<u8>,
    /// Never itself paged.
    pub(crate) tree: Tree,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TreeEntry {
    /// One path component: not empty, `.` or `..`, and without `/` or NUL.
    pub(crate) name: Vec<u8>,
    pub(crate) mode: u32,
    pub(crate) modified: Time,
    pub(crate) node: TreeNode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time {
    pub(crate) seconds: i64,
    pub(crate) nanoseconds: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TreeNode {
    File(StoredContent),
    Folder(Tree),
    Link(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredContent {
    Empty,
    Whole(Blob),
    Pieces { list: Blob, size: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    Data(Blob),
    /// This many zero bytes, which are not stored.
    Hole(u64),
}

const EMPTY_FILE: u8 = 0;
const WHOLE_FILE: u8 = 1;
const PIECED_FILE: u8 = 2;
const FOLDER: u8 = 3;
const PAGED_FOLDER: u8 = 4;
const LINK: u8 = 5;

const DATA: u8 = 0;
const HOLE: u8 = 1;

impl Tree {
    fn encode(&self, out: &mut Vec<u8>) {
        self.blob.encode(out);
        out.extend(self.files.to_le_bytes());
        out.extend(self.bytes.to_le_bytes());
    }

    fn decode(input: &mut Decoder, paged: bool) -> Option<Self> {
        Some(Self { blob: Blob::decode(input)?, paged, files: input.u64()?, bytes: input.u64()? })
    }
}

impl TreePage {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        put_string(out, &self.first);
        self.tree.encode(out);
    }

    pub(crate) fn decode_all(bytes: &[u8]) -> Option<Vec<Self>> {
        let pages = Decoder(bytes).all(|input| {
            Some(Self { first: input.string()?.into(), tree: Tree::decode(input, false)? })
        })?;
        (!pages.is_empty() && pages.is_sorted_by(|a, b| a.first < b.first)).then_some(pages)
    }
}

impl TreeEntry {
    pub(crate) fn tree(&self) -> Option<&Tree> {
        if let TreeNode::Folder(tree) = &self.node { Some(tree) } else { None }
    }

    pub(crate) fn content(&self) -> Option<&StoredContent> {
        if let TreeNode::File(content) = &self.node { Some(content) } else { None }
    }

    /// Counts the files and links in this entry, and the bytes of those files.
    pub(crate) fn totals(&self) -> (u64, u64) {
        match &self.node {
            TreeNode::File(content) => (1, content.size()),
            TreeNode::Folder(tree) => (tree.files, tree.bytes),
            TreeNode::Link(_) => (1, 0),
        }
    }

    /// Finds a name among sorted entries.
    pub(crate) fn find<'a>(entries: &'a [Self], name: &[u8]) -> Option<&'a Self> {
        entries.get(entries.binary_search_by(|entry| entry.name[..].cmp(name)).ok()?)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        put_string(out, &self.name);
        out.extend(self.mode.to_le_bytes());
        out.extend(self.modified.seconds.to_le_bytes());
        out.extend(self.modified.nanoseconds.to_le_bytes());
        match &self.node {
            TreeNode::File(StoredContent::Empty) => out.push(EMPTY_FILE),
            TreeNode::File(StoredContent::Whole(blob)) => {
                out.push(WHOLE_FILE);
                blob.encode(out);
            }
            TreeNode::File(StoredContent::Pieces { list, size }) => {
                out.push(PIECED_FILE);
                list.encode(out);
                out.extend(size.to_le_bytes());
            }
            TreeNode::Folder(tree) => {
                out.push(if tree.paged { PAGED_FOLDER } else { FOLDER });
                tree.encode(out);
            }
            TreeNode::Link(target) => {
                out.push(LINK);
                put_string(out, target);
            }
        }
    }

    pub(crate) fn decode_all(bytes: &[u8]) -> Option<Vec<Self>> {
        let entries = Decoder(bytes).all(Self::decode)?;
        entries.is_sorted_by(|a, b| a.name < b.name).then_some(entries)
    }

    fn decode(input: &mut Decoder) -> Option<Self> {
        let name = input.string().filter(|name| is_component(name))?.into();
        let mode = input.u32().filter(|mode| *mode <= 0o7777)?;
        let seconds = input.u64()?.cast_signed();
        let nanoseconds = input.u32().filter(|count| *count < 1_000_000_000)?;
        let node = match input.u8()? {
            EMPTY_FILE => TreeNode::File(StoredContent::Empty),
            WHOLE_FILE => TreeNode::File(StoredContent::Whole(Blob::decode(input)?)),
            PIECED_FILE => TreeNode::File(StoredContent::Pieces {
                list: Blob::decode(input)?,
                size: input.u64()?,
            }),
            FOLDER => TreeNode::Folder(Tree::decode(input, false)?),
            PAGED_FOLDER => TreeNode::Folder(Tree::decode(input, true)?),
            LINK => TreeNode::Link(input.string()?.into()),
            _ => return None,
        };
        Some(Self { name, mode, modified: Time { seconds, nanoseconds }, node })
    }
}

fn is_component(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.iter().any(|byte| matches!(byte, b'/' | 0))
}

impl StoredContent {
    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Empty => 0,
            Self::Whole(blob) => blob.length.into(),
            Self::Pieces { size, .. } => *size,
        }
    }

    pub(crate) fn blob(&self) -> Option<&Blob> {
        match self {
            Self::Empty => None,
            Self::Whole(blob) | Self::Pieces { list: blob, .. } => Some(blob),
        }
    }
}

impl Piece {
    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Data(blob) => blob.length.into(),
            Self::Hole(size) => *size,
        }
    }

    pub(crate) fn blob(&self) -> Option<&Blob> {
        if let Self::Data(blob) = self { Some(blob) } else { None }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Data(blob) => {
                out.push(DATA);
                blob.encode(out);
            }
            Self::Hole(size) => {
                out.push(HOLE);
                out.extend(size.to_le_bytes());
            }
        }
    }

    /// Decodes the pieces of a file of `size` bytes.
    pub(crate) fn decode_all(bytes: &[u8], size: u64) -> Option<Vec<Self>> {
        let pieces = Decoder(bytes).all(|input| match input.u8()? {
            DATA => Blob::decode(input).map(Self::Data),
            HOLE => input.u64().map(Self::Hole),
            _ => None,
        })?;
        let total = pieces.iter().try_fold(0, |sum: u64, piece| sum.checked_add(piece.size()))?;
        (total == size).then_some(pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(names: &[&[u8]]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for name in names {
            let node = TreeNode::File(StoredContent::Empty);
            TreeEntry { name: name.to_vec(), mode: 0o644, modified: Time::default(), node }
                .encode(&mut bytes);
        }
        bytes
    }

    #[test]
    fn names_that_could_lead_out_of_a_folder_are_refused() {
        assert!(TreeEntry::decode_all(&encode(&[b"...", b"a", b"\xff"])).is_some());
        for name in [&b""[..], b".", b"..", b"../a", b"/a", b"a\0"] {
            assert_eq!(TreeEntry::decode_all(&encode(&[name])), None, "{name:?}");
        }
    }

    #[test]
    fn repeated_names_and_cut_entries_are_refused() {
        assert_eq!(TreeEntry::decode_all(&encode(&[b"a", b"a"])), None);
        let whole = encode(&[b"a"]);
        for length in 1..whole.len() {
            assert_eq!(TreeEntry::decode_all(&whole[..length]), None);
        }
    }
}
