//! Reads the mtimes of the project's files, for those whose content git does not read.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::project::Project;
use crate::Result;
use crate::process::Runnable;
use crate::text::{records, terminated};

/// Lists mtimes. A missing path is no error. Indexes are skipped, since reading a repository
/// rewrites them.
const LIST: &str = r#"xargs -0 sh -c 'find "$@" ! -type d ! -path "*/.git/index" -printf "%T@ %p\0"' sh
exit 0"#;

#[derive(Default)]
pub(super) struct Mtimes(BTreeMap<Vec<u8>, Timestamp>);

impl Mtimes {
    /// Reads the times of the files at and below `paths`.
    pub(super) fn read<'a>(
        project: &Project<'_>,
        paths: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Self> {
        let input = terminated(paths.into_iter().map(|path| [b"./", path].concat()));
        if input.get_ref().is_empty() {
            return Ok(Self::default());
        }
        let listing = project.script("reading the files' times", LIST).run_with(input)?;
        Ok(Self(records(&listing).filter_map(parse).collect()))
    }

    /// Returns when the file `path`, or any file in that folder, was last written.
    pub(super) fn newest(&self, path: &[u8]) -> Option<Timestamp> {
        self.entries(path).map(|(_, time)| *time).max()
    }

    /// Returns the file `path`, or the files in that folder.
    pub(super) fn within<'a>(&'a self, path: &[u8]) -> impl Iterator<Item = &'a Vec<u8>> + use<'a> {
        self.entries(path).map(|(file, _)| file)
    }

    fn entries<'a>(
        &'a self,
        path: &[u8],
    ) -> impl Iterator<Item = (&'a Vec<u8>, &'a Timestamp)> + use<'a> {
        // `0` is the byte after `/`.
        let below = self.0.range([path, b"/"].concat()..[path, b"0"].concat());
        below.chain(self.0.get_key_value(path))
    }
}

/// Reads `SECONDS.FRACTION ./PATH`.
fn parse(record: &[u8]) -> Option<(Vec<u8>, Timestamp)> {
    let space = memchr::memchr(b' ', record)?;
    let (seconds, fraction) = str::from_utf8(&record[..space]).ok()?.split_once('.')?;
    let time = Timestamp::new(seconds.parse().ok()?, fraction.get(..9)?.parse().ok()?).ok()?;
    Some((record[space + 1..].strip_prefix(b"./")?.to_vec(), time))
}
