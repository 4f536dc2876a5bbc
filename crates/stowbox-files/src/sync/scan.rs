//! The result of scanning a side, and the rules on which paths are excluded.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::model::{Content, Node, Tree};
use super::plan::original_of;
use crate::git::is_git_name;
use crate::git_credentials::is_store;
use crate::relative::{MAX_DEPTH, split_last};
use crate::staged::TEMPORARY_PREFIX;
use crate::{SkipReason, Skipped};

#[derive(Default)]
pub(super) struct Rules {
    pub(super) left_out: BTreeSet<PathBuf>,
    /// The paths whose conflict copies are not synced.
    pub(super) private: BTreeSet<PathBuf>,
    /// How long a path may be, if the peer is a bucket. That keeps neither modes nor links.
    pub(super) max_object_name: Option<usize>,
}

impl Rules {
    pub(super) fn is_private_copy(&self, path: &Path) -> bool {
        original_of(path).is_some_and(|original| self.private.contains(&original))
    }

    pub(super) fn is_for_bucket(&self) -> bool {
        self.max_object_name.is_some()
    }
}

#[derive(Default)]
pub(super) struct Scan {
    pub(super) tree: Tree,
    pub(super) stamps: HashMap<PathBuf, String>,
    /// A folder that is made on the other side starts with this mode.
    pub(super) folder_modes: HashMap<PathBuf, u32>,
    pub(super) skipped: Vec<Skipped>,
}

impl Scan {
    /// Excludes `path` if its name is against the rules, and tells whether it may be synced.
    /// Its parent must have passed this check.
    pub(super) fn check_name(&mut self, rules: &Rules, path: &Path) -> bool {
        let (_, name) = split_last(path);
        let fits = |max: usize| {
            let has_control = |text: &str| text.contains(|c: char| c.is_ascii_control());
            path.to_str().is_some_and(|text| text.len() <= max && !has_control(text))
        };
        let is_temporary = name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes());
        let reason = if is_temporary || rules.left_out.contains(path) || rules.is_private_copy(path)
        {
            None
        } else if is_git_name(name) || is_store(path) {
            Some(SkipReason::Git)
        } else if path.iter().count() > MAX_DEPTH {
            Some(SkipReason::TooDeep)
        } else if !rules.max_object_name.is_none_or(fits) {
            Some(SkipReason::BadFileName)
        } else {
            return true;
        };
        self.exclude(path, reason);
        false
    }

    /// Marks `path` as excluded, and reports it as skipped if there is a `reason`.
    pub(super) fn exclude(&mut self, path: &Path, reason: Option<SkipReason>) {
        self.tree.insert(path.into(), Node::Excluded);
        self.skipped.extend(reason.map(|reason| Skipped { path: path.into(), reason }));
    }

    pub(super) fn add_file(&mut self, path: PathBuf, size: u64, mode: Option<u32>, stamp: String) {
        self.tree.insert(path.clone(), Node::File { content: Content { size, hash: None }, mode });
        self.stamps.insert(path, stamp);
    }
}
