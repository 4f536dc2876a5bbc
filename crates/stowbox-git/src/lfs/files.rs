//! Replaces a project's LFS pointer files with their content.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use memchr::memmem;

use super::pointer::Pointer;
use crate::error::At;
use crate::git_sandbox::{LFS_FILTER, SandboxCommand};
use crate::process::Runnable;
use crate::text::{printable, records, terminated};
use crate::{GitSandbox, Oid, Result, RunRepo};

type PointerFiles = BTreeMap<Vec<u8>, Pointer>;

/// Prints each of the paths on its input that holds a pointer, a NUL, and the pointer's id.
const FIND_POINTERS: &str = r#"xargs -0 sh -c '
    find "$@" -prune -type f -size -1024c -exec grep -HZ -m 1 "^oid sha256:" {} +' sh
exit 0"#;
/// Replaces the file `$1` with stdin atomically, if stdin has `$2` bytes.
const REPLACE: &str = r#"set -e
draft=$(git rev-parse --git-path lfs-draft)
rm -f "$draft" && cp -p "./$1" "$draft" && cat >"$draft"
[ "$(wc -c <"$draft")" -eq "$2" ] && mv -f "$draft" "./$1""#;

impl RunRepo {
    /// Replaces the pointers in a fresh checkout, and returns a warning if some remain.
    pub(crate) fn checkout_lfs_files(
        &self,
        project: &Path,
        git_dir: &Path,
    ) -> Result<Option<String>> {
        let index = git_dir.join("index");
        if !may_use_lfs(project, &index)? {
            return Ok(None);
        }
        let (files, warning) = self.download_files(self.lfs_files()?)?;
        if files.is_empty() {
            return Ok(warning);
        }
        for path in files.keys().map(|path| project.join(OsStr::from_bytes(path))) {
            fs::remove_file(&path).at(&path)?;
        }
        // Git treats a file that is newer than the index as racily clean, and would read each
        // again.
        let later = SystemTime::now() + Duration::from_secs(86_400);
        File::open(&index).and_then(|index| index.set_modified(later)).at(&index)?;
        self.git(&["checkout-index", "--index", "-z", "--stdin"])
            .env("GIT_WORK_TREE", project)
            .env("GIT_INDEX_FILE", &index)
            .env("FILTER", LFS_FILTER)
            .env("STORE", self.spec.alternate.git_dir())
            .config("filter.lfs.smudge", r#"set -- smudge "$STORE"; eval "$FILTER""#)
            .run_with(terminated(files.keys()))?;
        Ok(warning)
    }

    /// In a used project, replaces the files that are still the pointers of the run's start commit.
    pub(crate) fn resume_lfs_files(&self, sandbox: &dyn GitSandbox) -> Result<Option<String>> {
        let mut files = self.lfs_files()?;
        if files.is_empty() {
            return Ok(None);
        }
        let found = SandboxCommand::script(sandbox, "finding LFS pointers", FIND_POINTERS)
            .run_with(terminated(files.keys().map(|path| [b"./", &path[..]].concat())))?;
        let found: BTreeSet<_> = found.split(|byte| *byte == b'\n').collect();
        files.retain(|path, pointer| {
            found.contains(
                &[b"./", &path[..], b"\0oid sha256:", pointer.oid.as_str().as_bytes()].concat()[..],
            )
        });
        let (files, warning) = self.download_files(files)?;
        for (path, pointer) in &files {
            if let (Ok(path), Some(content)) = (str::from_utf8(path), self.content(pointer)) {
                let replace = SandboxCommand::script(sandbox, "writing an LFS file", REPLACE);
                replace.args([path, &pointer.size.to_string()]).run_with(content)?;
            }
        }
        if !files.is_empty() {
            SandboxCommand::git(sandbox, &["update-index", "--add", "-z", "--stdin"])
                .run_with(terminated(files.keys()))?;
        }
        Ok(warning)
    }

    /// Downloads the content of `files`, and returns those that have it and a warning about the
    /// rest. A temporary failure is an error, since a later run would get the content.
    fn download_files(&self, files: PointerFiles) -> Result<(PointerFiles, Option<String>)> {
        let failure = match self.download(files.values()) {
            Err(error) if error.is_temporary() && !self.host.skips_lfs_errors() => {
                return Err(error);
            }
            outcome => outcome.err(),
        };
        let store = self.published_content();
        let (ready, missing): (PointerFiles, PointerFiles) =
            files.into_iter().partition(|(_, p)| store.has(p));
        let warning = missing.keys().next().map(|first| {
            let files = match missing.len() - 1 {
                0 => format!("{} is", printable(first)),
                more => format!("{} and {more} more are", printable(first)),
            };
            let why = failure.map_or("the remote lacks it".to_owned(), |error| error.explain());
            format!("{files} checked out without the Git LFS content: {why}")
        });
        Ok((ready, warning))
    }

    /// Returns the pointers in the run's start commit, at the paths that LFS tracks.
    fn lfs_files(&self) -> Result<PointerFiles> {
        let Some(start) = self.source().start() else { return Ok(PointerFiles::new()) };
        let Some(index) = self.lfs_index(start)? else { return Ok(PointerFiles::new()) };
        let listing =
            self.git(&["ls-files", "--stage", "-z"]).env("GIT_INDEX_FILE", index).run()?;
        // Each line is `MODE OID STAGE\tPATH`.
        let file = |line: &'_ [u8]| {
            let (entry, path) = line.split_at(memchr::memchr(b'\t', line)?);
            let blob = entry.strip_prefix(b"100")?.split(|byte| *byte == b' ').nth(1)?;
            Some((path[1..].to_vec(), Oid::parse(blob)?))
        };
        let mut blobs: BTreeMap<_, _> = records(&listing).filter_map(file).collect();
        let tracked = self.lfs_tracked(start, blobs.keys())?;
        blobs.retain(|path, _| tracked.contains(path));
        let pointers = self.pointers_among(&Vec::from_iter(blobs.values().cloned()))?;
        let pointer = |(path, blob)| Some((path, pointers.get(&blob)?.clone()));
        Ok(blobs.into_iter().filter_map(pointer).collect())
    }

