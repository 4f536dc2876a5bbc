//! New workspaces: empty, imported or forked.

use std::fs::{self, File};
use std::path::Path;

use stowbox_files::import::{ImportLimits, Source};
use stowbox_files::{Root, remove_tree};
use stowbox_snapshot::Checkpoint;

use super::held::{Held, Need};
use super::{Moment, Workspaces};
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::home::make_folder;
use crate::names::WorkspaceName;
use crate::workspace::Workspace;

impl Workspaces<'_> {
    /// Makes a workspace, and returns its first checkpoint.
    ///
    /// `from` is a folder or a tar, tar.gz or zip file that becomes its project, or an export.
    pub fn create(&self, name: &WorkspaceName, from: Option<&Path>) -> Result<Checkpoint> {
        let open = |path| Source::open(&self.engine.cwd.join(path), ImportLimits::default());
        let source = from.map(open).transpose()?;
        let mut held = self.claim(name)?;
        let workspace = held.history.workspace.clone();

        // It takes its name only when whole. A sweep removes what a killed import leaves.
        let staged = workspace.staged(&self.engine.home);
        remove_tree(staged.path())?;
        let created = self.import(source.as_ref(), &staged).and_then(|()| {
            held.save_row()?;
            move_into_place(staged.path(), workspace.path())
                .cannot(format_args!("make the workspace {name}"))
        });
        created.and(remove_tree(staged.path()).map_err(Error::from))?;

        let first = held.checkpoint("created".into(), false)?;
        held.publish();
        Ok(first)
    }

    /// Starts the workspace `new` from a moment of another, and copies no file until it is used.
    pub fn fork(&self, source: &Moment, new: &WorkspaceName) -> Result<Checkpoint> {
        drop(self.claim(new)?);
        let (id, row) = self.with_checkpoint(source, &format!("fork to {new}"), |held, id| {
            Ok((id.to_owned(), held.row.clone()))
        })?;
        let mut held = self.claim(new)?;
        // The source's packs may be only in its bucket.
        held.history = self.history_of(held.history.workspace.clone(), row.store.as_deref())?;
        held.history.leave_errand()?;
        let first = held.history.store.fork(row.name.as_str(), Some(&id), new.as_str())?;
        (held.row.repo, held.row.forked_from) = (row.repo, Some(row.name));
        held.row.exposed = row.exposed;
        held.save_row()?;
        held.publish();
        Ok(first)
    }

    /// Holds a name that no workspace has.
    fn claim(&self, name: &WorkspaceName) -> Result<Held<'_>> {
        let held = self.hold(name, Need::Look)?;
        let is_in_bucket = || match held.history.store.exists(name.as_str()) {
            // Should the bucket turn out to have the name, the upload keeps this one as a fork.
            Err(error) if error.is_temporary() => Ok(false),
            other => other,
        };
        if held.exists()? || held.history.workspace.exists() || is_in_bucket()? {
            let message = format!("the workspace {name} already exists");
            return Err(Error::new(ErrorKind::Conflict, message).with_hint(format_args!(
                "Choose another name, or run `stowbox workspace rm {name}`."
            )));
        }
        Ok(held)
    }

    fn import(&self, source: Option<&Source>, staged: &Workspace) -> Result<()> {
        let Some(source) = source else { return staged.make() };
        let (is_export, progress) = (source.is_export()?, self.meter("importing"));
        if is_export {
            // An export brings its own `/data`.
            let data = staged.folder(Root::Data);
            make_folder(&data).cannot(format_args!("make {}", data.display()))?;
        }
        staged.make()?;
        let [project, home, data] = Root::ALL.map(|root| staged.open(root));
        let project = project?;
        let report = match is_export {
            true => source.import_export([&project, &home?, &data?], progress)?,
            false => source.import(&project, progress)?,
        };
        for skipped in &report.skipped {
            (self.warnings)(&format!(
                "not imported: {} ({})",
                skipped.path.display(),
                skipped.reason
            ));
        }
        for path in report.linked_worktrees.iter().filter(|_| !is_export) {
            project.remove(path, false)?;
            let path = path.display();
            (self.warnings)(&format!("not imported: {path} (it points at a repository outside)"));
        }
        Ok(())
    }
}

fn move_into_place(staged: &Path, place: &Path) -> std::io::Result<()> {
    let parent = place.parent().unwrap_or(place);
    make_folder(parent)?;
    fs::rename(staged, place)?;
    File::open(parent)?.sync_all()
}
