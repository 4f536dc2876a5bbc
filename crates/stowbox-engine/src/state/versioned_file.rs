//! Small JSON files that carry their format's version.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stowbox_files::{Folder, Root};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};

use crate::state::home::read_at_most;

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 16 << 20;

/// A small JSON file that is replaced whole. All that it holds can be found out again, so a
/// damaged one counts as missing.
pub(crate) struct VersionedFile {
    folder: Folder,
    name: String,
    host_path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    content: T,
}

impl VersionedFile {
    pub(crate) fn new(folder: &Path, name: &str) -> Result<Self> {
        let host_path = folder.join(name);
        Ok(Self { folder: Folder::open(folder, Root::Data)?, name: name.to_owned(), host_path })
    }

    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let Ok(file) = self.folder.read(&self.name) else { return Ok(None) };
        let path = self.host_path.display();
        let bytes = read_at_most(file, MAX_BYTES).cannot(format_args!("read {path}"))?;
        let stored: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(version) = stored["version"].as_u64().filter(|version| *version > VERSION) {
            let message = format!("{path} has format {version}, and this stowbox reads {VERSION}");
            return Err(Error::new(ErrorKind::Failed, message)
                .with_hint("Upgrade stowbox, or delete the file."));
        }
        Ok(serde_json::from_value(stored).ok().map(|stored: Versioned<T>| stored.content))
    }

    pub(crate) fn write(&self, content: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(&Versioned { version: VERSION, content })
            .cannot(format_args!("write {}", self.host_path.display()))?;
        self.folder.put(&self.name, bytes.as_slice())?;
        Ok(())
    }

    pub(crate) fn remove(&self) -> Result<()> {
        Ok(self.folder.remove(&self.name, false)?)
    }
}
