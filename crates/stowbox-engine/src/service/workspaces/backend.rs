//! The operations on workspaces as an interface, which a server's client has too.

use std::io::Read;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::mpsc::Receiver;

use stowbox_files::sync::SyncReport;
use stowbox_files::{Entry, WorkspacePath};
use stowbox_model::error::Result;
use stowbox_model::names::WorkspaceName;
use stowbox_snapshot::{Change, Checkpoint, Pruned, Verified};

use super::checkpoints::DiffRange;
use super::files::Content;
use super::list::Summary;
use super::{WorkspaceRef, Workspaces};

/// The workspaces of this machine, or of a server.
#[expect(missing_docs, reason = "each does what its namesake in `Workspaces` or `Difference` does")]
pub trait Backend {
    fn list(&self) -> Result<Vec<Summary>>;
    fn create(
        &self,
        project: Option<&str>,
        name: &WorkspaceName,
        from: Option<&Path>,
        upload_ignored: bool,
    ) -> Result<Summary>;
    fn remove(&self, name: &WorkspaceName, force: bool) -> Result<()>;
    fn export(&self, reference: &WorkspaceRef) -> Result<Content<'_>>;
    fn sync(&self, name: &WorkspaceName, target: &str, upload_ignored: bool) -> Result<SyncReport>;
    fn watch(
        &self,
        name: &WorkspaceName,
        target: &str,
        upload_ignored: bool,
        stop: &Receiver<()>,
        observe: SyncObserver,
    ) -> Result<()>;
    fn prune(&self, name: Option<&WorkspaceName>, keep: Option<NonZeroUsize>) -> Result<Pruned>;
    fn verify(&self, name: Option<&WorkspaceName>, repair: bool) -> Result<Verified>;

    fn list_files(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> Result<Vec<Entry>>;
    fn get_file(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> Result<Content<'_>>;
    fn put_file(
        &self,
        name: &WorkspaceName,
        path: &WorkspacePath,
        content: Box<dyn Read + Send>,
    ) -> Result<u64>;
    fn remove_file(
        &self,
        name: &WorkspaceName,
        path: &WorkspacePath,
        recursive: bool,
    ) -> Result<()>;

    fn checkpoint(&self, name: &WorkspaceName, message: Option<&str>) -> Result<Checkpoint>;
    fn history(&self, name: &WorkspaceName) -> Result<Vec<Checkpoint>>;
    fn changes(&self, name: &WorkspaceName, span: &DiffRange) -> Result<Vec<Change>>;
    fn patch(&self, name: &WorkspaceName, span: &DiffRange) -> Result<Content<'_>>;
    fn rewind(&self, name: &WorkspaceName, id: &str, force: bool) -> Result<Checkpoint>;
    /// Returns the id of the fork's first checkpoint.
    fn fork(&self, source: &WorkspaceRef, new: &WorkspaceName) -> Result<String>;
}

/// Gets each report of a watch that has news.
pub type SyncObserver<'a> = &'a dyn Fn(&SyncReport) -> Result<()>;

impl Backend for Workspaces<'_> {
    fn list(&self) -> Result<Vec<Summary>> {
        self.list()
    }

    fn create(
        &self,
        project: Option<&str>,
        name: &WorkspaceName,
        from: Option<&Path>,
        upload_ignored: bool,
    ) -> Result<Summary> {
        self.create_in(project, name, from.into(), upload_ignored)
    }

    fn remove(&self, name: &WorkspaceName, force: bool) -> Result<()> {
        self.remove(name, force)
    }

    fn export(&self, reference: &WorkspaceRef) -> Result<Content<'_>> {
        let archive = self.export(reference)?;
        Ok(Content::new(|out| archive.write_to(out)))
    }

    fn sync(&self, name: &WorkspaceName, target: &str, upload_ignored: bool) -> Result<SyncReport> {
        self.sync(name, target, upload_ignored)
    }

    fn watch(
        &self,
        name: &WorkspaceName,
        target: &str,
        upload_ignored: bool,
        stop: &Receiver<()>,
        observe: SyncObserver,
    ) -> Result<()> {
        self.watch(name, target, upload_ignored, stop, observe)
    }

    fn prune(&self, name: Option<&WorkspaceName>, keep: Option<NonZeroUsize>) -> Result<Pruned> {
        self.prune(name, keep)
    }

    fn verify(&self, name: Option<&WorkspaceName>, repair: bool) -> Result<Verified> {
        self.verify(name, repair)
    }

    fn list_files(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> Result<Vec<Entry>> {
        self.list_files(reference, path)
    }

    fn get_file(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> Result<Content<'_>> {
        self.get_file(reference, path)
    }

    fn put_file(
        &self,
        name: &WorkspaceName,
        path: &WorkspacePath,
        content: Box<dyn Read + Send>,
    ) -> Result<u64> {
        self.put_file(name, path, content)
    }

    fn remove_file(
        &self,
        name: &WorkspaceName,
        path: &WorkspacePath,
        recursive: bool,
    ) -> Result<()> {
        self.remove_file(name, path, recursive)
    }

    fn checkpoint(&self, name: &WorkspaceName, message: Option<&str>) -> Result<Checkpoint> {
        self.checkpoint(name, message)
    }

    fn history(&self, name: &WorkspaceName) -> Result<Vec<Checkpoint>> {
        self.history(name)
    }

    fn changes(&self, name: &WorkspaceName, span: &DiffRange) -> Result<Vec<Change>> {
        self.compare(name, span)?.changes()
    }

    fn patch(&self, name: &WorkspaceName, span: &DiffRange) -> Result<Content<'_>> {
        let difference = self.compare(name, span)?;
        Ok(Content::new(move |out| difference.patch(out)))
    }

    fn rewind(&self, name: &WorkspaceName, id: &str, force: bool) -> Result<Checkpoint> {
        self.rewind(name, id, force)
    }

    fn fork(&self, source: &WorkspaceRef, new: &WorkspaceName) -> Result<String> {
        self.fork(source, new).map(|first| first.id)
    }
}
