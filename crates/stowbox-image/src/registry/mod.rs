//! Pulls from a registry that speaks the OCI distribution API.

mod access;
mod login;
mod session;

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

use reqwest::StatusCode;

pub use access::Registry;
pub use login::Logins;

use crate::digest::Digest;
use crate::error::{Error, IoContext, Result};
use crate::manifest::{self, Descriptor, ImageMetadata, Manifest};
use crate::reference::Reference;
use crate::store::{ImageStore, LockedImage};
use crate::unpack::MAX_BYTES;
use crate::{OnProgress, PullProgress};
use session::RegistrySession;

const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4)];
const DOWNLOADS_AT_ONCE: usize = 4;
const MAX_LAYERS: usize = 500;

impl ImageStore {
    /// Resolves `reference` in the registry, and downloads and unpacks the image unless it is
    /// stored.
    pub fn pull(
        &self,
        reference: &Reference,
        registry: &Registry,
        on_progress: OnProgress,
    ) -> Result<LockedImage> {
        let session = RegistrySession::new(registry, reference)?;
        let document = |path: String, digest: Option<&Digest>| {
            let read = || {
                let response = session.get(&path, 0)?;
                manifest::read_document(response).map_err(|error| session.connection_error(error))
            };
            manifest::checked(with_retries(read, || 0)?, digest)
        };
        let first =
            document(format!("manifests/{}", reference.version()), reference.digest.as_ref())?;
        let Manifest { config, layers } =
            Manifest::find(first, |digest| document(format!("manifests/{digest}"), Some(digest)))?;
        let total = layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size));
        if layers.len() > MAX_LAYERS || total > MAX_BYTES {
            return Err(Error::unusable("it has over 500 layers or 64 GiB"));
        }
        let config = document(format!("blobs/{}", config.digest), Some(&config.digest))?;
        let description = ImageMetadata::parse(&config, layers.len())?;

        let origin = (reference.to_string(), None, registry.is_public);
        self.import(origin, description, on_progress, |folder| {
            let done = AtomicU64::new(0);
            let count = |bytes| {
                let done = (done.fetch_add(bytes, Relaxed) + bytes).min(total);
                on_progress(PullProgress { stage: "pulling", done, total });
            };
            fs::create_dir_all(folder).cannot("make room for the image")?;
            Downloads { session: &session, folder, count: &count }.fetch_all(&layers)?;
            let open = |layer: &Descriptor| {
                File::open(folder.join(layer.digest.to_string())).map(|file| (layer.size, file))
            };
            layers.iter().map(open).collect::<io::Result<_>>().cannot("read a download")
        })
    }
}

struct Downloads<'a> {
    session: &'a RegistrySession<'a>,
    folder: &'a Path,
    count: &'a (dyn Fn(u64) + Sync),
}

impl Downloads<'_> {
    fn fetch_all(&self, layers: &[Descriptor]) -> Result<()> {
        let mut layers = Vec::from_iter(layers);
        layers.sort_by_key(|layer| layer.digest.parts());
        layers.dedup_by_key(|layer| layer.digest.clone());
        let (next, has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let work = || {
            let take =
                || layers.get(next.fetch_add(1, Relaxed)).filter(|_| !has_failed.load(Relaxed));
            (std::iter::from_fn(take).try_for_each(|layer| self.fetch(layer)))
                .inspect_err(|_| has_failed.store(true, Relaxed))
        };
        thread::scope(|scope| {
            let workers = [(); DOWNLOADS_AT_ONCE].map(|()| scope.spawn(work));
            let join = |worker: thread::ScopedJoinHandle<_>| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            workers.into_iter().try_for_each(join)
        })
    }

    /// Completes the file for a layer, which an earlier pull may have begun, and checks it.
    fn fetch(&self, layer: &Descriptor) -> Result<()> {
        let path = self.folder.join(layer.digest.to_string());
        let file = File::options().read(true).append(true).create(true).open(&path);
        let file = file.cannot("write a download")?;
        let length = || file.metadata().map_or(0, |metadata| metadata.len());
        let was_begun = length() > 0;
        (self.count)(length());
        with_retries(|| self.append(layer, &file, length()), length)?;

        let found = (&file).rewind().and_then(|()| layer.digest.watch(&file).finish());
        let Err(mismatch) = layer.digest.expect(&found.cannot("read a download")?) else {
            return Ok(());
        };
        fs::remove_file(&path).cannot("delete a download")?;
        // A loss of power can spoil what the earlier pull wrote.
        if was_begun { self.fetch(layer) } else { Err(mismatch) }
    }

    fn append(&self, layer: &Descriptor, mut file: &File, mut length: u64) -> Result<()> {
        if length >= layer.size {
            return Ok(());
        }
        let response = self.session.get(&format!("blobs/{}", layer.digest), length)?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            file.set_len(0).cannot("write a download")?;
            length = 0;
        }
        let (mut rest, mut buffer) = (response.take(layer.size - length), vec![0; 128 << 10]);
        while rest.limit() > 0 {
            let count = match rest.read(&mut buffer) {
                Ok(0) => Err(io::Error::other("a layer is shorter than its manifest says")),
                read => read,
            };
            let count = count.map_err(|error| self.session.connection_error(error))?;
            file.write_all(&buffer[..count]).cannot("write a download")?;
            (self.count)(count as u64);
        }
        Ok(())
    }
}

/// Retries after a temporary error. An attempt that makes new progress resets the count.
fn with_retries<T>(attempt: impl Fn() -> Result<T>, reached: impl Fn() -> u64) -> Result<T> {
    let (mut delays, mut furthest) = (RETRY_DELAYS.iter(), reached());
    loop {
        let error = match attempt() {
            Err(error) if error.is_temporary() => error,
            outcome => return outcome,
        };
        if reached() > furthest {
            (delays, furthest) = (RETRY_DELAYS.iter(), reached());
        }
        thread::sleep(*delays.next().ok_or(error)?);
    }
}
