//! Takes the byproducts of setup and the check out of a staged tree.

use std::collections::BTreeMap;

use super::project::Project;
use super::stage::Staged;
use crate::byproducts::{RawPath, reason_for};
use crate::process::Runnable;
use crate::repo_path::ancestors;
use crate::tree::{Entries, Entry, holds, index_info};
use crate::{Reason, Result};

/// The wanted version of each file. `None` removes the file.
pub(super) type Versions = BTreeMap<Vec<u8>, Option<Entry>>;

impl Project<'_> {
    pub(super) fn committed(&self) -> Result<Entries> {
        self.entries(self.head_tree()?)
    }

    /// Removes the byproducts from `staged` and from the scratch index.
    pub(super) fn exclude_byproducts(&self, staged: &mut Staged) -> Result<()> {
        let byproducts = self.byproducts();
        for RawPath(path) in &byproducts.destroyed {
            if !staged.withheld.get(path).is_some_and(|reason| reason.is_work()) {
                staged.withheld.insert(path.clone(), Reason::Destroyed);
            }
        }
        if byproducts.files.is_empty() {
            return Ok(());
        }
        let (committed, mut entries) = (self.committed()?, self.entries(&staged.tree)?);
        let (mut versions, mut reasons) = (Versions::new(), Vec::new());
        for RawPath(path) in byproducts.files.keys() {
            let changes = byproducts.leading_to(path, entries.get(path));
            let version = changes.first().map(|first| first.undone(committed.get(path)));
            if let Some(version) = version.filter(|version| *version != entries.get(path)) {
                reasons.push((path, reason_for(changes)));
                versions.insert(path.clone(), version.cloned());
            }
        }
        if versions.is_empty() {
            return Ok(());
        }
        self.update_index(&versions)?;
        staged.tree = self.write_tree()?;

        // A folder that holds only byproducts is reported in place of its files.
        entries.retain(|path, _| versions.get(path) != Some(&None));
        for (path, reason) in reasons {
            let is_free = |folder: &&[u8]| !reason.is_work() && !holds(&entries, folder);
            let named = ancestors(path).find(is_free).unwrap_or(path);
            staged.withheld.entry(named.to_vec()).or_insert(reason);
        }
        Ok(())
    }

    pub(super) fn update_index(&self, versions: &Versions) -> Result<()> {
        let updates = versions.iter().map(|(path, entry)| (&path[..], entry.as_ref()));
        let update = self.git(&["update-index", "--add", "--replace", "-z", "--index-info"]);
        update.run_with(index_info(self.repo.spec.format, updates)).map(drop)
    }
}
