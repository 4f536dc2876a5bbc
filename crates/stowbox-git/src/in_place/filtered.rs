//! Records the content of the user's filtered files at the start of a run.
//!
//! The filter is not available in the sandbox, so after such a file moves, only this record
//! identifies its content.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cap_std::fs::Dir;

use super::user_repo::UserRepo;
use crate::error::At;
use crate::process::Runnable;
use crate::text::records;
use crate::validate::{INITIAL_PLAINTEXTS, Plaintext};
use crate::{Result, RunRepo, gitdir};

impl UserRepo {
    /// Records the files. `private` is the sandbox's git directory, which no job has touched yet.
    pub(super) fn remember_filtered_files(&self, repo: &RunRepo, private: &Path) -> Result<()> {
        let head = BTreeSet::from_iter(repo.source().start());
        if head.is_empty() || !self.may_have_attributes()? || !repo.names_filters(&head)? {
            return Ok(());
        }
        let list = self.private_git(&repo.host, private);
        let list = list.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
        let listing = list.args(["--full-name", "--", ":/"]).run()?;
        let filters = repo.filters(&head, &records(&listing).collect())?;
        let limit = Plaintext::limit(filters.len());
        let root = Dir::open_ambient_dir(&self.folder, cap_std::ambient_authority());
        let root = root.at(&self.folder)?;
        // What cannot be read here cannot be read by the job either.
        let files = filters.into_keys().filter_map(|path| {
            let content = read(&root, &path, limit).ok()?;
            Some(Plaintext { path, content, cleaned: Vec::new() }.to_record())
        });
        gitdir::replace(&repo.dir.join(INITIAL_PLAINTEXTS), files.flatten().collect::<Vec<u8>>())
    }

    /// A quick test that starts no process. It matches a suffix, since an index may compress path
    /// prefixes.
    fn may_have_attributes(&self) -> Result<bool> {
        for file in self.index_files()? {
            let index = gitdir::read_if_present(&file)?.unwrap_or_default();
            if memchr::memmem::find(&index, b"attributes\0").is_some() {
                return Ok(true);
            }
        }
        Ok(self.common_dir.join("info/attributes").exists())
    }
}

fn read(root: &Dir, path: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let path = std::ffi::OsStr::from_bytes(path);
    if !root.symlink_metadata(path)?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut content = Vec::new();
    root.open(path)?.take(limit as u64).read_to_end(&mut content)?;
    Ok(content)
}
