//! Creates, locks and deletes layers.
//!
//! Whoever uses a layer has a shared lock on its folder, and whoever deletes it an exclusive one.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, RenameFlags, renameat_with, syncfs};
use rustix::io::Errno;

use super::folders::{self, WorkDir};
use super::{Image, ImageStore, LockedImage};
use crate::digest::key;
use crate::error::{IoContext, Result};
use crate::manifest::ImageMetadata;
use crate::unpack::{LayerUnpacker, decompress};
use crate::{OnProgress, PullProgress};

/// How long the layers of a failed build, and the downloads of a failed pull, are kept for a retry.
const RETRY_WINDOW: Duration = Duration::from_secs(24 * 3600);

impl ImageStore {
    /// Deletes what no image and no process needs.
    pub fn sweep(&self) -> Result<()> {
        let is_stale = |path: &Path| {
            let changed = fs::metadata(path).and_then(|metadata| metadata.modified());
            changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > RETRY_WINDOW))
        };
        let abandoned = folders::entries(&self.work()).cannot("list the images")?;
        for work in abandoned.iter().filter_map(|path| WorkDir::try_take(path)) {
            if is_stale(work.path()) {
                work.forget_downloads()?;
            }
        }
        let layers = folders::entries(&self.layers()).cannot("list the images")?;
        self.delete_unused(layers.into_iter().filter(|layer| is_stale(layer)))
    }

    /// Unpacks an image into one layer, unless that is there, and names it.
    ///
    /// `fetch` gets a folder for its downloads, and returns each layer's size and content.
    pub(crate) fn import<R: Read>(
        &self,
        (name, stamp, is_public): (String, Option<String>, bool),
        ImageMetadata { id, config, layers }: ImageMetadata,
        on_progress: OnProgress,
        fetch: impl FnOnce(&Path) -> Result<Vec<(u64, R)>>,
    ) -> Result<LockedImage> {
        let layer = key(layers.iter().map(ToString::to_string));
        let work = WorkDir::take(&self.work().join(&layer)).cannot("make room for the image")?;
        let unpack = || {
            let contents = fetch(&work.downloads())?;
            let (total, done) = (contents.iter().map(|(size, _)| size).sum(), AtomicU64::new(0));
            let mut unpacker = LayerUnpacker::new(&work.new_tree()?)?;
            for ((_, content), digest) in contents.into_iter().zip(&layers) {
                let counted = Counted(content, |count| {
                    let done = done.fetch_add(count, Ordering::Relaxed) + count;
                    on_progress(PullProgress { stage: "unpacking", done, total });
                });
                let mut plain = digest.watch(decompress(counted).cannot("read a layer")?);
                unpacker.apply(&mut plain)?;
                digest.expect(&plain.finish().cannot("read a layer")?)?;
            }
            self.add_layer(&layer, &work.tree())
        };
        let _lock = self.hold_layer(&layer)?.map_or_else(unpack, Ok)?;
        work.forget_downloads()?;
        self.save(Image {
            stamp,
            is_public,
            ..Image::new(name, id.to_string(), config, vec![layer])
        })
    }

    pub(crate) fn new_work(&self) -> Result<WorkDir> {
        let make = || {
            fs::create_dir_all(self.work())?;
            WorkDir::take(&tempfile::Builder::new().prefix("").tempdir_in(self.work())?.keep())
        };
        make().cannot("make room for the image")
    }

    pub(crate) fn hold_layer(&self, layer: &str) -> Result<Option<File>> {
        folders::lock(&self.layers().join(layer), File::lock_shared).cannot("open an image")
    }

    /// Renames a finished folder to a layer, and locks it. If another process was first, its layer
    /// is used.
    pub(crate) fn add_layer(&self, layer: &str, tree: &Path) -> Result<File> {
        let path = self.layers().join(layer);
        let add = || -> io::Result<_> {
            folders::make_accessible(tree)?;
            let ours = File::open(tree)?;
            ours.lock_shared().and_then(|()| ours.set_modified(SystemTime::now()))?;
            syncfs(&ours)?;
            fs::create_dir_all(self.layers())?;
            loop {
                match renameat_with(CWD, tree, CWD, &path, RenameFlags::NOREPLACE) {
                    Err(Errno::EXIST) => {}
                    renamed => return Ok(renamed.map(|()| ours)?),
                }
                if let Some(theirs) = folders::lock(&path, File::lock_shared)? {
                    return Ok(theirs);
                }
            }
        };
        add().cannot("store a layer")
    }

    /// Deletes the layers that only this image, which has lost its name, had.
    pub(super) fn release(&self, image: &Image) -> Result<()> {
        self.delete_unused(
            image.layers.iter().chain(&image.stages).map(|it| self.layers().join(it)),
        )
    }

    fn delete_unused(&self, layers: impl Iterator<Item = PathBuf>) -> Result<()> {
        let named = || -> Result<HashSet<PathBuf>> {
            let all = self.list()?.into_iter().flat_map(|image| [image.layers, image.stages]);
            Ok(all.flatten().map(|layer| self.layers().join(layer)).collect())
        };
        let named_before = named()?;
        for layer in layers.filter(|layer| !named_before.contains(layer)) {
            // Only a lock holder writes a name, so this second check, under the lock, is final.
            if let Some(_lock) = folders::try_lock(&layer)
                && !named()?.contains(&layer)
            {
                let bin = self.new_work()?;
                fs::rename(&layer, bin.tree()).cannot("delete a layer")?;
            }
        }
        Ok(())
    }

    fn work(&self) -> PathBuf {
        self.folder.join("work")
    }
}

/// Reports how many bytes each read gave.
struct Counted<R, F>(R, F);

impl<R: Read, F: Fn(u64)> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1(*count as u64))
    }
}
