//! Keeps git's credentials in a host folder from its sandbox, its checkpoints and its readers.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stowbox_files::Root;
use stowbox_files::git_credentials::find;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_sandbox::Bind;
use stowbox_snapshot::Folder;

use super::handle::Run;
use crate::state::home::make_folder;

const ACTION: &str = "hide git's credentials";

/// Makes checkpoints of a `--dir` hold each file without its credentials.
pub(super) fn leave_out_of(project: &mut Folder) -> Result<()> {
    // No sandbox needs these settings, so no guess at what is secret in them has to be right.
    project.excluded.push(".git/config".into());
    let mut skipped: BTreeSet<_> = project.excluded.iter().cloned().collect();
    // They may name a credential store.
    skipped.remove(Path::new(".git/config"));
    let found = find(&project.path, &skipped)?;
    // Settings are saved as they were read here, in case a credential is added meanwhile.
    project.replaced.extend(found.clean_settings);
    for (path, cleaned) in found.files {
        match cleaned.content.is_empty() {
            true => project.excluded.push(path),
            false => drop(project.replaced.insert(path, cleaned.content)),
        }
    }
    Ok(())
}

/// Returns mounts that cover each file that holds a credential with a cleaned copy, for those of
/// `binds` that are the user's folders.
pub(crate) fn covers(run: &Run, binds: &[Bind]) -> Result<Vec<Bind>> {
    let is_users = |folder: &Path| {
        let holds_objects = folder.ends_with(".git/objects") || folder.ends_with("lfs/objects");
        folder.is_absolute() && !folder.starts_with(run.home.path()) && !holds_objects
    };
    let mut covers = Vec::new();
    for bind in binds.iter().filter(|bind| is_users(&bind.source)) {
        covers.extend(covers_in(run, bind, binds)?);
    }
    Ok(covers)
}

/// Like [`covers`], for the bind of `root` alone, if that is a `--dir` or a `--home`.
pub(crate) fn covers_of(run: &Run, root: Root, binds: &[Bind]) -> Result<Vec<Bind>> {
    let folder = run.workspace.host_folder(root);
    let is_it = |it: &&Bind| it.target == root.mount_point() && Some(&*it.source) == folder;
    binds.iter().find(is_it).map_or(Ok(Vec::new()), |bind| covers_in(run, bind, binds))
}

fn covers_in(run: &Run, bind: &Bind, binds: &[Bind]) -> Result<Vec<Bind>> {
    if !bind.source.is_dir() {
        return Ok(Vec::new());
    }
    let below = binds.iter().filter_map(|it| it.target.strip_prefix(&bind.target).ok());
    let below = below.chain(run.home.path().strip_prefix(&bind.source));
    let hidden: BTreeSet<_> =
        below.filter(|path| !path.as_os_str().is_empty()).map(PathBuf::from).collect();
    // Hidden settings still say which of the other files is a credential store.
    let skipped = hidden.iter().filter(|path| !path.ends_with(".git")).cloned().collect();
    let mut found = find(&bind.source, &skipped)?;
    let is_shown = |path: &Path| !path.ancestors().any(|above| hidden.contains(above));
    found.files.retain(|path, _| is_shown(path));
    found.unreadable.retain(|path| is_shown(path));

    let copies = run.home.scratch(&run.id).join(format!("cleaned-{}", RunId::random()?));
    let empty = copies.join("empty");
    make_folder(&empty).cannot(ACTION)?;
    // A sandbox could make such a folder readable again.
    let hide = |path| Bind::new(&empty, bind.target.join(path), false);
    let mut covers: Vec<_> = found.unreadable.iter().map(hide).collect();
    for (number, (path, cleaned)) in found.files.iter().enumerate() {
        let copy = copies.join(number.to_string());
        fs::write(&copy, &cleaned.content).cannot(ACTION)?;
        // Git must be able to add to a reflog. An edit of any other copy would be lost, so it fails.
        let is_writable = cleaned.is_in_git_dir && bind.is_writable();
        covers.push(Bind::new(copy, bind.target.join(path), is_writable));
    }
    Ok(covers)
}

/// Returns the content of a `file` in the host folder `dir` without its credentials, if it has any.
pub(crate) fn cleaned(dir: &Path, file: &File) -> Result<Option<Vec<u8>>> {
    // Its name may be that of a link.
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    let wanted = identity(file.metadata().cannot(ACTION)?);
    let is_wanted =
        |path: &Path| fs::metadata(dir.join(path)).is_ok_and(|it| identity(it) == wanted);
    let mut files = find(dir, &BTreeSet::new())?.files.into_iter();
    Ok(files.find(|(path, _)| is_wanted(path)).map(|(_, cleaned)| cleaned.content))
}
