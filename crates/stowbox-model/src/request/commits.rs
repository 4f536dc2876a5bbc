//! Who a run's commits name, and how they are signed.

use serde::{Deserialize, Serialize};
use stowbox_git::{Identity, SigningKey};

use crate::error::{Error, Result};

/// The co-author that turns the trailer off.
const NOBODY: &str = "none";

/// The trailers and the signature that a run's commits get.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CommitSpec {
    /// `NAME <EMAIL>` or `none`, in place of `user`.
    pub co_author: Option<String>,
    /// Adds `Signed-off-by`.
    pub signoff: bool,
    /// The key for signatures. Only the machine's own settings can name it.
    pub signing_key: Option<SigningKey>,
    /// The machine's user as git knows them, if it is they who asked. Set by the engine.
    pub user: Option<Identity>,
}

impl CommitSpec {
    /// Returns the person who asked, unless nobody is to be named.
    pub fn co_author(&self) -> Result<Option<Identity>> {
        let invalid = |error| {
            Error::invalid(error)
                .with_hint(format_args!("A co-author is `Ada <ada@example.com>` or `{NOBODY}`."))
        };
        match self.co_author.as_deref() {
            None => Ok(self.user.clone()),
            Some(NOBODY) => Ok(None),
            Some(text) => text.parse().map(Some).map_err(invalid),
        }
    }
}
