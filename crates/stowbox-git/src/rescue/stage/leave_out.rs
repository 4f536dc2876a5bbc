//! Takes out of the changed paths those that are no work, without reading them.

use std::collections::BTreeSet;

use super::{Path, Staged, Stager};
use crate::byproducts::RawPath;
use crate::policy::ancestors;
use crate::rescue::installed::Listing;
use crate::rescue::times::Times;
use crate::tree::holds;
use crate::{Reason, Result};

impl Stager<'_> {
    pub(super) fn leave_out_installed(&mut self, paths: &mut BTreeSet<Path>) -> Result<()> {
        let is_tracked = |path: &[u8]| self.tracked.contains_key(path);
        let untracked = paths.iter().filter(|path| !is_tracked(path)).cloned().collect();
        let holds_tracked = |folder: &[u8]| holds(&self.tracked, folder);
        let listing = Listing {
            untracked: &untracked,
            is_tracked: &is_tracked,
            holds_tracked: &holds_tracked,
        };
        let found = listing.tool_files();
        let times = Times::read(self.project, found.with_receipts())?;
        let (held, files) = found.judge(&times, &self.byproducts.unread);
        paths.retain(|path| !files.contains(&path[..]));
        self.staged.held.extend(held);
        Ok(())
    }

    pub(super) fn leave_out_assumed(&mut self, paths: &mut BTreeSet<Path>) -> Result<()> {
        let assumed = &self.byproducts.assumed;
        let root_of = |path: &[u8]| {
            let root = ancestors(path).chain([path]).find_map(|it| assumed.get_key_value(it));
            root.filter(|_| !self.tracked.contains_key(path))
        };
        let within = paths.iter().filter(|path| root_of(path).is_some());
        let times = Times::read(self.project, within.map(Vec::as_slice))?;
        paths.retain(|path| {
            let root = root_of(path).filter(|(_, time)| times.newest(path) <= Some(**time));
            root.inspect(|(RawPath(root), _)| {
                self.staged.held.entry(root.clone()).or_insert(Reason::Byproduct);
            })
            .is_none()
        });
        Ok(())
    }

    /// What is held back is no work if nothing has written there since setup or the check did.
    pub(super) fn excuse_byproducts(&mut self) -> Result<()> {
        let (Staged { held, flattened, .. }, unread) = (&mut self.staged, &self.byproducts.unread);
        let suspects =
            held.iter().filter(|(path, it)| it.is_work() && unread.contains_key(&path[..]));
        let times = Times::read(self.project, suspects.map(|(path, _)| &path[..]))?;
        for (path, reason) in held.iter_mut().filter(|(_, reason)| reason.is_work()) {
            if unread.get(&path[..]).is_some_and(|time| times.newest(path) <= Some(*time)) {
                *reason = Reason::Byproduct;
                flattened.remove(path.strip_suffix(b"/.git").unwrap_or(path));
            }
        }
        Ok(())
    }
}
