//! Turns the objects under a prefix into a tree.
//!
//! `object_store` fails a whole page of a listing for one name that is not a path,
//! and shows the folder marker `a/` as an empty object `a`. MinIO hides `a/b`
//! while there is an object `a`. So a listing is not trusted: an object
//! counts as deleted only once the bucket has been asked for it by name.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use futures_util::TryStreamExt;
use jiff::Timestamp;
use object_store::path::{Error as KeyError, Path as Key};
use object_store::{Error, ObjectMeta, ObjectStoreExt};

use super::bucket_client::{BucketClient, stamp_of};
use super::error::SyncError;
use super::model::{Node, Tree};
use super::replica::PathError;
use super::scan::{Rules, Scan};
use super::workers::in_parallel;
use crate::staged::TEMPORARY_PREFIX;
use crate::swap::ABANDONED_SECONDS;
use crate::{SkipReason, Skipped};

pub(super) fn scan(bucket: &BucketClient, rules: &Rules, base: &Tree) -> Result<Scan, SyncError> {
    let mut listing = Listing { bucket, objects: BTreeMap::new(), scan: Scan::default() };
    listing.list_folder(&bucket.prefix).map_err(|error| bucket.failure(error))?;
    listing.delete_abandoned();
    listing.check_by_name(base)?;
    listing.build_tree(rules);
    listing.add_empty_folders(base);
    Ok(listing.scan)
}

struct Listing<'a> {
    bucket: &'a BucketClient,
    objects: BTreeMap<PathBuf, ObjectMeta>,
    scan: Scan,
}

