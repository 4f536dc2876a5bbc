//! Compares two snapshots, reading only the folders that differ.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Kind, Snapshot};
use crate::error::{Error, Result};
use crate::folders::{as_bytes, as_path};
use crate::format::tree::{MAX_DEPTH, Tree, TreeEntry, TreeNode};
use crate::packs::content::ContentReader;

/// Larger files get no patch.
const MAX_PATCHED_SIZE: u64 = 2 << 20;
/// After this long, a file's patch is correct but may not be the shortest.
const PATCH_EFFORT: Duration = Duration::from_secs(2);

/// A path that differs between two snapshots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Change {
    /// The path, starting with its root's name.
    #[serde(serialize_with = "crate::folders::serialize_lossily")]
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// What happened to it.
    pub status: ChangeStatus,
    /// What it is, or was if it is deleted.
    pub kind: Kind,
}

/// What happened to a path. One that changed its kind is deleted and then added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeStatus {
    /// Only the later snapshot has it.
    Added,
    /// Its content or mode differs.
    Modified,
    /// Only the earlier snapshot has it.
    Deleted,
}

/// The two states of a path, which are of one kind. At least one is there.
#[derive(Clone, Copy)]
struct Pair<'a> {
    old: Option<&'a TreeEntry>,
    new: Option<&'a TreeEntry>,
}

type PathFilter<'a> = &'a dyn Fn(&Path) -> bool;
type OnChange<'a> = dyn FnMut(Change, Pair) -> Result<()> + 'a;

