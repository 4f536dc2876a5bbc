//! Keeps the patch of a commit that the remote lacks, for `stowbox diff`.
//!
//! Only a sandbox may read the workspace's `.git`, so the patch is attached to the run's last
//! checkpoint, with which it also reaches the bucket.

use stowbox_git::Oid;
use stowbox_model::error::Result;

use super::handle::Run;
use super::history::History;

pub(crate) fn attachment_name(commit: &Oid) -> String {
    format!("patch-{commit}")
}

pub(crate) fn save(run: &Run) -> Result<()> {
    let wanted = run.read(|entry| {
        let (record, base) = (&entry.record, entry.progress.thread.base_commit.clone());
        Some((base?, record.commit.clone().filter(|_| !record.pushed)?, record.checkpoint.clone()?))
    });
    let Some((base, commit, checkpoint)) = wanted else { return Ok(()) };
    let (history, name) = (History::of(run)?, attachment_name(&commit));
    if history.store.attachment(history.name(), &checkpoint, &name)?.is_none()
        && let Some(repo) = run.repo(None)?
    {
        history.store.attach(history.name(), &checkpoint, &name, &repo.patch(&base, &commit)?)?;
    }
    Ok(())
}
