//! The user and group that a command runs as inside the sandbox.

use serde::{Deserialize, Serialize};

use crate::spec::USER_ID;

/// The ids that a command has. Without subordinate ids, every account is the same user on the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    /// The user id.
    pub uid: u32,
    /// The group id.
    pub gid: u32,
}

impl Account {
    /// The sandbox's own user.
    pub const USER: Self = Self { uid: USER_ID, gid: USER_ID };
    /// Root. It may ignore the modes of the sandbox's own files, and has no other privilege.
    pub const ROOT: Self = Self { uid: 0, gid: 0 };

    pub(crate) fn is_root(self) -> bool {
        self.uid == 0
    }

    pub(crate) fn to_bytes(self) -> [u8; 8] {
        (u64::from(self.uid) << 32 | u64::from(self.gid)).to_be_bytes()
    }

    pub(crate) fn from_bytes([a, b, c, d, gid @ ..]: [u8; 8]) -> Self {
        Self { uid: u32::from_be_bytes([a, b, c, d]), gid: u32::from_be_bytes(gid) }
    }
}

impl Default for Account {
    fn default() -> Self {
        Self::USER
    }
}
