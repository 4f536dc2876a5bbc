//! Scratch folders, and this binary run again as a child.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{CWD, FileType, Mode};

/// An unprivileged user and group.
pub(crate) const NOBODY: u32 = 65534;

pub(crate) const ODD_NAMES: [&str; 7] =
    ["日本 🙂.txt", "a+b.txt", "50%.txt", "q?#.txt", "%41.txt", "a&<b>'\".txt", "back\\slash"];

pub(crate) fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

pub(crate) fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

pub(crate) fn mode(path: impl AsRef<Path>) -> u32 {
    fs::symlink_metadata(path).unwrap().mode() & 0o7777
}

pub(crate) fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

pub(crate) fn mkfifo(path: impl AsRef<Path>) {
    rustix::fs::mknodat(CWD, path.as_ref(), FileType::Fifo, Mode::RWXU, 0).unwrap();
}

pub(crate) fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<String> = entries.map(|name| name.to_string_lossy().into()).collect();
    names.sort();
    names
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Returns a command that runs one test again, where [`child_folder`] gives `folder`.
pub(crate) fn as_child(test: &str, folder: &Path) -> Command {
    // This path works for a user who may not enter the build folder.
    let mut command = Command::new("/proc/self/exe");
    command.args(["--exact", test, "--include-ignored", "--nocapture"]);
    command.env_clear().env("CHILD_FOLDER", folder).stdout(Stdio::null());
    command
}

pub(crate) fn child_folder() -> Option<PathBuf> {
    std::env::var_os("CHILD_FOLDER").map(Into::into)
}

/// Runs `body`, the test named `test`, in a scratch folder as a user whom modes bind.
pub(crate) fn unprivileged(test: &str, body: impl FnOnce(&Path)) {
    use std::os::unix::process::CommandExt;

    if let Some(folder) = child_folder() {
        body(&folder);
        return write(folder.join("ran"), "");
    }
    let scratch = tempfile::tempdir().unwrap();
    let mut child = as_child(test, scratch.path());
    if is_root() {
        std::os::unix::fs::chown(scratch.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        child.uid(NOBODY).gid(NOBODY);
    }
    assert!(child.status().unwrap().success());
    assert!(scratch.path().join("ran").exists());
}
