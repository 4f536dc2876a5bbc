//! The daemon's `Filesystem` service. File contents go through `transfers`.

use axum::Router;
use serde::Deserialize;
use serde_json::{Value, json};
use stowbox_engine::sandbox::{FileEvent, FileEventKind, FileInfo, FileKind, Files, WatchRequest};
use stowbox_engine::server::Authenticator;

use super::E2bResult;
use super::access::DaemonSession;
use super::connect::{RequestStream, ResponseStream, streaming, unary};

pub(super) fn routes() -> Router<Authenticator> {
    Router::new()
        .route("/filesystem.Filesystem/Stat", unary(stat))
        .route("/filesystem.Filesystem/MakeDir", unary(make_dir))
        .route("/filesystem.Filesystem/Move", unary(rename))
        .route("/filesystem.Filesystem/Remove", unary(remove))
        .route("/filesystem.Filesystem/ListDir", unary(list))
        .route("/filesystem.Filesystem/WatchDir", streaming(watch, || json!({"keepalive": {}})))
        .route("/filesystem.Filesystem/CreateWatcher", unary(create_watcher))
        .route("/filesystem.Filesystem/GetWatcherEvents", unary(poll_watcher))
        .route("/filesystem.Filesystem/RemoveWatcher", unary(remove_watcher))
}

/// The union of the fields of the service's requests.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FileRequest {
    path: String,
    source: String,
    destination: String,
    depth: u32,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

impl From<FileRequest> for WatchRequest {
    fn from(FileRequest { path, recursive, include_entry, .. }: FileRequest) -> Self {
        Self { path, is_recursive: recursive, describes: include_entry }
    }
}

impl DaemonSession {
    pub(super) fn files(&self) -> E2bResult<Files> {
        Ok(self.sandbox.files(self.user.clone())?)
    }
}

fn stat(session: DaemonSession, request: FileRequest) -> E2bResult<Value> {
    Ok(json!({"entry": entry(&session.files()?.describe(request.path)?)}))
}

fn make_dir(session: DaemonSession, request: FileRequest) -> E2bResult<Value> {
    Ok(json!({"entry": entry(&session.files()?.make_folder(request.path)?)}))
}

fn rename(session: DaemonSession, request: FileRequest) -> E2bResult<Value> {
    Ok(json!({"entry": entry(&session.files()?.rename(request.source, request.destination)?)}))
}

fn remove(session: DaemonSession, request: FileRequest) -> E2bResult<Value> {
    session.files()?.remove(request.path)?;
    Ok(json!({}))
}

fn list(session: DaemonSession, request: FileRequest) -> E2bResult<Value> {
    let files = session.files()?.list(request.path, request.depth.max(1))?;
    Ok(json!({"entries": Value::from_iter(files.iter().map(entry))}))
}

fn watch(
    session: DaemonSession,
    incoming: RequestStream,
    outgoing: &ResponseStream,
) -> E2bResult<()> {
    let mut stream = session.files()?.watch(incoming.only::<FileRequest>()?.into())?;
    outgoing.send(&json!({"start": {}}))?;
    outgoing.wait_on(stream.close_guard())?;
    loop {
        for change in stream.changes()? {
            outgoing.send(&json!({"filesystem": event(&change)}))?;
        }
    }
}

fn create_watcher(session: DaemonSession, request: FileRequest) -> E2bResult<Value> {
    Ok(json!({"watcherId": session.sandbox.start_watcher(session.user, request.into())?}))
}

fn poll_watcher(session: DaemonSession, request: FileRequest) -> E2bResult<Value> {
    let changes = session.sandbox.poll_watcher(request.watcher_id)?;
    Ok(json!({"events": Value::from_iter(changes.iter().map(event))}))
}

fn remove_watcher(session: DaemonSession, request: FileRequest) -> E2bResult<Value> {
    session.sandbox.remove_watcher(request.watcher_id)?;
    Ok(json!({}))
}

fn event(FileEvent { name, kind, file }: &FileEvent) -> Value {
    let kind = match kind {
        FileEventKind::Created => "EVENT_TYPE_CREATE",
        FileEventKind::Written => "EVENT_TYPE_WRITE",
        FileEventKind::Removed => "EVENT_TYPE_REMOVE",
        FileEventKind::Renamed => "EVENT_TYPE_RENAME",
        FileEventKind::Attributes => "EVENT_TYPE_CHMOD",
    };
    json!({"name": name, "type": kind, "entry": file.as_ref().map(entry)})
}

fn entry(file: &FileInfo) -> Value {
    let (kind, letter) = match file.kind {
        FileKind::File => ("FILE_TYPE_FILE", '-'),
        FileKind::Folder => ("FILE_TYPE_DIRECTORY", 'd'),
        FileKind::BrokenLink => ("FILE_TYPE_SYMLINK", 'L'),
        FileKind::Other => ("FILE_TYPE_UNSPECIFIED", '?'),
    };
    let letter = if file.link_target.is_some() { 'L' } else { letter };
    let rights = "rwxrwxrwx".chars().enumerate();
    let rights =
        rights.map(|(bit, right)| if file.mode & (0o400 >> bit) != 0 { right } else { '-' });
    json!({
        "name": file_name_of(&file.path),
        "type": kind,
        "path": file.path,
        "size": file.size.to_string(),
        "mode": file.mode,
        "permissions": String::from_iter([letter].into_iter().chain(rights)),
        "owner": file.owner,
        "group": file.group,
        "modifiedTime": file.modified,
        "symlinkTarget": file.link_target,
        "metadata": file.tags,
    })
}

pub(super) fn file_name_of(path: &str) -> &str {
    path.rsplit('/').find(|name| !name.is_empty()).unwrap_or("/")
}
