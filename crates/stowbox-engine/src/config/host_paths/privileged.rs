//! Checks the files that act with the user's rights: a settings file, a script of `on_finish`, the
//! programs on `PATH`, and git's configuration on the host. None is used if a sandbox could have
//! written it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use stowbox_git::Remote;
use stowbox_model::error::{Error, Result};
use stowbox_model::paths::real_path;
use stowbox_model::variables::Variables;

use super::record::Records;
use super::{folder_of, has_had_sandbox, resolve};
use crate::state::home::Home;

/// Files that an interpreter runs, though they are not executable.
const SCRIPT_EXTENSIONS: [&str; 10] =
    ["sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "pl"];
/// The files of a git directory that name another repository.
const GIT_POINTERS: [&str; 2] = ["commondir", "objects/info/alternates"];

/// Refuses a path that leads through a sandbox's link, or to a file that was last changed while a
/// sandbox could write it.
pub(crate) fn check_file(home: &Home, path: &Path) -> Result<()> {
    let real = resolve(home, path)?;
    let Some(found) = real.metadata().ok().filter(fs::Metadata::is_file) else { return Ok(()) };
    let Some(folder) = Records::new(home).writers_of_file(&real, &found)?.pop() else {
        return Ok(());
    };
    Err(Error::forbidden(format_args!(
        "{} acts with your rights, and was changed while a sandbox had {}",
        real.display(),
        folder.display()
    ))
    .with_hint("Read it. If it is as you want it, `touch` it while no sandbox has the folder."))
}

/// Checks the links and scripts that the words of a shell command name, if it starts in `folder`.
/// What those scripts call in turn is not followed.
pub(crate) fn check_command(
    home: &Home,
    command: &str,
    folder: &Path,
    variables: &Variables,
) -> Result<()> {
    let command = command.replace(['"', '\''], "");
    for word in command.split(|next: char| next.is_whitespace() || ";&|<>()`=".contains(next)) {
        let in_home =
            ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start));
        let path = match in_home.zip(variables.path("HOME")) {
            Some((rest, users_home)) => users_home.join(rest),
            None => word.into(),
        };
        let real = resolve(home, &folder.join(path))?;
        let is_source =
            real.extension().is_some_and(|it| SCRIPT_EXTENSIONS.iter().any(|known| it == *known));
        if is_source || real.metadata().is_ok_and(|found| found.mode() & 0o111 != 0) {
            check_file(home, &real)?;
        }
    }
    Ok(())
}

/// Takes out of `PATH` the folders in which a sandbox could put a program, such as an active
/// `.venv/bin`: those that one has had, and those within `writable`, which one is about to get.
pub(crate) fn clean_search_path(home: &Home, variables: &mut Variables, writable: &[&Path]) {
    if writable.is_empty() && !Records::folder(home).exists() {
        return;
    }
    let is_exposed = |folder: &Path| {
        writable.iter().any(|top| folder.starts_with(top)) || has_had_sandbox(home, folder)
    };
    // A relative entry depends on where each program starts. Another may be a link in such a folder, or to one.
    let is_safe = |entry: &&str| {
        let entry = Path::new(entry);
        entry.is_absolute() && !is_exposed(entry) && !is_exposed(&real_path(entry))
    };
    if let Some(path) = variables.0.get_mut("PATH") {
        let safe = Vec::from_iter(path.split(':').filter(is_safe));
        // An empty `PATH` would mean the current folder.
        *path = if safe.is_empty() { "/nonexistent".into() } else { safe.join(":") };
    }
}

/// Checks what would lead git from the `.git` of `folder` to another repository's objects.
pub(crate) fn check_checkout(home: &Home, folder: &Path) -> Result<()> {
    check_git_directory(home, &folder.join(".git"))
}

/// Checks a repository as the user named it, if it is local. A push to it also runs its hooks.
pub(crate) fn check_repository(home: &Home, cwd: &Path, repo: &str) -> Result<()> {
    let is_local = Path::new(Remote::parse(repo, cwd)?.0.as_str()).is_absolute();
    let Some(folder) = folder_of(cwd, repo.trim()).filter(|_| is_local) else { return Ok(()) };
    // The second is for a bare one.
    for git_dir in [folder.join(".git"), folder] {
        check_git_directory(home, &git_dir)?;
        if git_dir.join("HEAD").exists() {
            let hooks = fs::read_dir(git_dir.join("hooks")).into_iter().flatten().flatten();
            let hooks = hooks.map(|hook| hook.path()).filter(|hook| hook.extension().is_none());
            hooks.chain([git_dir.join("config")]).try_for_each(|file| check_file(home, &file))?;
            break;
        }
    }
    Ok(())
}

fn check_git_directory(home: &Home, git_dir: &Path) -> Result<()> {
    // It may be a file that names the directory.
    check_file(home, git_dir)?;
    GIT_POINTERS.iter().try_for_each(|name| check_file(home, &git_dir.join(name)))
}