    /// Returns the `paths` that LFS tracks, by the attributes in `commit`.
    pub(crate) fn lfs_tracked(
        &self,
        commit: &Oid,
        paths: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<BTreeSet<Vec<u8>>> {
        let paths = terminated(paths);
        let index = if paths.get_ref().is_empty() { None } else { self.lfs_index(commit)? };
        let Some(index) = index else { return Ok(BTreeSet::new()) };
        let ask = self.git(&["check-attr", "--cached", "--stdin", "-z", "filter"]);
        Ok(lfs_paths_in(&ask.env("GIT_INDEX_FILE", index).run_with(paths)?))
    }

    /// Reads `commit` into a scratch index, unless LFS tracks nothing in it.
    fn lfs_index(&self, commit: &Oid) -> Result<Option<PathBuf>> {
        let search = ["grep", "-q", "-F", "filter=lfs", commit.as_str(), "--"];
        if !self.git(&search).arg(":(glob)**/.gitattributes").test()? {
            return Ok(None);
        }
        self.scratch_index(commit).map(Some)
    }
}

/// Rules LFS out for nearly every fresh checkout, without starting a process.
fn may_use_lfs(project: &Path, index: &Path) -> Result<bool> {
    let holds = |file: &Path, text: &[u8]| {
        let is_file = file.symlink_metadata().is_ok_and(|found| found.is_file());
        Ok(is_file && memmem::find(&fs::read(file).at(file)?, text).is_some())
    };
    Ok(holds(&project.join(".gitattributes"), b"filter=lfs")?
        || holds(index, b"/.gitattributes\0")?)
}

/// Returns the paths that LFS tracks, from the output of `git check-attr -z filter`.
pub(crate) fn lfs_paths_in(answer: &[u8]) -> BTreeSet<Vec<u8>> {
    let fields: Vec<_> = answer.split(|byte| *byte == 0).collect();
    let tracked = fields.chunks_exact(3).filter(|triple| triple[2] == b"lfs");
    tracked.map(|triple| triple[0].to_vec()).collect()
}
