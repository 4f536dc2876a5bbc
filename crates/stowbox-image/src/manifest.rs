//! The documents that describe an image. OCI's and Docker's have the same shape.

use std::collections::BTreeMap;
use std::io::Read;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::{Error, IoContext, Result};

pub(crate) const MAX_DOCUMENT: u64 = 8 << 20;
const MAX_INDEX_DEPTH: usize = 4;

/// This machine's processor, as images name it.
pub(crate) const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// An index, which lists `manifests`, or a manifest.
#[derive(Deserialize)]
struct ManifestOrIndex {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Descriptor {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    platform: Option<Platform>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    fn is_ours(&self) -> bool {
        ["", "linux"].contains(&&*self.os) && ["", ARCHITECTURE].contains(&&*self.architecture)
    }

    /// Later variants need instructions that this processor may lack.
    fn is_baseline(&self) -> bool {
        matches!(self.variant.as_deref(), None | Some("" | "v1" | "v8"))
    }
}

/// An image for this machine.
pub(crate) struct Manifest {
    pub(crate) config: Descriptor,
    pub(crate) layers: Vec<Descriptor>,
}

impl Manifest {
    /// Reads a manifest, or follows an index to the one for this machine.
    pub(crate) fn find(
        mut bytes: Vec<u8>,
        fetch: impl Fn(&Digest) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        for _ in 0..MAX_INDEX_DEPTH {
            match parse(&bytes, "manifest")? {
                ManifestOrIndex { config: Some(config), layers, .. } => {
                    return Ok(Self { config, layers: layers.unwrap_or_default() });
                }
                ManifestOrIndex { manifests: Some(listed), .. } => bytes = fetch(choose(&listed)?)?,
                _ => break,
            }
        }
        Err(Error::unusable("its manifest is neither OCI's nor Docker's schema 2"))
    }
}

fn choose(listed: &[Descriptor]) -> Result<&Digest> {
    let ours = listed.iter().filter(|one| one.platform.as_ref().is_none_or(Platform::is_ours));
    let best = ours.min_by_key(|one| !one.platform.as_ref().is_some_and(Platform::is_baseline));
    best.map(|one| &one.digest)
        .ok_or_else(|| wrong_platform(listed.iter().filter_map(|one| one.platform.as_ref())))
}

fn wrong_platform<'a>(offered: impl IntoIterator<Item = &'a Platform>) -> Error {
    // Attestations are listed as images for an unknown system.
    let real = offered.into_iter().filter(|platform| platform.os != "unknown");
    let names: Vec<_> = real.map(|one| format!("{}/{}", one.os, one.architecture)).collect();
    let names = if names.is_empty() { "no platform".into() } else { names.join(", ") };
    Error::unusable(format_args!("it is for {names}, and this machine is linux/{ARCHITECTURE}"))
}

/// The parts of an image's configuration that stowbox uses.
pub(crate) struct ImageMetadata {
    /// The configuration's own digest, by which Docker knows the image too.
    pub(crate) id: Digest,
    pub(crate) config: ImageConfig,
    /// The digest of each layer's plain tar, lowest first.
    pub(crate) layers: Vec<Digest>,
}

impl ImageMetadata {
    pub(crate) fn parse(bytes: &[u8], layer_count: usize) -> Result<Self> {
        #[derive(Deserialize)]
        struct Whole {
            #[serde(flatten)]
            platform: Platform,
            config: Option<ContainerConfig>,
            rootfs: Layers,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct ContainerConfig {
            env: Option<Vec<String>>,
            working_dir: Option<String>,
            user: Option<String>,
            shell: Option<Vec<String>>,
        }
        #[derive(Deserialize)]
        struct Layers {
            diff_ids: Option<Vec<Digest>>,
        }

        let Whole { platform, config, rootfs } = parse(bytes, "configuration")?;
        if !platform.is_ours() {
            return Err(wrong_platform([&platform]));
        }
        let layers = rootfs.diff_ids.unwrap_or_default();
        if layers.len() != layer_count {
            return Err(Error::unusable("its manifest and its configuration list other layers"));
        }
        let ContainerConfig { env, working_dir, user, shell } = config.unwrap_or_default();
        let pairs = env.iter().flatten().filter(|pair| !pair.contains('\0'));
        let pairs = pairs.filter_map(|pair| pair.split_once('=')).filter(|pair| !pair.0.is_empty());
        let config = ImageConfig {
            env: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            workdir: working_dir.unwrap_or_default(),
            user: user.unwrap_or_default(),
            shell: shell.unwrap_or_default(),
        };
        Ok(Self { id: Digest::of(bytes).cannot("hash the configuration")?, config, layers })
    }
}

/// Checks the size of what [`read_document`] returned, and its digest if one is given.
pub(crate) fn checked(bytes: Vec<u8>, digest: Option<&Digest>) -> Result<Vec<u8>> {
    if bytes.len() as u64 > MAX_DOCUMENT {
        return Err(Error::unusable("its manifest or configuration is over 8 MiB"));
    }
    if let Some(digest) = digest {
        digest.expect(&digest.watch(&*bytes).finish().cannot("hash a manifest")?)?;
    }
    Ok(bytes)
}

/// Reads a manifest or a configuration, up to one byte over the size limit.
pub(crate) fn read_document(content: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    content.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes).map(|_| bytes)
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::unusable(format_args!("its {what} cannot be read: {error}")))
}

/// An image's runtime configuration. A field that the image does not set is empty.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ImageConfig {
    /// The image's `ENV`.
    pub env: BTreeMap<String, String>,
    pub(crate) workdir: String,
    pub(crate) user: String,
    pub(crate) shell: Vec<String>,
}
