//! Looks again at the commits from which earlier runs cut something, as the rules may have changed.

use std::collections::BTreeSet;

use super::lfs::ProjectStore;
use super::project::{Holder, Project, Tip};
use crate::process::Job;
use crate::refs::Refs;
use crate::{Oid, Policy, Result, Withheld};

impl Project<'_> {
    /// Returns what the `earlier` ones must still keep to themselves. The others are released, and
    /// join the tips unless `top` has all their files.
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
            let source = ProjectStore { project: self, obstacle: None };
            let verdict = self.repo.vet(&[&commit], refs, policy, &source)?;
            let offences = verdict.offences().map(|(_, what)| what);
            let work = Vec::from_iter(offences.filter(|what| what.reason.is_work()).cloned());
            if work.is_empty() {
                if self.has_files_beyond(&commit, top, refs)? {
                    self.state.tips.push(Tip { commit, holder: Holder::Withheld });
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

    /// Tells whether `commit`'s history has a file that neither the remote nor `top` has.
    fn has_files_beyond(&self, commit: &Oid, top: &Oid, refs: &Refs) -> Result<bool> {
        let known = self.repo.published(refs).into_iter().chain([top.clone()]);
        let mut input = format!("{commit}\n");
        input.extend(known.map(|it| format!("^{it}\n^{it}^{{tree}}\n")));
        let list = ["rev-list", "--objects", "--filter=object:type=blob", "--stdin"];
        // Only a file's line has a name after its id.
        Ok(self.repo.git(&list).feed(input.as_bytes())?.contains(&b' '))
    }
}
