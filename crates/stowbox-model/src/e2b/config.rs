//! The configuration of an E2B sandbox.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::egress::Egress;
use crate::error::{Error, Result};
use crate::limits::size::Size;

/// How long a paused sandbox keeps its processes, and with them its memory.
pub const FROZEN_FOR: Duration = Duration::from_secs(3600);

/// The configuration of an E2B sandbox, which all of its runs share.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct E2bConfig {
    /// What it is made from: `base`, a snapshot or an image.
    pub template: String,
    /// The image that `template` stood for. The engine fills it in.
    pub image: Option<String>,
    /// Its processors, in place of the settings'.
    pub cpus: Option<u32>,
    /// Its memory, likewise.
    pub memory: Option<Size>,
    /// Where it may connect to.
    pub egress: Egress,
    /// How its ports are reached.
    pub ingress: Ingress,
    /// What becomes of it at its deadline.
    pub at_deadline: AtDeadline,
    /// Whether a request to it ends a pause.
    #[serde(rename = "wakes")]
    pub auto_resume: bool,
    /// How long it may stay paused. Without one, for ever.
    pub retention: Option<Duration>,
    /// The volumes that it sees.
    pub volumes: Vec<VolumeMount>,
}

/// What becomes of a sandbox at its deadline.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AtDeadline {
    /// It is over.
    #[default]
    End,
    /// It is paused.
    Freeze,
    /// It is paused, and keeps only its files.
    #[serde(rename = "shelve")]
    KeepFiles,
}

/// How a sandbox's ports are reached.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ingress {
    /// A request must show a token. Otherwise the sandbox's id is enough.
    pub needs_token: bool,
    /// The `Host` that requests get, in which `${PORT}` stands for the port.
    pub host: Option<String>,
}

/// A volume, and where a sandbox sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VolumeMount {
    /// The volume's name.
    pub name: String,
    /// An absolute path.
    pub path: String,
}

impl E2bConfig {
    /// Refuses settings that contradict each other.
    pub fn check(&self) -> Result<()> {
        if self.auto_resume && self.at_deadline != AtDeadline::Freeze {
            return Err(Error::invalid(
                "a sandbox resumes by itself only if it pauses with its memory at its timeout",
            ));
        }
        check_retention(self.retention)
    }
}

/// Refuses a retention that is out of range.
pub fn check_retention(retention: Option<Duration>) -> Result<()> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    match retention {
        Some(time) if time < FROZEN_FOR || time > LONGEST => {
            Err(Error::invalid("the paused retention must be from an hour to 100 years"))
        }
        _ => Ok(()),
    }
}
