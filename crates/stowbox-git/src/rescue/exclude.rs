//! Excludes the changed paths that are not work, without reading their content.

use std::collections::{BTreeMap, BTreeSet};

use super::installed::ProjectPaths;
use super::mtimes::Mtimes;
use super::project::Project;
use crate::byproducts::RawPath;
use crate::repo_path::ancestors;
use crate::tree::holds;
use crate::{Byproducts, Oid, Reason, Result};

/// An entry of `HEAD`.
pub(super) struct Tracked {
    /// The commit, for a submodule.
    pub(super) gitlink: Option<Oid>,
    /// A sparse checkout leaves the file out, so its absence is not a deletion.
    pub(super) sparse: bool,
}

pub(super) struct Excluder<'a> {
    pub(super) project: &'a Project<'a>,
    pub(super) byproducts: &'a Byproducts,
    pub(super) tracked: &'a BTreeMap<Vec<u8>, Tracked>,
}

impl Excluder<'_> {
    pub(super) fn exclude_installed(
        &self,
        paths: &mut BTreeSet<Vec<u8>>,
        withheld: &mut BTreeMap<Vec<u8>, Reason>,
    ) -> Result<()> {
        let is_tracked = |path: &[u8]| self.tracked.contains_key(path);
        let untracked = paths.iter().filter(|path| !is_tracked(path)).cloned().collect();
        let holds_tracked = |folder: &[u8]| holds(self.tracked, folder);
        let listing = ProjectPaths {
            untracked: &untracked,
            is_tracked: &is_tracked,
            holds_tracked: &holds_tracked,
        };
        let found = listing.tool_files();
        let times = Mtimes::read(self.project, found.with_receipts())?;
        let (folders, files) = found.classify(&times, &self.byproducts.unread);
        paths.retain(|path| !files.contains(&path[..]));
        withheld.extend(folders);
        Ok(())
    }

    pub(super) fn exclude_assumed(
        &self,
        paths: &mut BTreeSet<Vec<u8>>,
        withheld: &mut BTreeMap<Vec<u8>, Reason>,
    ) -> Result<()> {
        let assumed = &self.byproducts.assumed;
        let root_of = |path: &[u8]| {
            let root = ancestors(path).chain([path]).find_map(|it| assumed.get_key_value(it));
            root.filter(|_| !self.tracked.contains_key(path))
        };
        let within = paths.iter().filter(|path| root_of(path).is_some());
        let times = Mtimes::read(self.project, within.map(Vec::as_slice))?;
        paths.retain(|path| {
            let root = root_of(path).filter(|(_, time)| times.newest(path) <= Some(**time));
            root.inspect(|(RawPath(root), _)| {
                withheld.entry(root.clone()).or_insert(Reason::Byproduct);
            })
            .is_none()
        });
        Ok(())
    }

    /// Marks a withheld path as a byproduct if nothing has written there since setup or the check
    /// did.
    pub(super) fn mark_byproducts(
        &self,
        withheld: &mut BTreeMap<Vec<u8>, Reason>,
        flattened: &mut BTreeSet<Vec<u8>>,
    ) -> Result<()> {
        let unread = &self.byproducts.unread;
        let suspects =
            withheld.iter().filter(|(path, it)| it.is_work() && unread.contains_key(&path[..]));
        let times = Mtimes::read(self.project, suspects.map(|(path, _)| &path[..]))?;
        for (path, reason) in withheld.iter_mut().filter(|(_, reason)| reason.is_work()) {
            if unread.get(&path[..]).is_some_and(|time| times.newest(path) <= Some(*time)) {
                *reason = Reason::Byproduct;
                flattened.remove(path.strip_suffix(b"/.git").unwrap_or(path));
            }
        }
        Ok(())
    }
}
