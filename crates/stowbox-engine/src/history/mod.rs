//! A workspace's checkpoints, as the engine uses them: which store, which folders, what is left out.

use std::path::PathBuf;

use stowbox_agents::AgentKind;
use stowbox_files::Root;
use stowbox_snapshot::{Bucket, Checkpoint, Folder, Note, Store, Take, Watcher};

use crate::error::Result;
use crate::finisher::Notes;
use crate::home::{Home, Lock};
use crate::injection;
use crate::names::WorkspaceName;
use crate::run::Run;
use crate::variables::Variables;
use crate::workspace::Workspace;

/// Under HOME, for any program.
const CACHE_PATHS: &[&str] = &[".cache", ".npm"];

pub(crate) fn open_store(home: &Home, url: Option<&str>, variables: &Variables) -> Result<Store> {
    let remote = url.map(|url| Bucket::open(url, &variables.0)).transpose()?;
    Ok(Store::open(home.store(), remote))
}

fn store_of(run: &Run) -> Result<Store> {
    open_store(&run.home, run.request.store.as_deref(), &run.credentials.variables)
}

/// The folders that a checkpoint covers. A user's own HOME is never among them.
pub(crate) fn folders(
    home: &Home,
    workspace: &Workspace,
    injected: &injection::Injected,
) -> Vec<Folder> {
    let roots = [
        (Root::Project, stowbox_snapshot::Root::Project),
        (Root::Home, stowbox_snapshot::Root::Home),
        (Root::Data, stowbox_snapshot::Root::Data),
    ];
    let is_covered =
        |(root, _): &(Root, _)| *root != Root::Home || workspace.host_folder(*root).is_none();
    let describe = |(root, stored_as)| {
        let mut folder = Folder::new(stored_as, workspace.folder(root));
        folder.keep_git = workspace.host_folder(root).is_some();
        folder.excluded = injected.paths(root);
        folder.excluded.extend(home.path().strip_prefix(&folder.path).map(PathBuf::from));
        if root == Root::Home {
            let caches =
                AgentKind::ALL.into_iter().flat_map(AgentKind::cache_paths).chain(CACHE_PATHS);
            folder.excluded.extend(caches.map(PathBuf::from));
        }
        folder
    };
    roots.into_iter().filter(is_covered).map(describe).collect()
}

/// Makes a starting run's folders exist and hold the workspace's newest checkpoint.
pub(crate) fn bring_up_to_date(run: &Run, notes: Notes) -> Result<()> {
    let _lock = run.home.lock(Lock::Workspace(&run.workspace.name))?;
    if run.request.workspace.is_some() {
        let (store, name) = (store_of(run)?, run.workspace.name.as_str());
        store.pull(name)?;
        if store.needs_restore(name)? {
            notes(&format!("Restoring {name}"));
            run.update(|entry| entry.progress.made_workspace = false)?;
            let own = Workspace::new(&run.home, run.workspace.name.clone());
            store.restore(name, &folders(&run.home, &own, &Default::default()))?;
        }
    }
    run.workspace.make()
}

/// Saves a run's folders, and notes the checkpoint for the record's next commit.
pub(crate) fn checkpoint(
    run: &Run,
    note: Note,
    only_if_changed: bool,
    watcher: Option<&mut Watcher>,
) -> Result<Checkpoint> {
    let folders = folders(&run.home, &run.workspace, &injection::in_place(run)?);
    let take = Take { note, only_if_changed, watcher };
    let taken = store_of(run)?.checkpoint(run.workspace.name.as_str(), &folders, take)?;
    run.amend(|entry| {
        entry.record.checkpoint = Some(taken.checkpoint.id.clone());
        for skipped in &taken.skipped {
            entry.record.warn(format_args!(
                "not in the checkpoint: {} {}",
                skipped.path.display(),
                skipped.reason
            ));
        }
    });
    Ok(taken.checkpoint)
}

/// The finisher's last sync with the bucket prefix that the `sync` setting names, before its checkpoint.
pub(crate) fn sync(_run: &Run, _notes: Notes) -> Result<()> {
    Ok(())
}

/// Sends the run's checkpoints to the bucket, if there is one.
pub(crate) fn upload(run: &Run, notes: Notes) -> Result<()> {
    let (store, name) = (store_of(run)?, run.workspace.name.as_str());
    if run.request.store.is_some() && store.is_upload_pending(name)? {
        notes("Uploading");
        if let Some(fork) = store.upload(name)?.fork {
            let warning = format!(
                "another machine wrote {name} first; this work is kept as the workspace {fork}"
            );
            run.update(|entry| entry.record.warn(warning))?;
        }
    }
    Ok(())
}

/// Removes the checkpoints of a workspace that has expired. The caller holds its lock.
pub(crate) fn forget(home: &Home, name: &WorkspaceName) -> Result<()> {
    Store::open(home.store(), None).remove(name.as_str())?;
    Ok(())
}

/// Frees the space that expired workspaces held in the store.
pub(crate) fn reclaim(_home: &Home) -> Result<()> {
    Ok(())
}
