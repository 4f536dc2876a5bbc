//! How far the base has moved since the run's branch left it, and whether the two still merge.

use std::io;

use crate::process::Runnable;
use crate::text::{printable, records};
use crate::{BranchName, Oid, Result, RunRepo};

/// What a base has that the run's branch lacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BaseDrift {
    /// How many commits, at least one.
    pub commits: u64,
    /// The paths at which a merge would conflict. A git older than 2.38 cannot tell, and gives none.
    pub conflicts: Vec<String>,
}

impl RunRepo {
    /// Compares the run's branch with `base`, both as the remote was last seen to have them.
    /// Returns `None` if either is missing, or the branch has all of `base`.
    pub fn base_drift(&self, base: &BranchName) -> Result<Option<BaseDrift>> {
        let refs = self.refs()?;
        let (Some(tip), Some(base)) = (refs.branch(&self.source().branch), refs.branch(base))
        else {
            return Ok(None);
        };
        let count = self.git(&["rev-list", "--count", &format!("{tip}..{base}")]).run()?;
        let commits = String::from_utf8_lossy(&count).trim().parse().unwrap_or(0);
        if commits == 0 {
            return Ok(None);
        }
        let merge = self.git(&["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"]);
        let merged = merge.args([tip.as_str(), base.as_str()]).output(io::empty())?;
        // The merged tree comes first, and then each path that conflicts.
        let mut fields = records(&merged.stdout);
        let has_conflicts = merged.code == 1 && fields.next().and_then(Oid::parse).is_some();
        let conflicts = fields.filter(|_| has_conflicts).map(printable).collect();
        Ok(Some(BaseDrift { commits, conflicts }))
    }
}
