//! The images of this machine: listing, pulling, building and removing.

mod build;
mod builder;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_image::Image;
use stowbox_model::error::Result;
use stowbox_model::request::image::ImageSource;

pub use crate::run::images::{ImageObserver, STANDARD_TOOLS};
pub use build::BuildRequest;
pub use stowbox_model::request::image::HomeTool;

use super::engine::handle;
use crate::placement::Feature;
use crate::run::images::fetcher::{ImageFetcher, store};
use crate::service::engine::Engine;

/// An image that is stored here.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ImageInfo {
    /// What `image` calls it: a full reference, an archive's path, or the name of a build.
    pub name: String,
    /// A digest that changes with its content.
    pub id: String,
    /// When it was pulled or built.
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// The bytes in its layers, which other images may share.
    pub size: u64,
}

impl From<Image> for ImageInfo {
    fn from(Image { name, id, created, size, .. }: Image) -> Self {
        Self { name, id, created_at: created, size }
    }
}

handle! {
    /// The operations on stored images.
    pub fn images() -> Images
}

impl Images<'_> {
    /// Lists the stored images by name.
    pub fn list(&self) -> Result<Vec<ImageInfo>> {
        Ok(store(&self.engine.home).list()?.into_iter().map(Into::into).collect())
    }

    /// Returns a stored image.
    pub fn get(&self, name: &str) -> Result<ImageInfo> {
        let found = store(&self.engine.home).find(&self.stored_name(name))?;
        Ok(found.ok_or_else(|| stowbox_image::Error::NotStored(name.into()))?.into())
    }

    /// Says whether a sandbox can start on this image with nothing fetched or built.
    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(ImageSource::of(name) == ImageSource::Host
            || store(&self.engine.home).find(&self.stored_name(name))?.is_some())
    }

    /// Brings an image from its registry or its archive, unless it is here and unchanged.
    pub fn pull(&self, name: &str, observer: ImageObserver) -> Result<ImageInfo> {
        self.check_may_change()?;
        self.engine.authorizer().check_image(name)?;
        Ok(self.fetcher()?.refresh(name, observer)?.image.into())
    }

    /// Removes an image. Sandboxes that run on it go on.
    pub fn remove(&self, name: &str) -> Result<ImageInfo> {
        self.check_may_change()?;
        Ok(store(&self.engine.home).remove(&self.stored_name(name))?.into())
    }

    /// Every project runs on the same images.
    fn check_may_change(&self) -> Result<()> {
        self.engine.placement.require(Feature::ImageStore)?;
        self.engine.principal.check_is_admin()
    }

    fn fetcher(&self) -> Result<ImageFetcher> {
        let Engine { home, variables, cwd, .. } = self.engine.clone();
        Ok(ImageFetcher { home, variables, cwd, policy: self.engine.authorizer().policy()? })
    }

    /// An archive is stored under its real path.
    fn stored_name(&self, name: &str) -> String {
        let ImageSource::Archive(path) = ImageSource::of(name) else { return name.to_owned() };
        let path = self.engine.cwd.join(path);
        path.canonicalize().unwrap_or(path).to_string_lossy().into_owned()
    }
}
