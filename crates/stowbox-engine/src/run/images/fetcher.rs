//! Finds the image that a name means, and fetches it if it is not here.

use std::path::{Path, PathBuf};

use stowbox_files::{FileError, Folder, Root};
use stowbox_image::Error::{Denied, OutOfBounds};
use stowbox_image::{
    DevContainer, ImageStore, LockedImage, Logins, PullProgress, Reference, Registry,
};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::protocol::StageProgress;
use stowbox_model::request::image::{ImageSource, STANDARD};
use stowbox_model::server::policy::CallerPolicy;
use stowbox_model::variables::Variables;
use stowbox_util::text::decode;
use url::Url;

use super::ImageObserver;
use crate::config::http;
use crate::config::settings::text::read as read_text;
use crate::state::home::{Home, read_at_most};

const LONGEST_DEV_CONTAINER: u64 = 1 << 20;
const HOW_TO_ALLOW: &str = "To allow a private image, name it with --image, in the project's `image` \
    setting, or in `server.allow_images`. A project's token can do none of these.";

/// Who named an image.
#[derive(Clone, Copy, PartialEq)]
enum NamedBy {
    Caller,
    /// A file of the project, which a stranger or a job may have written.
    Project,
}

pub(crate) fn store(home: &Home) -> ImageStore {
    ImageStore::new(home.path().join("images"))
}

/// Gets images from the store, and pulls them with one caller's logins and policy.
pub(crate) struct ImageFetcher {
    pub(crate) home: Home,
    pub(crate) variables: Variables,
    pub(crate) cwd: PathBuf,
    pub(crate) policy: Option<CallerPolicy>,
}

impl ImageFetcher {
    /// Returns the image for a sandbox on `project`. A dev container adds its variables to it.
    pub(crate) fn get_for(
        &self,
        name: &str,
        project: &Path,
        observer: ImageObserver,
    ) -> Result<LockedImage> {
        let ImageSource::DevContainer(file) = ImageSource::of(name) else {
            return self.get(name, observer);
        };
        let DevContainer { image, env, ignored } = match file {
            Some(path) => DevContainer::parse(name, &read_text(&self.cwd.join(path))?)?,
            None => read_dev_container(project)?,
        };
        // An agent can write the file, so it may not lead to the host's files.
        if ImageSource::of(&image) != ImageSource::Name {
            return Err(Error::invalid(format_args!(
                "the dev container's image {image:?} is neither in a registry nor built here"
            )));
        }
        if !ignored.is_empty() {
            (observer.notes)(&format!("The dev container goes without {}", ignored.join(", ")));
        }
        let named_by = if file.is_some() { NamedBy::Caller } else { NamedBy::Project };
        let mut locked = self.get_as(&image, named_by, observer)?;
        locked.image.config.env.extend(env);
        Ok(locked)
    }

    /// Returns an image, and asks no registry about a stored one that the caller may use.
    pub(crate) fn get(&self, name: &str, observer: ImageObserver) -> Result<LockedImage> {
        self.get_as(name, NamedBy::Caller, observer)
    }

    fn get_as(
        &self,
        name: &str,
        named_by: NamedBy,
        observer: ImageObserver,
    ) -> Result<LockedImage> {
        let store = store(&self.home);
        let stored = (ImageSource::of(name) == ImageSource::Name).then(|| store.open(name));
        let Some(stored) = stored.transpose()?.flatten() else {
            return self.fetch(name, named_by, observer);
        };
        let is_it = |name: &String| {
            store.find(name).is_ok_and(|found| found.is_some_and(|it| it.name == stored.image.name))
        };
        if self.has_users_rights(named_by)
            || stored.image.is_public
            || stored.image.name == STANDARD
            || self.policy.iter().flat_map(|policy| &policy.images).any(is_it)
        {
            Ok(stored)
        } else if name.parse::<Reference>().is_ok_and(|it| it.to_string() == stored.image.name) {
            // Only the registry can say whether this caller may have it.
            self.fetch(name, named_by, observer)
        } else {
            Err(Error::forbidden(format_args!("the image {name} is not open to this project"))
                .with_hint(HOW_TO_ALLOW))
        }
    }

    fn has_users_rights(&self, named_by: NamedBy) -> bool {
        named_by == NamedBy::Caller
            && !self.policy.as_ref().is_some_and(|it| it.is_bound_to_project)
    }

    /// Returns what the archive or the registry has now.
    pub(crate) fn refresh(&self, name: &str, observer: ImageObserver) -> Result<LockedImage> {
        self.fetch(name, NamedBy::Caller, observer)
    }

    fn fetch(&self, name: &str, named_by: NamedBy, observer: ImageObserver) -> Result<LockedImage> {
        let on_progress = |PullProgress { stage, done, total }| {
            let (stage, total) = (stage.into(), Some(total));
            (observer.progress)(StageProgress { stage, counts_bytes: true, done, total });
        };
        let reference: Reference = match ImageSource::of(name) {
            ImageSource::Archive(path) => {
                return Ok(store(&self.home).load(&self.cwd.join(path), &on_progress)?);
            }
            ImageSource::Name if name == STANDARD => {
                let message = "the standard image is built, not pulled";
                return Err(Error::new(ErrorKind::NotFound, message)
                    .with_hint("Build it once, with `stowbox image build standard`."));
            }
            ImageSource::Name => name.parse()?,
            ImageSource::Host | ImageSource::DevContainer(_) => {
                return Err(Error::invalid(format_args!("{name:?} cannot be pulled or built on"))
                    .with_hint("Name an image in a registry, such as debian:12, or an archive."));
            }
        };
        let is_projects = named_by == NamedBy::Project;
        let policy = self.policy.clone().or_else(|| is_projects.then(CallerPolicy::default));
        let has_logins = self.has_users_rights(named_by);
        let may_reach = |url: &Url| {
            let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
            let endpoint = format!("{host}:{}", port.unwrap_or_default());
            policy.as_ref().is_none_or(|policy| policy.reaches(&endpoint))
        };
        let client = match policy.clone() {
            Some(it) => http::public_client(&self.variables, move |site| it.opens_remote(site))?,
            None => http::client(&self.variables)?,
        };
        let logins =
            if has_logins { Logins::of(self.variables.0.clone()) } else { Logins::default() };
        (observer.notes)(&format!("Pulling {reference}"));
        let registry = Registry { client, logins, is_public: !has_logins, may_reach: &may_reach };
        store(&self.home).pull(&reference, &registry, &on_progress).map_err(|error| match error {
            Denied { .. } | OutOfBounds(_) if !has_logins => Error::from(error).with_hint(format_args!(
                "An image that a project or its token names is pulled with no login, from a public \
                 address. Run `stowbox image pull {reference}` first. {HOW_TO_ALLOW}"
            )),
            other => other.into(),
        })
    }
}

fn read_dev_container(project: &Path) -> Result<DevContainer> {
    let project = Folder::open(project, Root::Project)?;
    for name in DevContainer::PATHS {
        let file = match project.read(name) {
            Err(FileError::NotFound { .. }) => continue,
            file => file?,
        };
        let bytes =
            read_at_most(file, LONGEST_DEV_CONTAINER).cannot(format_args!("read {name}"))?;
        let text = decode(&bytes).cannot(format_args!("read {name}"))?;
        return Ok(DevContainer::parse(name, &text)?);
    }
    Err(Error::invalid(format_args!("the project has no {}", DevContainer::PATHS.join(" or "))))
}
