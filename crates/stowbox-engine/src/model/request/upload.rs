//! An attachment that comes with its content, since its sender is on another machine.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use crate::model::error::{Attempt, Error, Result};

/// In base64, this much fits in a request.
const LARGEST_BYTES: u64 = 20 << 20;
/// A file's name, less room for the number that tells two of one name apart.
const LONGEST_NAME: usize = 240;

/// A file to show in `/inbox/attachments`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// Its name, with no folder.
    pub filename: String,
    /// Its content, in base64.
    pub content: String,
}

impl Upload {
    /// Reads files of this machine, which together are within the limit.
    pub fn read_all(paths: &[impl AsRef<Path>]) -> Result<Vec<Self>> {
        let mut room = LARGEST_BYTES;
        let read = |path: &Path| {
            let mut bytes = Vec::new();
            let file =
                File::open(path).and_then(|file| file.take(room + 1).read_to_end(&mut bytes));
            file.cannot(format_args!("send {} to the server", path.display()))?;
            room = room.checked_sub(bytes.len() as u64).ok_or_else(|| {
                Error::invalid(format_args!(
                    "the attachments are over the limit of {LARGEST_BYTES} bytes"
                ))
                .with_hint("Put large files in the workspace with `stowbox files put`.")
            })?;
            let filename = path.file_name().unwrap_or_default().to_string_lossy().into();
            Ok(Self { filename, content: BASE64_STANDARD.encode(bytes) })
        };
        paths.iter().map(AsRef::as_ref).map(read).collect()
    }

    /// Returns its content, or why it cannot be a file.
    pub(crate) fn bytes(&self) -> Result<Vec<u8>> {
        let name = &self.filename;
        if matches!(name.as_str(), "" | "." | "..")
            || name.contains(['/', '\0'])
            || name.len() > LONGEST_NAME
        {
            return Err(Error::invalid(format_args!("{name:?} cannot name an attachment")));
        }
        (BASE64_STANDARD.decode(&self.content)).map_err(|error| {
            Error::invalid(format_args!("the content of {name:?} is not base64: {error}"))
        })
    }
}
