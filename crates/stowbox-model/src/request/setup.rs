//! The `setup` setting.

use serde::{Deserialize, Serialize};

/// How a project is set up.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setup {
    /// It is not.
    #[default]
    None,
    /// From its lock files.
    Auto,
    /// With these shell commands.
    Commands(Vec<String>),
}