impl Snapshot {
    /// Lists the changes to the paths that are `wanted`, in order. With no `earlier`, all are new.
    ///
    /// A modification time alone is no change. An added or deleted folder is listed only if it
    /// is empty; otherwise its contents stand for it.
    pub fn changes_since(&self, earlier: Option<&Self>, wanted: PathFilter) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        self.compare(earlier, &mut |change, _| {
            let shown = Change { path: (self.name_filter)(&change.path), ..change };
            changes.extend(wanted(&change.path).then_some(shown));
            Ok(())
        })?;
        Ok(changes)
    }

    /// Streams what [`Self::changes_since`] lists as a git patch. Large and binary files are named.
    pub fn patch_since(
        &self,
        earlier: Option<&Self>,
        wanted: PathFilter,
        out: &mut dyn Write,
    ) -> Result<()> {
        self.compare(earlier, &mut |change, pair| {
            if change.kind == Kind::Folder || !wanted(&change.path) {
                return Ok(());
            }
            let patch = self.file_patch(&(self.name_filter)(&change.path), pair)?;
            out.write_all(&patch).map_err(|source| Error::Output { source })
        })
    }

    fn compare(&self, earlier: Option<&Self>, report: &mut OnChange) -> Result<()> {
        let earlier = earlier.map(|snapshot| &snapshot.tree);
        self.compare_folders(Path::new(""), earlier, Some(&self.tree), 0, report)
    }

    fn compare_folders(
        &self,
        folder: &Path,
        old: Option<&Tree>,
        new: Option<&Tree>,
        depth: usize,
        report: &mut OnChange,
    ) -> Result<()> {
        let Some(either) = new.or(old).filter(|_| old != new) else { return Ok(()) };
        if depth > MAX_DEPTH + 1 {
            return Err(either.blob.pack.damaged());
        }
        let (old, new) = self.reader.differing_pages(old, new)?;
        let (old, new) = (self.reader.entries_of(&old)?, self.reader.entries_of(&new)?);
        let mut names: Vec<_> = old.iter().chain(&new).map(|entry| &entry.name[..]).collect();
        names.sort();
        names.dedup();
        for name in names {
            let path = folder.join(as_path(name));
            let (old, new) = (TreeEntry::find(&old, name), TreeEntry::find(&new, name));
            if old.map(Kind::of) == new.map(Kind::of) {
                self.compare_entries(&path, Pair { old, new }, depth, report)?;
            } else {
                self.compare_entries(&path, Pair { old, new: None }, depth, report)?;
                self.compare_entries(&path, Pair { old: None, new }, depth, report)?;
            }
        }
        Ok(())
    }

    fn compare_entries(
        &self,
        path: &Path,
        pair: Pair,
        depth: usize,
        report: &mut OnChange,
    ) -> Result<()> {
        let is_leaf = |entry: &TreeEntry| entry.tree().is_none_or(|tree| tree.blob.length == 0);
        let (entry, status, is_listed) = match (pair.old, pair.new) {
            (None, None) => return Ok(()),
            (None, Some(new)) => (new, ChangeStatus::Added, is_leaf(new)),
            (Some(old), None) => (old, ChangeStatus::Deleted, is_leaf(old)),
            (Some(old), Some(new)) => {
                (new, ChangeStatus::Modified, old.mode != new.mode || !self.same_data(old, new)?)
            }
        };
        if is_listed && depth > 0 {
            report(Change { path: path.into(), status, kind: Kind::of(entry) }, pair)?;
        }
        let (old, new) = (pair.old.and_then(TreeEntry::tree), pair.new.and_then(TreeEntry::tree));
        self.compare_folders(path, old, new, depth + 1, report)
    }

    fn same_data(&self, old: &TreeEntry, new: &TreeEntry) -> Result<bool> {
        match (&old.node, &new.node) {
            (TreeNode::File(old), TreeNode::File(new)) => self.reader.same_content(old, new),
            (TreeNode::Folder(_), TreeNode::Folder(_)) => Ok(true),
            (old, new) => Ok(old == new),
        }
    }

    fn file_patch(&self, path: &Path, Pair { old, new }: Pair) -> Result<Vec<u8>> {
        let (a, b) = (quoted("a/", path), quoted("b/", path));
        let mut header = format!("diff --git {a} {b}\n");
        let mode =
            |entry: &TreeEntry| entry.content().map_or(0o120_000, |_| 0o100_000 | entry.mode);
        header += &match (old.map(mode), new.map(mode)) {
            (None, Some(new)) => format!("new file mode {new:o}\n"),
            (Some(old), None) => format!("deleted file mode {old:o}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
            _ => String::new(),
        };
        if let Some((old, new)) = old.zip(new)
            && self.same_data(old, new)?
        {
            return Ok(header.into_bytes());
        }
        let (a, b) = (old.map_or("/dev/null", |_| &a), new.map_or("/dev/null", |_| &b));
        let (Some(old), Some(new)) = (self.text(old)?, self.text(new)?) else {
            return Ok(format!("{header}Binary files {a} and {b} differ\n").into_bytes());
        };
        // Only `\n` ends a line, as for git and patch.
        let lines = |text| <[u8]>::split_inclusive(text, |byte| *byte == b'\n').collect::<Vec<_>>();
        let (old, new) = (lines(&old), lines(&new));
        let diff = similar::TextDiff::configure()
            .timeout(PATCH_EFFORT)
            .newline_terminated(true)
            .diff_slices(&old, &new);
        let mut patch = header.into_bytes();
        if old != new {
            patch.extend(format!("--- {a}\n+++ {b}\n").bytes());
        }
        // Written as a whole, the diff would replace bytes that are not UTF-8.
        for hunk in diff.unified_diff().iter_hunks() {
            hunk.to_writer(&mut patch).map_err(|source| Error::Output { source })?;
        }
        Ok(patch)
    }

    /// Returns what a patch shows of an entry, unless it is large or binary.
    fn text(&self, entry: Option<&TreeEntry>) -> Result<Option<Vec<u8>>> {
        Ok(match entry.map(|entry| &entry.node) {
            Some(TreeNode::File(content)) if content.size() > MAX_PATCHED_SIZE => None,
            Some(TreeNode::File(content)) => {
                let stream = ContentReader::new(&self.reader, self.reader.pieces(content)?, None);
                let mut bytes = Vec::new();
                (self.filter)(Box::new(stream))
                    .read_to_end(&mut bytes)
                    .map_err(ContentReader::cause)?;
                Some(bytes).filter(|bytes| !bytes.contains(&0))
            }
            Some(TreeNode::Link(target)) => Some(self.shown_link(target)),
            _ => Some(Vec::new()),
        })
    }
}

/// Writes a path as git does, so that no name can pass for a line of the patch.
fn quoted(prefix: &str, path: &Path) -> String {
    let is_plain = |letter: char| !letter.is_control() && !matches!(letter, '"' | '\\');
    if let Some(text) = path.to_str().filter(|text| text.chars().all(is_plain)) {
        return format!("{prefix}{text}");
    }
    let escape = |&byte: &u8| match char::from(byte) {
        letter if letter.is_ascii() && is_plain(letter) => letter.to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", as_bytes(path).iter().map(escape).collect::<String>())
}
