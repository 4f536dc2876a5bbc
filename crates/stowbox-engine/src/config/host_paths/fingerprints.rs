//! Recognises a copy of a folder that a sandbox wrote, by a sample of the files that it changed.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

/// How many files are kept of the whole folder, and how many of those are compared for one subfolder.
const SAMPLE_SIZE: usize = 256;
const COMPARED_FILES: usize = 32;
/// A subfolder may have little else, and unrelated projects have the same.
const COMMON_NAMES: [&str; 3] = [".", "LICEN", "COPYING"];
const MAX_HASHED_BYTES: u64 = 64 << 10;

/// Picks the files that are nearest to a folder's top, since a copy may leave out packages and builds.
#[derive(Default)]
pub(super) struct FileSample(BTreeSet<(usize, String)>);

impl FileSample {
    pub(super) fn add(&mut self, within: &Path) {
        // Repositories have many files in common, such as `HEAD` and the sample hooks.
        if let Some(path) = within.to_str().filter(|_| within.iter().all(|name| name != ".git")) {
            self.0.insert((within.iter().count(), path.into()));
        }
        if self.0.len() > SAMPLE_SIZE {
            self.0.pop_last();
        }
    }
}

/// The sampled files' paths in their folder, each with its hash.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Fingerprints(Vec<(PathBuf, String)>);

impl Fingerprints {
    pub(super) fn take(folder: &Path, sample: FileSample) -> Self {
        let with_hash = |(_, path): (usize, String)| {
            hash_of(&folder.join(&path)).map(|hash| (path.into(), hash))
        };
        Self(sample.0.into_iter().filter_map(with_hash).collect())
    }

    /// Returns whether `folder` is a copy of the sampled folder, or of one of its subfolders.
    pub(super) fn are_found_in(&self, folder: &Path) -> bool {
        let tops = BTreeSet::from_iter(self.0.iter().flat_map(|it| it.0.ancestors().skip(1)));
        tops.into_iter().any(|top| self.is_copy_of(top, folder))
    }

    /// A copy has a third of the files or more. Unrelated projects may share a few.
    fn is_copy_of(&self, top: &Path, folder: &Path) -> bool {
        let is_common = |path: &Path| {
            let starts = |name: &&str| path.to_string_lossy().starts_with(name);
            top != Path::new("") && COMMON_NAMES.iter().any(starts)
        };
        let files = self.0.iter().filter_map(|it| Some((it.0.strip_prefix(top).ok()?, &it.1)));
        let files = Vec::from_iter(files.filter(|it| !is_common(it.0)).take(COMPARED_FILES));
        let same = files.iter().filter(|it| hash_of(&folder.join(it.0)).as_ref() == Some(it.1));
        !files.is_empty() && same.count() * 3 >= files.len()
    }
}

fn hash_of(path: &Path) -> Option<String> {
    // A running sandbox may have put a link or a pipe there.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let size = file.metadata().ok().filter(|found| found.is_file())?.len();
    let mut hasher = blake3::Hasher::new();
    hasher.update(&size.to_le_bytes()).update_reader(file.take(MAX_HASHED_BYTES)).ok()?;
    Some(hasher.finalize().to_string())
}
