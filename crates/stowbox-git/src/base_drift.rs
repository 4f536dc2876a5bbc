//! How far the base has moved since the run's branch left it, and whether the two still merge.

use crate::follow::Graph;
use crate::{BaseDrift, BranchName, Oid, Result, RunRepo};

impl RunRepo {
    /// Compares the run's branch with `base`, both as the remote was last seen to have them. Until
    /// the first push, a resumed project stands for the branch.
    /// Returns `None` if either is missing, or the branch has all of `base`.
    pub fn base_drift(&self, base: &BranchName) -> Result<Option<BaseDrift>> {
        let (source, progress, refs) = (self.source(), self.progress(), self.refs()?);
        let is_current = progress.delivered.is_none() && source.base_branch.as_ref() == Some(base);
        let of_project = progress.project_drift.clone().filter(|_| is_current);
        let drift = match (of_project, refs.branch(&source.branch).zip(refs.branch(base))) {
            (None, Some((tip, base))) => Some(measure(self, tip, base)?),
            (known, _) => known,
        };
        Ok(drift.filter(|drift| drift.commits > 0))
    }
}

pub(crate) fn measure(graph: &impl Graph, tip: &Oid, base: &Oid) -> Result<BaseDrift> {
    let count = graph.call(&["rev-list", "--count", &format!("{tip}..{base}")], &[], &[])?;
    let commits = String::from_utf8_lossy(&count.success()?).trim().parse().unwrap_or(0);
    let conflicts = if commits == 0 { Vec::new() } else { graph.conflicts(tip, base)? };
    Ok(BaseDrift { commits, conflicts })
}