impl Listing<'_> {
    /// Lists all below `folder`, and gets as near to each bad name as it can.
    fn list_folder(&mut self, folder: &Key) -> Result<(), Error> {
        let Some(mut bad) = self.list_after(folder, None)? else { return Ok(()) };
        match self.bucket.call(self.bucket.store.list_with_delimiter(Some(folder))) {
            Ok(level) => {
                level.objects.into_iter().for_each(|object| self.add(object));
                let mut below = level.common_prefixes.iter().filter(|below| *below != folder);
                return below.try_for_each(|below| self.list_folder(below));
            }
            Err(error) => drop(bad_name(error)?),
        }
        loop {
            let path = self.relative(&bad).into();
            self.scan.skipped.push(Skipped { path, reason: SkipReason::BadObjectName });
            match self.list_after(folder, Some(&key_after(&bad)?))? {
                Some(next) if next != bad => bad = next,
                _ => return Ok(()),
            }
        }
    }

    /// Lists until the end, or until a page fails for a bad name, which it returns.
    fn list_after(&mut self, folder: &Key, offset: Option<&Key>) -> Result<Option<String>, Error> {
        let mut objects = match offset {
            Some(offset) => self.bucket.store.list_with_offset(Some(folder), offset),
            None => self.bucket.store.list(Some(folder)),
        };
        loop {
            match self.bucket.call(objects.try_next()) {
                Ok(Some(object)) => self.add(object),
                Ok(None) => return Ok(None),
                Err(error) => return bad_name(error).map(Some),
            }
        }
    }

    fn relative<'k>(&self, key: &'k str) -> &'k str {
        let rest = key.strip_prefix(self.bucket.prefix.as_ref()).unwrap_or(key);
        rest.strip_prefix('/').unwrap_or(rest)
    }

    fn add(&mut self, object: ObjectMeta) {
        let path = PathBuf::from(self.relative(object.location.as_ref()));
        // An object is listed before a folder marker of the same name.
        if path.file_name().is_some() {
            self.objects.entry(path).or_insert(object);
        }
    }

    fn has_objects_below(&self, path: &Path) -> bool {
        let mut after = self.objects.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        after.next().is_some_and(|(next, _)| next.starts_with(path))
    }

    /// Deletes the staged uploads that a killed sync has left. A failure leaves them for the next scan.
    fn delete_abandoned(&self) {
        let now = Timestamp::now().as_second();
        for (path, object) in &self.objects {
            if path.to_str().is_some_and(|it| it.starts_with(TEMPORARY_PREFIX) && !it.contains('/'))
                && now - object.last_modified.timestamp() > ABANDONED_SECONDS
            {
                let _ = self.bucket.call(self.bucket.store.delete(&object.location));
            }
        }
    }

    /// Asks by name for each known file that was not listed, and for what may be a folder marker.
    fn check_by_name(&mut self, base: &Tree) -> Result<(), SyncError> {
        let is_known = |path: &Path| base.get(path).is_some_and(Node::is_file_or_link);
        let unlisted =
            base.keys().filter(|path| is_known(path) && !self.objects.contains_key(*path));
        let empty =
            self.objects.iter().filter(|(_, object)| object.size == 0).map(|(path, _)| path);
        let unsure = empty.filter(|path| !is_known(path) && !self.has_objects_below(path));
        let paths: Vec<PathBuf> = unlisted.chain(unsure).cloned().collect();
        let bucket = self.bucket;
        let head = |path: &PathBuf| bucket.call_on_object(bucket.store.head(&bucket.key(path)?));
        for (path, answer) in in_parallel(&paths, head) {
            match answer {
                Ok(object) => drop(self.objects.insert(path.clone(), object)),
                Err(PathError::Changed) => drop(self.objects.remove(path)),
                Err(PathError::Refused(why)) => {
                    self.scan.exclude(path, Some(SkipReason::Refused(why)))
                }
                Err(PathError::Fatal(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn build_tree(&mut self, rules: &Rules) {
        for (path, object) in &self.objects {
            let is_folder = self.has_objects_below(path);
            let scan = &mut self.scan;
            if (is_folder && object.size == 0)
                || !add_parents(scan, path, |scan, parent| scan.check_name(rules, parent))
            {
                continue;
            }
            if scan.tree.contains_key(path) || !scan.check_name(rules, path) {
                continue;
            }
            match stamp_of(&object.e_tag) {
                _ if is_folder => scan.exclude(path, Some(SkipReason::ObjectIsFolderToo)),
                Some(stamp) => scan.add_file(path.clone(), object.size, None, stamp),
                None => {
                    scan.exclude(path, Some(SkipReason::Refused("the store gives no ETag".into())))
                }
            }
        }
    }

    /// A folder with no files cannot show in a bucket, so its absence is not a deletion.
    fn add_empty_folders(&mut self, base: &Tree) {
        let files = base.iter().filter(|(_, node)| node.is_file_or_link());
        let with_files: HashSet<&Path> = files.flat_map(|(path, _)| path.ancestors()).collect();
        for path in base.keys().filter(|path| !with_files.contains(path.as_path())) {
            if add_parents(&mut self.scan, path, |_, _| true) {
                self.scan.tree.entry(path.clone()).or_insert(Node::Folder);
            }
        }
    }
}

/// Adds the folders above `path`, from the top. Returns false at one that cannot be a folder.
fn add_parents(
    scan: &mut Scan,
    path: &Path,
    check_name: impl Fn(&mut Scan, &Path) -> bool,
) -> bool {
    let mut parent = PathBuf::new();
    path.parent().into_iter().flatten().all(|name| {
        parent.push(name);
        if !scan.tree.contains_key(&parent) && check_name(scan, &parent) {
            scan.tree.insert(parent.clone(), Node::Folder);
        }
        scan.tree.get(&parent) == Some(&Node::Folder)
    })
}

/// Returns the name that a listing failed on, or the error if it failed otherwise.
fn bad_name(error: Error) -> Result<String, Error> {
    match error {
        Error::InvalidPath {
            source: KeyError::BadSegment { path, .. } | KeyError::EmptySegment { path },
        } => Ok(path),
        other => Err(other),
    }
}

/// Returns a valid key that sorts just after `bad`, and after all that is bad in the same place.
fn key_after(bad: &str) -> Result<Key, KeyError> {
    let mut key = String::new();
    for segment in bad.split('/') {
        if let Some(at) = segment.find(|c: char| c.is_ascii_control()) {
            key.push_str(&segment[..at]);
            key.push(if segment[at..].starts_with('\x7f') { '\u{80}' } else { ' ' });
            break;
        }
        key.push_str(segment);
        if matches!(segment, "" | "." | "..") {
            // This is the character after the slash.
            key.push('0');
            break;
        }
        key.push('/');
    }
    Key::parse(key)
}
