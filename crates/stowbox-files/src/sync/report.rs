//! The result of a sync. Paths are relative to the top of either side.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::model::Side;
use crate::{Skipped, lossy};

/// What a sync did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SyncReport {
    /// The files and links that were written or removed. Folders are not listed.
    pub carried: Vec<Carried>,
    /// The paths that both sides had changed.
    pub conflicts: Vec<Conflict>,
    /// The paths that cannot be synced, and were left as they are on both sides.
    #[schema(value_type = Vec<Object>)]
    pub skipped: Vec<Skipped>,
    /// The paths that kept changing during the sync, and wait for the next one.
    #[serde(serialize_with = "lossy::names")]
    #[schema(value_type = Vec<String>)]
    pub unsettled: Vec<PathBuf>,
}

/// One change to one side.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Carried {
    /// The file or link.
    #[serde(serialize_with = "lossy::name")]
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// The side that was changed.
    pub to: Side,
    /// What was done there.
    pub action: Action,
}

/// What a sync did to a file or link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = SyncAction)]
pub enum Action {
    /// It was made, or its content or mode was changed.
    Written,
    /// It was removed.
    Removed,
}

/// Two versions of one path, both of which are kept on both sides.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = SyncConflict)]
pub struct Conflict {
    /// The path, which one version keeps.
    #[serde(serialize_with = "lossy::name")]
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// Where the other version is now.
    #[serde(serialize_with = "lossy::name")]
    #[schema(value_type = String)]
    pub copy: PathBuf,
    /// The side whose version is at `copy`.
    pub copy_from: Side,
}
