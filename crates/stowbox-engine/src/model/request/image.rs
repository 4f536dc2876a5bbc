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
    pub(crate) const ALL: [Self; 3] = [Self::Rustup, Self::Nvm, Self::Pyenv];
}

pub(crate) const STANDARD: &str = "standard";

/// Where the image that `--image` names comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ImageSource<'a> {
    Host,
    /// A `devcontainer.json` of the host's, or else the project's own.
    DevContainer(Option<&'a Path>),
    Archive(&'a Path),
    /// A build's name, or a reference.
    Name,
}

impl<'a> ImageSource<'a> {
    pub(crate) fn of(text: &'a str) -> Self {
        match text {
            "host" => Self::Host,
            "devcontainer" => Self::DevContainer(None),
            _ if text.ends_with(".json") => Self::DevContainer(Some(Path::new(text))),
            _ => archive_path(text).map_or(Self::Name, Self::Archive),
        }
    }

    pub(crate) fn path(self) -> Option<&'a Path> {
        match self {
            Self::Archive(path) | Self::DevContainer(Some(path)) => Some(path),
            _ => None,
        }
    }
}
