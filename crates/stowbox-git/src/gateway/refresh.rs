//! The remote's refs as the sandbox is to see them.

use std::fs;

use stowbox_util::if_present;

use super::rewritten;
use crate::error::At;
use crate::refs::Refs;
use crate::{Result, RunRepo, gitdir};

impl RunRepo {
    /// Fetches from the remote, and returns its refs without the run's hidden commits.
    pub(super) fn refresh_for_sandbox(&self) -> Result<Refs> {
        let mut progress = self.progress();
        rewritten::forget(self)?;
        let mut refs = self.update(self.list_remote()?)?;
        if self.spec.submodule.is_some() {
            return Ok(refs);
        }
        if self.observe(&refs, &mut progress.history)? {
            self.save(&progress)?;
        }
        // To `git upload-pack` a loose ref overrides the packed one, which alone `refs` reads.
        let branch = &self.source().branch;
        let loose = self.dir.join(branch.to_ref());
        match progress.shown_tip(branch, &refs).filter(|it| Some(*it) != refs.branch(branch)) {
            Some(shown) => {
                let shown = shown.clone();
                loose.parent().map_or(Ok(()), fs::create_dir_all).at(&loose)?;
                gitdir::replace(&loose, format!("{shown}\n"))?;
                refs.0.insert(branch.to_ref(), shown);
            }
            None => drop(if_present(fs::remove_file(&loose)).at(&loose)?),
        }
        Ok(refs)
    }
}
