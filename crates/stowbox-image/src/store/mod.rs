//! The images of one machine.
//!
//! `names/` has a file for each image, `layers/` the folders that they are made of, and `work/` what
//! is under way. A layer is renamed into place when it is whole and on disk, and only then is a name
//! written, so a kill at any instant leaves the old image or the new one.

mod folders;
mod layers;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_util::if_reachable;

use crate::digest::key;
use crate::error::{Error, IoContext, Result, unless_damaged};
use crate::manifest::ImageConfig;
use crate::reference::Reference;
use crate::view::LayerView;

const FORMAT: u32 = 1;

/// A folder of images, which any number of processes may share.
#[derive(Debug, Clone)]
pub struct ImageStore {
    folder: PathBuf,
}

/// The stored record of a named image.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Image {
    /// A full reference, an archive's path, or the name that a build gave it.
    pub name: String,
    /// A digest of the image's content.
    pub id: String,
    /// When the image was pulled, loaded or built.
    pub created: Timestamp,
    /// The bytes in its layers, which other images may share.
    pub size: u64,
    /// The image's runtime configuration.
    pub config: ImageConfig,
    /// Folders of [`ImageStore::layers`], lowest first.
    pub layers: Vec<String>,
    /// It was pulled for a caller that has neither the user's logins nor the user's network.
    #[serde(default)]
    pub is_public: bool,
    /// The layers of its build's other stages, kept for the next build.
    pub(crate) stages: Vec<String>,
    /// The archive's inode, size and change time, or the cache generation of the build.
    pub(crate) stamp: Option<String>,
    version: u32,
}

/// An image whose layers are locked against deletion until this is dropped.
#[derive(Debug)]
pub struct LockedImage {
    /// The image.
    pub image: Image,
    /// The image's files.
    pub view: LayerView,
    _locks: Vec<File>,
}

impl Image {
    pub(crate) fn new(name: String, id: String, config: ImageConfig, layers: Vec<String>) -> Self {
        let (created, stages) = (Timestamp::now(), Vec::new());
        Self {
            name,
            id,
            created,
            size: 0,
            config,
            layers,
            is_public: false,
            stages,
            stamp: None,
            version: FORMAT,
        }
    }
}

impl ImageStore {
    /// Uses `folder`, which is made when the first image comes.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Returns the folder that holds every layer.
    pub fn layers(&self) -> PathBuf {
        self.folder.join("layers")
    }

    /// Lists the images by name. A damaged record is skipped, so a sweep deletes its layers.
    pub fn list(&self) -> Result<Vec<Image>> {
        let files = folders::entries(&self.names()).cannot("list the images")?;
        let records = files.iter().filter_map(|file| unless_damaged(read_record(file)).transpose());
        let mut images = records.collect::<Result<Vec<_>>>()?;
        images.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(images)
    }

    /// Finds an image by its own name, or else by a short form of its reference.
    pub fn find(&self, name: &str) -> Result<Option<Image>> {
        match (read_record(&self.record(name))?, name.parse::<Reference>()) {
            (None, Ok(reference)) => read_record(&self.record(&reference.to_string())),
            (found, _) => Ok(found),
        }
    }

    /// Finds an image, and locks its layers.
    pub fn open(&self, name: &str) -> Result<Option<LockedImage>> {
        // The layers can be deleted between the two steps, if the name moves to another image just
        // then.
        for _ in 0..2 {
            let Some(image) = self.find(name)? else { break };
            if let Some(held) = self.hold(image)? {
                return Ok(Some(held));
            }
        }
        Ok(None)
    }

    /// Removes a name, and those of its layers that no other image and no sandbox has.
    pub fn remove(&self, name: &str) -> Result<Image> {
        let (record, image) = match self.find(name) {
            Err(Error::Damaged { path, .. }) => {
                (path, Image::new(name.into(), String::new(), ImageConfig::default(), Vec::new()))
            }
            found => {
                let image = found?.ok_or_else(|| Error::NotStored(name.into()))?;
                (self.record(&image.name), image)
            }
        };
        if_reachable(fs::remove_file(record)).cannot("remove the image")?;
        self.release(&image).map(|()| image)
    }

    /// Records a name for layers that the caller has locked.
    pub(crate) fn save(&self, mut image: Image) -> Result<LockedImage> {
        let sizes =
            image.layers.iter().map(|layer| folders::make_accessible(&self.layers().join(layer)));
        image.size = sizes.sum::<io::Result<u64>>().cannot("measure the image")?;
        let held = self.hold(image)?.ok_or_else(|| Error::unusable("a layer of it has gone"))?;
        let (path, work) = (self.record(&held.image.name), self.new_work()?);
        let earlier = unless_damaged(read_record(&path))?;
        let write = || {
            let temp = work.path().join("name");
            let mut file = File::create(&temp)?;
            file.write_all(&serde_json::to_vec(&held.image)?).and_then(|()| file.sync_all())?;
            fs::create_dir_all(self.names()).and_then(|()| fs::rename(temp, &path))
        };
        write().cannot("record the image")?;
        earlier.iter().try_for_each(|earlier| self.release(earlier))?;
        Ok(held)
    }

    pub(crate) fn view(&self, layers: &[String]) -> LayerView {
        LayerView::new(layers.iter().map(|layer| self.layers().join(layer)))
    }

    fn hold(&self, image: Image) -> Result<Option<LockedImage>> {
        let locks = image.layers.iter().map(|layer| self.hold_layer(layer));
        let locks = locks.collect::<Result<Option<Vec<_>>>>()?;
        Ok(locks.map(|_locks| LockedImage { view: self.view(&image.layers), image, _locks }))
    }

    fn names(&self) -> PathBuf {
        self.folder.join("names")
    }

    fn record(&self, name: &str) -> PathBuf {
        self.names().join(key([name]))
    }
}

fn read_record(path: &Path) -> Result<Option<Image>> {
    let read = if_reachable(fs::read(path));
    let Some(bytes) = read.cannot(format_args!("read the image record {}", path.display()))? else {
        return Ok(None);
    };
    let damaged = |source| Error::Damaged { path: path.into(), source };
    let record: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    match record["version"].as_u64() {
        Some(version) if version > FORMAT.into() => {
            Err(Error::NewerFormat { path: path.into(), version })
        }
        _ => serde_json::from_value(record).map(Some).map_err(damaged),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_record_fails_only_its_own_use_and_a_newer_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let store = ImageStore::new(folder.path());
        let save = |name: &str| {
            store
                .save(Image::new(name.into(), "id".into(), ImageConfig::default(), Vec::new()))
                .unwrap()
        };
        for name in ["removed", "replaced"] {
            save(name);
            fs::write(store.record(name), "{").unwrap();
        }
        assert!(matches!(store.open("removed"), Err(Error::Damaged { .. })));
        store.sweep().unwrap();
        save("replaced");
        assert_eq!(store.list().unwrap().len(), 1);
        store.remove("removed").unwrap();
        assert!(store.find("removed").unwrap().is_none());

        fs::write(store.record("newer"), r#"{"version": 2}"#).unwrap();
        assert!(matches!(store.sweep(), Err(Error::NewerFormat { version: 2, .. })));
    }
}
