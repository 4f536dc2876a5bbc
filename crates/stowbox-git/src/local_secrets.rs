//! Finds the secrets in a project's `.env` and similar files that its repository does not hold.

use std::collections::VecDeque;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use crate::error::At;
use crate::process::Runnable;
use crate::secrets::EnvFile;
use crate::{Result, RunRepo};

/// The search goes level by level, and stops at these limits.
const MAX_ENTRIES: usize = 20_000;
const MAX_SECRETS: usize = 1000;
const MAX_FILE_BYTES: u64 = 256 << 10;
/// These hold no file of the user's.
const SKIPPED_FOLDERS: [&str; 3] = [".git", "node_modules", "site-packages"];

impl RunRepo {
    /// Returns the name and value of each secret in the credential files under `project`, unless the
    /// commit that the run begins on holds that value. No process may be changing the project.
    pub fn local_secrets(&self, project: &Path) -> Result<Vec<(String, String)>> {
        // A sandbox may have written links, and this follows none that leads out.
        let root = Dir::open_ambient_dir(project, cap_std::ambient_authority()).at(project)?;
        let in_file = |path: PathBuf| {
            let kind = EnvFile::at(path.as_os_str().as_bytes())?;
            root.metadata(&path).ok().filter(|it| it.is_file())?;
            let mut content = Vec::new();
            root.open(&path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut content).ok()?;
            Some(kind.searchable_secrets(&String::from_utf8_lossy(&content)))
        };
        let found = files(&root).into_iter().filter_map(in_file).flatten();
        let mut secrets = Vec::from_iter(found.take(MAX_SECRETS));
        if let Some(start) = self.source().start().filter(|_| !secrets.is_empty()) {
            let values: String = secrets.iter().flat_map(|(_, value)| [value, "\n"]).collect();
            let search =
                self.git(&["grep", "-F", "-I", "-h", "-o", "-f", "-", start.as_str(), "--"]);
            // If the search fails, more values count as secret.
            let tracked = search.output(values.as_bytes())?.stdout;
            secrets.retain(|(_, value)| memchr::memmem::find(&tracked, value.as_bytes()).is_none());
        }
        Ok(secrets)
    }
}

/// Lists the files and links under `root`, nearest first.
fn files(root: &Dir) -> Vec<PathBuf> {
    let (mut folders, mut files) = (VecDeque::from([PathBuf::from(".")]), Vec::new());
    let mut room = MAX_ENTRIES;
    while let Some(folder) = folders.pop_front().filter(|_| room > 0) {
        for entry in root.read_dir(&folder).into_iter().flatten().flatten().take(room) {
            room -= 1;
            let path = folder.join(entry.file_name());
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                files.push(path);
            } else if !SKIPPED_FOLDERS.iter().any(|name| path.ends_with(name)) {
                folders.push_back(path);
            }
        }
    }
    files
}
