//! The daemon's `Filesystem` service: all about files but their content.

use axum::Router;
use serde::Deserialize;
use serde_json::{Value, json};
use stowbox_engine::Engine;
use stowbox_engine::living::{Change, ChangeKind, FileInfo, FileKind, Files, Watch};

use super::Answer;
use super::access::Inside;
use super::connect::{Incoming, Outgoing, streaming, unary};

pub(super) fn routes() -> Router<Engine> {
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

/// The fields of all of its requests.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Errand {
    path: String,
    source: String,
    destination: String,
    depth: u32,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

impl From<Errand> for Watch {
    fn from(Errand { path, recursive, include_entry, .. }: Errand) -> Self {
        Self { path, is_recursive: recursive, describes: include_entry }
    }
}

impl Inside {
    pub(super) fn files(&self) -> Answer<Files> {
        Ok(self.living.files(self.user.clone())?)
    }
}

fn stat(inside: Inside, errand: Errand) -> Answer<Value> {
    Ok(json!({"entry": entry(&inside.files()?.describe(errand.path)?)}))
}

fn make_dir(inside: Inside, errand: Errand) -> Answer<Value> {
    Ok(json!({"entry": entry(&inside.files()?.make_folder(errand.path)?)}))
}

fn rename(inside: Inside, errand: Errand) -> Answer<Value> {
    Ok(json!({"entry": entry(&inside.files()?.rename(errand.source, errand.destination)?)}))
}

fn remove(inside: Inside, errand: Errand) -> Answer<Value> {
    inside.files()?.remove(errand.path)?;
    Ok(json!({}))
}

fn list(inside: Inside, errand: Errand) -> Answer<Value> {
    let files = inside.files()?.list(errand.path, errand.depth.max(1))?;
    Ok(json!({"entries": Value::from_iter(files.iter().map(entry))}))
}

fn watch(inside: Inside, incoming: Incoming, outgoing: &Outgoing) -> Answer<()> {
    let mut watching = inside.files()?.watch(incoming.only::<Errand>()?.into())?;
    outgoing.send(&json!({"start": {}}))?;
    outgoing.wait_on(watching.hang_up())?;
    loop {
        for change in watching.changes()? {
            outgoing.send(&json!({"filesystem": event(&change)}))?;
        }
    }
}

fn create_watcher(inside: Inside, errand: Errand) -> Answer<Value> {
    Ok(json!({"watcherId": inside.living.start_watcher(inside.user, errand.into())?}))
}

fn poll_watcher(inside: Inside, errand: Errand) -> Answer<Value> {
    let changes = inside.living.poll_watcher(errand.watcher_id)?;
    Ok(json!({"events": Value::from_iter(changes.iter().map(event))}))
}

fn remove_watcher(inside: Inside, errand: Errand) -> Answer<Value> {
    inside.living.remove_watcher(errand.watcher_id)?;
    Ok(json!({}))
}

fn event(Change { name, kind, file }: &Change) -> Value {
    let kind = match kind {
        ChangeKind::Created => "EVENT_TYPE_CREATE",
        ChangeKind::Written => "EVENT_TYPE_WRITE",
        ChangeKind::Removed => "EVENT_TYPE_REMOVE",
        ChangeKind::Renamed => "EVENT_TYPE_RENAME",
        ChangeKind::Attributes => "EVENT_TYPE_CHMOD",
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
        "name": last_name(&file.path),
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

pub(super) fn last_name(path: &str) -> &str {
    path.rsplit('/').find(|name| !name.is_empty()).unwrap_or("/")
}
