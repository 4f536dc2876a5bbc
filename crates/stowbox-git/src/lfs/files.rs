//! Puts content in the place of a project's pointer files.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use memchr::memmem;

use super::{FILTER, Pointer};
use crate::enclosure::Inside;
use crate::error::At;
use crate::process::Job;
use crate::text::{printable, records, terminated};
use crate::{Enclosure, Oid, Result, RunRepo};

type Files = BTreeMap<Vec<u8>, Pointer>;

/// Prints each of the paths on its input that holds a pointer, a NUL, and the pointer's id.
const FIND_POINTERS: &str = r#"xargs -0 sh -c '
    find "$@" -prune -type f -size -1024c -exec grep -HZ -m 1 "^oid sha256:" {} +' sh
exit 0"#;
/// Replaces the file `$1` with its input in one step, if that has `$2` bytes.
const REPLACE: &str = r#"set -e
draft=$(git rev-parse --git-path lfs-draft)
rm -f "$draft" && cp -p "./$1" "$draft" && cat >"$draft"
[ "$(wc -c <"$draft")" -eq "$2" ] && mv -f "$draft" "./$1""#;

impl RunRepo {
    /// Fills a project that no agent has seen, and returns a warning if some pointers remain.
    pub(crate) fn fill_checkout(&self, project: &Path, git_dir: &Path) -> Result<Option<String>> {
        let index = git_dir.join("index");
        if !may_use_lfs(project, &index)? {
            return Ok(None);
        }
        let (files, warning) = self.obtain(self.lfs_files()?)?;
        if files.is_empty() {
            return Ok(warning);
        }
        for path in files.keys().map(|path| project.join(OsStr::from_bytes(path))) {
            fs::remove_file(&path).at(&path)?;
        }
        // Git distrusts a file that is newer than the index, and would mark each for reading again.
        let later = SystemTime::now() + Duration::from_secs(86_400);
        File::open(&index).and_then(|index| index.set_modified(later)).at(&index)?;
        self.git(&["checkout-index", "--index", "-z", "--stdin"])
            .env("GIT_WORK_TREE", project)
            .env("GIT_INDEX_FILE", &index)
            .env("FILTER", FILTER)
            .env("STORE", self.setup.lender.git_dir())
            .config("filter.lfs.smudge", r#"set -- smudge "$STORE"; eval "$FILTER""#)
            .feed(terminated(files.keys()))?;
        Ok(warning)
    }

    /// Fills those of a used project's files that are still the pointers of the run's start.
    pub(crate) fn fill_resumed(&self, enclosure: &dyn Enclosure) -> Result<Option<String>> {
        let mut files = self.lfs_files()?;
        if files.is_empty() {
            return Ok(None);
        }
        let found = Inside::script(enclosure, "finding LFS pointers", FIND_POINTERS)
            .feed(terminated(files.keys().map(|path| [b"./", &path[..]].concat())))?;
        let found: BTreeSet<_> = found.split(|byte| *byte == b'\n').collect();
        files.retain(|path, pointer| {
            found.contains(
                &[b"./", &path[..], b"\0oid sha256:", pointer.oid.0.as_bytes()].concat()[..],
            )
        });
        let (files, warning) = self.obtain(files)?;
        for (path, pointer) in &files {
            if let (Ok(path), Some(content)) = (str::from_utf8(path), self.content(pointer)) {
                let replace = Inside::script(enclosure, "writing an LFS file", REPLACE);
                replace.args([path, &pointer.size.to_string()]).feed(content)?;
            }
        }
        if !files.is_empty() {
            Inside::git(enclosure, &["update-index", "--add", "-z", "--stdin"])
                .feed(terminated(files.keys()))?;
        }
        Ok(warning)
    }

    /// Downloads for `files`, and returns those that have content and a warning about the rest.
    /// A failure that may pass is an error, since a later run would get the content.
    fn obtain(&self, files: Files) -> Result<(Files, Option<String>)> {
        let failure = match self.download(files.values()) {
            Err(error) if error.is_temporary() && !self.host.skips_lfs_errors() => {
                return Err(error);
            }
            outcome => outcome.err(),
        };
        let store = self.published_content();
        let (ready, missing): (Files, Files) = files.into_iter().partition(|(_, p)| store.has(p));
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

    /// The pointers at the run's start, at the paths that its attributes give to LFS.
    fn lfs_files(&self) -> Result<Files> {
        let Some(start) = self.source().start() else { return Ok(Files::new()) };
        let Some(index) = self.lfs_index(start)? else { return Ok(Files::new()) };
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

    /// Those of `paths` that the attributes in `commit` give to LFS.
    pub(crate) fn lfs_tracked(
        &self,
        commit: &Oid,
        paths: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<BTreeSet<Vec<u8>>> {
        let paths = terminated(paths);
        let index = if paths.get_ref().is_empty() { None } else { self.lfs_index(commit)? };
        let Some(index) = index else { return Ok(BTreeSet::new()) };
        let ask = self.git(&["check-attr", "--cached", "--stdin", "-z", "filter"]);
        Ok(super::given_to_lfs(&ask.env("GIT_INDEX_FILE", index).feed(paths)?))
    }

    /// Reads `commit` into a scratch index, unless its attributes give nothing to LFS.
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
