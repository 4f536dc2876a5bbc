//! A set of relative paths that a walk can descend in step with the folders.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

#[derive(Debug, Default)]
pub(crate) struct PathSet {
    /// Whether the path that leads here is itself in the set.
    is_member: bool,
    /// The content that a checkpoint holds instead of this member's.
    replacement: Option<Vec<u8>>,
    children: BTreeMap<Vec<u8>, PathSet>,
}

static EMPTY: PathSet = PathSet { is_member: false, replacement: None, children: BTreeMap::new() };

impl PathSet {
    pub(crate) fn insert(&mut self, path: &Path) {
        self.lead_to(path).is_member = true;
    }

    /// Adds a path with its replacement, unless it is a member already.
    pub(crate) fn replace(&mut self, path: &Path, content: &[u8]) {
        let set = self.lead_to(path);
        if !std::mem::replace(&mut set.is_member, true) {
            set.replacement = Some(content.into());
        }
    }

    pub(crate) fn replacement(&self) -> Option<&[u8]> {
        self.replacement.as_deref()
    }

    /// Makes a walk visit `path` without making it a member.
    pub(crate) fn lead_to(&mut self, path: &Path) -> &mut Self {
        let names = path.components().filter(|part| !matches!(part, Component::CurDir));
        names.fold(self, |set, name| {
            set.children.entry(name.as_os_str().as_bytes().into()).or_default()
        })
    }

    /// Returns the part of the set that is beneath `name`.
    pub(crate) fn child(&self, name: &[u8]) -> &Self {
        self.children.get(name).unwrap_or(&EMPTY)
    }

    pub(crate) fn is_member(&self) -> bool {
        self.is_member
    }

    /// Returns the first components of the paths, sorted.
    pub(crate) fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.children.keys().map(Vec::as_slice)
    }
}

impl<P: AsRef<Path>> Extend<P> for PathSet {
    fn extend<I: IntoIterator<Item = P>>(&mut self, paths: I) {
        paths.into_iter().for_each(|path| self.insert(path.as_ref()));
    }
}

impl<P: AsRef<Path>> FromIterator<P> for PathSet {
    fn from_iter<I: IntoIterator<Item = P>>(paths: I) -> Self {
        let mut set = Self::default();
        set.extend(paths);
        set
    }
}
