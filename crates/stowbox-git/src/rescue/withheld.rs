//! Revalidates the commits that earlier runs withheld, since the policy may have changed.

use std::collections::BTreeSet;

use super::lfs::ProjectStore;
use super::project::{Project, Tip, TipSource};
use crate::process::Runnable;
use crate::refs::Refs;
use crate::{Oid, Policy, Result, Withheld};

impl Project<'_> {
    /// Returns what must still be withheld from the `earlier` commits. Those that now pass are
    /// released, and join the tips unless `top` has all their files.
    pub(super) fn review_withheld(
        &mut self,
        earlier: &BTreeSet<Oid>,
        top: &Oid,
        refs: &Refs,
        policy: &Policy,
    ) -> Result<Vec<Withheld>> {
        let mut withheld = Vec::new();
        for (name, commit) in self.state.withheld.0.clone() {
            if !earlier.contains(&commit) {
                continue;
            }
            self.export(&[&commit, top])?;
            let source = ProjectStore { project: self, upload_failure: None };
            let validation = self.repo.validate(&[&commit], refs, policy, &source)?;
            let violations = validation.violations().map(|(_, what)| what);
            let work = Vec::from_iter(violations.filter(|what| what.reason.is_work()).cloned());
            if work.is_empty() {
                if self.has_files_beyond(&commit, top, refs)? {
                    self.state.tips.push(Tip { commit, source: TipSource::Withheld });
                }
                self.state.withheld.0.remove(&name);
                self.state.released.push(name);
            } else {
                let detail = Some(format!("in {name}"));
                withheld
                    .extend(work.into_iter().map(|it| Withheld { detail: detail.clone(), ..it }));
            }
        }
        Ok(withheld)
    }

    /// Returns whether `commit`'s history has a file that neither the remote nor `top` has.
    fn has_files_beyond(&self, commit: &Oid, top: &Oid, refs: &Refs) -> Result<bool> {
        let known = self.repo.published(refs).into_iter().chain([top.clone()]);
        let mut input = format!("{commit}\n");
        input.extend(known.map(|it| format!("^{it}\n^{it}^{{tree}}\n")));
        let list = ["rev-list", "--objects", "--filter=object:type=blob", "--stdin"];
        // Only a file's line has a name after its id.
        Ok(self.repo.git(&list).run_with(input.as_bytes())?.contains(&b' '))
    }
}
