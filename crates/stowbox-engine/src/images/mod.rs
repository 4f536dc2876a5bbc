//! The images of this machine: listing, pulling, building and removing them.

mod build;
pub(crate) mod home_tools;
mod library;
mod workshop;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_image::Image;

pub use build::BuildRequest;
pub use home_tools::HomeTool;
pub(crate) use library::{Library, Naming, STANDARD, store};
pub(crate) use workshop::OWN_FOLDER;

use crate::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::finisher::Notes;
use crate::protocol::Headway;
use crate::request::RunRequest;

/// The programs of the `standard` image.
pub const STANDARD_TOOLS: [&str; 15] = [
    "git", "curl", "wget", "jq", "yq", "rg", "fdfind", "tree", "sqlite3", "psql", "python3", "uv",
    "node", "npm", "gh",
];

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

/// Hears how a pull or a build is getting on.
#[derive(Clone, Copy)]
pub struct Onlooker<'a> {
    /// What is being done.
    pub notes: Notes<'a>,
    /// How far a download or an unpacking has come.
    pub headway: &'a (dyn Fn(Headway) + Sync),
    /// What a build's commands print.
    pub output: &'a (dyn Fn(&[u8]) + Sync),
}

impl Onlooker<'_> {
    /// One that does not listen.
    pub const NOBODY: Self = Self { notes: &|_| {}, headway: &|_| {}, output: &|_| {} };
}

impl Engine {
    /// Lists the stored images by name.
    pub fn images(&self) -> Result<Vec<ImageInfo>> {
        Ok(store(&self.home).list()?.into_iter().map(Into::into).collect())
    }

    /// Returns a stored image.
    pub fn image(&self, name: &str) -> Result<ImageInfo> {
        let found = store(&self.home).find(&self.stored_name(name))?;
        Ok(found.ok_or_else(|| stowbox_image::Error::NotStored(name.into()))?.into())
    }

    /// Says whether a sandbox can start on this image with nothing fetched or built.
    pub fn has_image(&self, name: &str) -> Result<bool> {
        Ok(Naming::of(name) == Naming::Host
            || store(&self.home).find(&self.stored_name(name))?.is_some())
    }

    /// Brings an image from its registry or its archive, unless it is here and unchanged.
    pub fn pull_image(&self, name: &str, onlooker: Onlooker) -> Result<ImageInfo> {
        self.check_may_change_images()?;
        self.check_image(name)?;
        Ok(self.library()?.refresh(name, onlooker)?.image.into())
    }

    /// Removes an image. Sandboxes that run on it go on.
    pub fn remove_image(&self, name: &str) -> Result<ImageInfo> {
        self.check_may_change_images()?;
        Ok(store(&self.home).remove(&self.stored_name(name))?.into())
    }

    /// Refuses an image in a file that the caller may not name. A registry is judged when it is asked.
    pub(crate) fn check_image(&self, name: &str) -> Result<()> {
        let Some(path) = Naming::of(name).path() else { return Ok(()) };
        let names_it = |usual: &RunRequest| usual.image.as_deref() == Some(name);
        if !names_it(&self.defaults()?) && !self.project_grant()?.as_ref().is_some_and(names_it) {
            self.check_host_path(path)?;
        }
        self.resolve_path(path).map(drop)
    }

    /// Every project runs on the same images.
    fn check_may_change_images(&self) -> Result<()> {
        if self.home.cluster().is_some() {
            return Err(Error::invalid("in a cluster, Kubernetes pulls and keeps the images")
                .with_hint("Push the image to a registry, and name it with --image."));
        }
        self.check_may_write().and_then(|()| self.check_project(None))
    }

    fn library(&self) -> Result<Library> {
        let (variables, cwd) = (self.variables.clone(), self.cwd.clone());
        Ok(Library { home: self.home.clone(), variables, cwd, bounds: self.confinement()? })
    }

    /// An archive is stored under its real path.
    fn stored_name(&self, name: &str) -> String {
        let Naming::Archive(path) = Naming::of(name) else { return name.to_owned() };
        let path = self.cwd.join(path);
        path.canonicalize().unwrap_or(path).to_string_lossy().into_owned()
    }
}

impl From<stowbox_image::Error> for Error {
    fn from(error: stowbox_image::Error) -> Self {
        use stowbox_image::Error::{Denied, Invalid, NotPublished, NotStored, OutOfBounds};
        let kind = match error {
            Invalid { .. } => ErrorKind::Invalid,
            NotStored(_) | NotPublished(_) | Denied { .. } => ErrorKind::NotFound,
            OutOfBounds(_) => ErrorKind::Forbidden,
            _ => ErrorKind::temporary_if(error.is_temporary()),
        };
        Self::from_cause(kind, &error, error.hint())
    }
}
