//! The workspace [`Backend`] for a remote server.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use reqwest::blocking::{Body, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use stowbox_engine::workspaces::{
    Backend, Change, Checkpoint, Content, DiffRange, Entry, Progress, Pruned, StoredFile, Summary,
    SyncObserver, SyncReport, Unit, Verified, WorkspacePath, WorkspaceRef,
};
use stowbox_engine::{Cannot, ErrorKind, Notes, Page, Result, WorkspaceName};
use url::form_urlencoded::byte_serialize;

use super::folder::FolderTar;
use super::{Client, Method};
use crate::api::files::FileList;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

type ProgressCallback = Arc<dyn Fn(Progress) + Send + Sync>;

struct RemoteWorkspaces<'a> {
    client: &'a Client,
    project: Option<String>,
    warnings: Notes<'a>,
    report: ProgressCallback,
}

impl Client {
    /// Returns the server's workspaces. A new one belongs to `project`, unless another is named.
    pub fn workspaces<'a>(
        &'a self,
        project: Option<String>,
        warnings: Notes<'a>,
        report: impl Fn(Progress) + Send + Sync + 'static,
    ) -> impl Backend + 'a {
        RemoteWorkspaces { client: self, project, warnings, report: Arc::new(report) }
    }
}

impl Drop for RemoteWorkspaces<'_> {
    fn drop(&mut self) {
        self.report_warnings();
    }
}

impl RemoteWorkspaces<'_> {
    fn report_warnings(&self) {
        self.client.take_warnings().iter().for_each(|warning| (self.warnings)(warning));
    }

    /// Prepares a request to the Files API. A path need not be UTF-8.
    fn on_file(
        &self,
        method: Method,
        (name, route): (&WorkspaceName, &[&str]),
        path: &WorkspacePath,
        query: &impl Serialize,
    ) -> RequestBuilder {
        let mut url =
            self.client.url(&[&["containers", name.as_str(), "files"], route].concat(), query);
        let path: String = byte_serialize(path.as_ref().as_os_str().as_bytes()).collect();
        let rest = url.query().map(|rest| format!("&{rest}")).unwrap_or_default();
        url.set_query(Some(&format!("path={path}{rest}")));
        self.client.http.request(method, url)
    }

    fn on_workspace(
        &self,
        method: Method,
        name: &WorkspaceName,
        route: &str,
        query: &impl Serialize,
    ) -> RequestBuilder {
        self.client.request(method, &["workspaces", name.as_str(), route], query)
    }

    /// Posts to one workspace, or to the store that holds all.
    fn post<T: DeserializeOwned>(
        &self,
        name: Option<&WorkspaceName>,
        route: &str,
        body: serde_json::Value,
    ) -> Result<T> {
        match name {
            Some(name) => self.client.post(&["workspaces", name.as_str(), route], &body),
            None => self.client.post(&["store", route], &body),
        }
    }

    fn download(&self, request: RequestBuilder) -> Result<Content<'static>> {
        let response = self.client.send(request)?;
        let mut body = self.with_progress(
            "downloading",
            response.content_length(),
            response,
            mpsc::channel().0,
        );
        Ok(Content::new(move |out| io::copy(&mut body, out).map(drop).cannot("download all of it")))
    }

    /// Uploads `content`. A read error is reported as one of `what`, and not as a network error.
    fn upload<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        content: Box<dyn Read + Send>,
        what: &str,
    ) -> Result<T> {
        let (failures, failed) = mpsc::channel();
        let body = Body::new(self.with_progress("uploading", None, content, failures));
        let answer = self.client.fetch(request.body(body));
        failed.try_recv().map_or(answer, |error| Err(error).cannot(format_args!("read {what}")))
    }

    fn with_progress<R>(
        &self,
        stage: &'static str,
        total: Option<u64>,
        inner: R,
        failures: Sender<io::Error>,
    ) -> ProgressReader<R> {
        let progress = Progress { stage, unit: Unit::Bytes, done: 0, total };
        ProgressReader { inner, progress, report: self.report.clone(), failures }
    }
}

