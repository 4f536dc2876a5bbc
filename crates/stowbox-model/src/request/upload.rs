//! An attachment that comes with its content, since its sender is on another machine.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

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
    /// Encodes `content` for sending.
    pub fn new(filename: String, content: &[u8]) -> Self {
        Self { filename, content: BASE64_STANDARD.encode(content) }
    }

    /// Returns its content, or why it cannot be a file.
    pub fn bytes(&self) -> Result<Vec<u8>> {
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
