//! Loads an image from an OCI archive or folder, from `docker save`, or from a tar of a file system.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::OnProgress;
use crate::digest::Digest;
use crate::error::{Error, IoContext, Result, unless_damaged};
use crate::manifest::{self, ImageConfig, ImageMetadata, Manifest};
use crate::store::{ImageStore, LockedImage};
use crate::unpack::{LimitedReader, MAX_BYTES, MAX_HEADER, decompress, normalize};

const OCI_MARK: &str = "oci-layout";
const OCI_INDEX: &str = "index.json";
const DOCKER_MANIFEST: &str = "manifest.json";

impl ImageStore {
    /// Returns the image in the archive at `path`, which is unpacked unless it is unchanged.
    pub fn load(&self, path: &Path, on_progress: OnProgress) -> Result<LockedImage> {
        let action = format!("read the image {}", path.display());
        let path = fs::canonicalize(path).cannot(&action)?;
        let metadata =
            fs::metadata(if path.is_dir() { path.join(OCI_INDEX) } else { path.clone() });
        let Some(it) = metadata.ok().filter(fs::Metadata::is_file) else {
            return Err(Error::invalid(path.display(), "it is no archive and no OCI folder"));
        };
        let name = path.to_string_lossy().into_owned();
        let stamp = Some(format!("{} {} {}.{}", it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        if let Some(held) =
            unless_damaged(self.open(&name))?.filter(|held| held.image.stamp == stamp)
        {
            return Ok(held);
        }

        let work = self.new_work()?;
        let archive = ImageArchive::open(&path, &work.path().join("plain")).cannot(&action)?;
        let (description, layers) = archive.describe()?;
        self.import((name, stamp, false), description, on_progress, |_| {
            Ok(layers.into_iter().map(|layer| (layer.limit(), layer)).collect())
        })
    }
}

struct ImageArchive {
    path: PathBuf,
    /// The offset and size of each member of a tar. `None` for an OCI folder.
    members: Option<HashMap<PathBuf, (u64, u64)>>,
}

impl ImageArchive {
    /// Members are read out of order, so a compressed tar is first decompressed to `spare`.
    fn open(path: &Path, spare: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Ok(Self { path: path.into(), members: None });
        }
        let path = if is_tar(File::open(path)?) {
            path
        } else if is_tar(decompress(File::open(path)?)?) {
            io::copy(
                &mut decompress(File::open(path)?)?.take(MAX_BYTES),
                &mut File::create(spare)?,
            )?;
            spare
        } else {
            return Err(io::Error::other("it is no tar file, plain or with gzip or zstd"));
        };
        let (mut members, mut links) = (HashMap::new(), Vec::new());
        let remaining = Cell::new(MAX_HEADER);
        for entry in
            tar::Archive::new(LimitedReader(File::open(path)?, &remaining)).entries_with_seek()?
        {
            remaining.set(MAX_HEADER);
            let entry = entry?;
            let name = normalize(&entry.path()?);
            match entry.link_name()? {
                Some(to) if entry.header().entry_type().is_hard_link() => {
                    links.push((name, normalize(&to)))
                }
                Some(to) => {
                    links.push((name.clone(), normalize(&name.with_file_name("").join(to))))
                }
                None => drop(members.insert(name, (entry.raw_file_position(), entry.size()))),
            }
        }
        // `docker save` writes a layer that occurs twice as a link.
        for (name, target) in links {
            members.extend(members.get(&target).copied().map(|place| (name, place)));
        }
        Ok(Self { path: path.into(), members: Some(members) })
    }

    fn describe(&self) -> Result<(ImageMetadata, Vec<Take<File>>)> {
        let (config, layers) = if self.has(OCI_MARK) || self.members.is_none() {
            let blob = |digest: &Digest| format!("blobs/{}/{}", digest.parts().0, digest.parts().1);
            let fetch = |digest: &Digest| self.document(&blob(digest), Some(digest));
            let Manifest { config, layers } =
                Manifest::find(self.document(OCI_INDEX, None)?, fetch)?;
            (fetch(&config.digest)?, layers.iter().map(|layer| blob(&layer.digest)).collect())
        } else if self.has(DOCKER_MANIFEST) && !self.has("etc") {
            #[derive(Deserialize)]
            #[serde(rename_all = "PascalCase")]
            struct DockerSaveEntry {
                config: String,
                layers: Vec<String>,
            }
            let saved: Vec<DockerSaveEntry> =
                manifest::parse(&self.document(DOCKER_MANIFEST, None)?, DOCKER_MANIFEST)?;
            let Ok([DockerSaveEntry { config, layers }]) = <[DockerSaveEntry; 1]>::try_from(saved)
            else {
                return Err(Error::unusable("the archive must hold exactly one image"));
            };
            (self.document(&config, None)?, layers)
        } else {
            return self.describe_file_system().cannot("read the archive");
        };
        let contents = layers.iter().map(|layer| self.member(layer)).collect::<Result<_>>()?;
        Ok((ImageMetadata::parse(&config, layers.len())?, contents))
    }

    fn describe_file_system(&self) -> io::Result<(ImageMetadata, Vec<Take<File>>)> {
        let id = Digest::of(io::BufReader::with_capacity(1 << 20, File::open(&self.path)?))?;
        let whole = File::open(&self.path)?.take(fs::metadata(&self.path)?.len());
        Ok((
            ImageMetadata { layers: vec![id.clone()], id, config: ImageConfig::default() },
            vec![whole],
        ))
    }

    fn has(&self, name: &str) -> bool {
        self.members.as_ref().is_some_and(|members| members.contains_key(Path::new(name)))
    }

    fn member(&self, name: &str) -> Result<Take<File>> {
        let name = normalize(Path::new(name));
        let open = || -> io::Result<_> {
            let Some(members) = &self.members else {
                let size = fs::metadata(self.path.join(&name))?.len();
                return Ok(File::open(self.path.join(&name))?.take(size));
            };
            let (start, size) = members.get(&name).ok_or(io::ErrorKind::NotFound)?;
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(*start)).map(|_| file.take(*size))
        };
        open().cannot(format_args!("read {} in the archive", name.display()))
    }

    fn document(&self, name: &str, digest: Option<&Digest>) -> Result<Vec<u8>> {
        let bytes = manifest::read_document(self.member(name)?).cannot("read the archive")?;
        manifest::checked(bytes, digest)
    }
}

/// Returns whether `content` starts as a plain tar does.
pub(crate) fn is_tar(mut content: impl Read) -> bool {
    let mut header = [0; 512];
    content.read_exact(&mut header).is_ok() && header[257..].starts_with(b"ustar")
}