impl Backend for RemoteWorkspaces<'_> {
    fn list(&self) -> Result<Vec<Summary>> {
        self.client.list(&["workspaces"], &())
    }

    fn create(
        &self,
        project: Option<&str>,
        name: &WorkspaceName,
        from: Option<&Path>,
        upload_ignored: bool,
    ) -> Result<Summary> {
        let project = project.or(self.project.as_deref());
        let Some(from) = from else {
            return self.client.post(&["workspaces"], &json!({"name": name, "project": project}));
        };
        let (what, (skips, skipped)) = (from.display().to_string(), mpsc::channel());
        let ignored = match from.is_dir() && !upload_ignored {
            true => stowbox_engine::workspaces::ignored_in(from, &self.client.variables)?,
            false => Default::default(),
        };
        if let Some(first) = ignored.first() {
            (self.warnings)(&format!(
                "not imported: what git ignores, such as {}; --upload-ignored sends it too",
                first.display()
            ));
        }
        let archive: io::Result<Box<dyn Read + Send>> = match from.is_dir() {
            true => FolderTar::start(from.into(), ignored, skips).map(|tar| Box::new(tar) as _),
            false => File::open(from).map(|file| Box::new(file) as _),
        };
        let request = self.on_workspace(Method::POST, name, "import", &json!({"project": project}));
        let made = self.upload(request, archive.cannot(format_args!("read {what}"))?, &what)?;
        for path in skipped.try_iter() {
            (self.warnings)(&format!(
                "not imported: {} (it is a FIFO, socket or device)",
                path.display()
            ));
        }
        Ok(made)
    }

    fn remove(&self, name: &WorkspaceName, force: bool) -> Result<()> {
        let query = json!({"force": force});
        self.client
            .send(self.client.request(Method::DELETE, &["workspaces", name.as_str()], &query))
            .map(drop)
    }

    fn export(&self, WorkspaceRef { workspace, checkpoint }: &WorkspaceRef) -> Result<Content<'_>> {
        self.download(self.on_workspace(
            Method::GET,
            workspace,
            "export",
            &json!({"at": checkpoint}),
        ))
    }

    fn sync(&self, name: &WorkspaceName, place: &str, upload_ignored: bool) -> Result<SyncReport> {
        self.post(Some(name), "sync", json!({"place": place, "upload_ignored": upload_ignored}))
    }

    fn watch(
        &self,
        name: &WorkspaceName,
        place: &str,
        upload_ignored: bool,
        stop: &Receiver<()>,
        observe: SyncObserver,
    ) -> Result<()> {
        let mut last = self.sync(name, place, upload_ignored)?;
        observe(&last)?;
        let (mut is_last, mut is_waiting) = (false, false);
        while !is_last {
            self.report_warnings();
            is_last = stop.recv_timeout(WATCH_INTERVAL) != Err(RecvTimeoutError::Timeout);
            match self.sync(name, place, upload_ignored) {
                Ok(report) => {
                    if !report.carried.is_empty() || report.skipped != last.skipped {
                        observe(&report)?;
                    }
                    (last, is_waiting) = (report, false);
                }
                Err(error) if error.kind != ErrorKind::Temporary || is_last => return Err(error),
                Err(_) if is_waiting => {}
                Err(error) => {
                    is_waiting = true;
                    (self.warnings)(&format!("the sync waits: {error}"));
                }
            }
        }
        Ok(())
    }

    fn prune(&self, name: Option<&WorkspaceName>, keep: Option<NonZeroUsize>) -> Result<Pruned> {
        self.post(name, "prune", json!({"keep_last": keep}))
    }

    fn verify(&self, name: Option<&WorkspaceName>, repair: bool) -> Result<Verified> {
        self.post(name, "verify", json!({"repair": repair}))
    }

    fn list_files(
        &self,
        WorkspaceRef { workspace, checkpoint }: &WorkspaceRef,
        path: &WorkspacePath,
    ) -> Result<Vec<Entry>> {
        let request = self.on_file(Method::GET, (workspace, &[]), path, &json!({"at": checkpoint}));
        self.client.fetch(request).map(FileList::into_entries)
    }

    fn get_file(
        &self,
        WorkspaceRef { workspace, checkpoint }: &WorkspaceRef,
        path: &WorkspacePath,
    ) -> Result<Content<'_>> {
        self.download(self.on_file(
            Method::GET,
            (workspace, &["download"]),
            path,
            &json!({"at": checkpoint}),
        ))
    }

    fn put_file(
        &self,
        name: &WorkspaceName,
        path: &WorkspacePath,
        content: Box<dyn Read + Send>,
    ) -> Result<u64> {
        // The client reads no response while it sends a body, so an empty batch checks access
        // first.
        self.client.post::<serde_json::Value>(
            &["containers", name.as_str(), "files", "batch"],
            &json!({}),
        )?;
        let request = self.on_file(Method::PUT, (name, &[]), path, &());
        self.upload(request, content, &format!("the content for {path}"))
            .map(|file: StoredFile| file.size)
    }

    fn remove_file(
        &self,
        name: &WorkspaceName,
        path: &WorkspacePath,
        recursive: bool,
    ) -> Result<()> {
        self.client
            .send(self.on_file(Method::DELETE, (name, &[]), path, &json!({"recursive": recursive})))
            .map(drop)
    }

    fn checkpoint(&self, name: &WorkspaceName, message: Option<&str>) -> Result<Checkpoint> {
        self.post(Some(name), "checkpoints", json!({"message": message}))
    }

    fn history(&self, name: &WorkspaceName) -> Result<Vec<Checkpoint>> {
        self.client.list(&["workspaces", name.as_str(), "checkpoints"], &())
    }

    fn changes(&self, name: &WorkspaceName, span: &DiffRange) -> Result<Vec<Change>> {
        self.client
            .fetch(self.on_workspace(Method::GET, name, "diff", span))
            .map(|all: Page<Change>| all.items)
    }

    fn patch(&self, name: &WorkspaceName, span: &DiffRange) -> Result<Content<'_>> {
        self.download(self.on_workspace(Method::GET, name, "patch", span))
    }

    fn rewind(&self, name: &WorkspaceName, id: &str, force: bool) -> Result<Checkpoint> {
        self.post(Some(name), "rewind", json!({"checkpoint": id, "force": force}))
    }

    fn fork(
        &self,
        WorkspaceRef { workspace, checkpoint }: &WorkspaceRef,
        new: &WorkspaceName,
    ) -> Result<String> {
        let made: Summary =
            self.post(Some(workspace), "fork", json!({"name": new, "checkpoint": checkpoint}))?;
        Ok(made.checkpoint.unwrap_or_default())
    }
}

/// A reader that reports its progress and any read error.
struct ProgressReader<R> {
    inner: R,
    progress: Progress,
    report: ProgressCallback,
    failures: Sender<io::Error>,
}

impl<R: Read> Read for ProgressReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer).inspect_err(|error| {
            drop(self.failures.send(io::Error::other(error.to_string())));
        })?;
        self.progress.done += count as u64;
        (self.report)(self.progress);
        Ok(count)
    }
}
