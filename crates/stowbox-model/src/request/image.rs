//! What a request says about its image.

use std::path::Path;

use serde::{Deserialize, Serialize};
use stowbox_image::archive_path;

/// A manager of toolchains that lives in the user's home.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HomeTool {
    /// Every Rust toolchain, and what `cargo install` has installed.
    Rustup,
    /// The Node that is in use.
    Nvm,
    /// The Python that is in use.
    Pyenv,
}

impl HomeTool {
    /// Returns its name in the settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rustup => "rustup",
            Self::Nvm => "nvm",
            Self::Pyenv => "pyenv",
        }
    }

    /// Every tool.
    pub const ALL: [Self; 3] = [Self::Rustup, Self::Nvm, Self::Pyenv];
}

/// The name of the image that stowbox can build itself.
pub const STANDARD: &str = "standard";

/// Where the image that `--image` names comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ImageSource<'a> {
    /// The host's own programs.
    Host,
    /// A `devcontainer.json` of the host's, or else the project's own.
    DevContainer(Option<&'a Path>),
    /// An archive on the host.
    Archive(&'a Path),
    /// A build's name, or a reference.
    Name,
}

impl<'a> ImageSource<'a> {
    /// Classifies a value of `--image`.
    pub fn of(text: &'a str) -> Self {
        match text {
            "host" => Self::Host,
            "devcontainer" => Self::DevContainer(None),
            _ if text.ends_with(".json") => Self::DevContainer(Some(Path::new(text))),
            _ => archive_path(text).map_or(Self::Name, Self::Archive),
        }
    }

    /// Returns the host's path that it names, if any.
    pub fn path(self) -> Option<&'a Path> {
        match self {
            Self::Archive(path) | Self::DevContainer(Some(path)) => Some(path),
            _ => None,
        }
    }
}
