//! Encrypts what the database must hold but not show.
//!
//! The key is a file beside the database, so this protects a copy of the database, not the machine.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use secrecy::{ExposeSecret, SecretSlice};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};

use super::home::Home;

const FORMAT: u8 = 1;

pub(crate) struct Seal(XChaCha20Poly1305);

impl Seal {
    pub(crate) fn open(home: &Home) -> Result<Self> {
        let cipher = XChaCha20Poly1305::new_from_slice(key(home)?.expose_secret());
        cipher.map(Self).cannot(format_args!("read the key in {}", home.key().display()))
    }

    pub(crate) fn with_key(key: &[u8; 32]) -> Self {
        Self(XChaCha20Poly1305::new(key.into()))
    }

    /// Encrypts `plain`, so that it opens only under the same `label`.
    pub(crate) fn close(&self, label: &str, plain: &[u8]) -> Result<Vec<u8>> {
        let mut nonce = [0; 24];
        getrandom::fill(&mut nonce).cannot("make a nonce")?;
        let payload = Payload { msg: plain, aad: label.as_bytes() };
        let cipher = self.0.encrypt(&nonce.into(), payload).cannot(format_args!("seal {label}"))?;
        Ok([&[FORMAT][..], &nonce, &cipher].concat())
    }

    pub(crate) fn close_json(&self, label: &str, value: &impl Serialize) -> Result<Vec<u8>> {
        self.close(label, &serde_json::to_vec(value).cannot(format_args!("seal {label}"))?)
    }

    pub(crate) fn reveal_json<T: DeserializeOwned>(&self, label: &str, sealed: &[u8]) -> Result<T> {
        serde_json::from_slice(&self.reveal(label, sealed)?).cannot(format_args!("read {label}"))
    }

    pub(crate) fn reveal(&self, label: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let opened = sealed
            .strip_prefix(&[FORMAT])
            .and_then(<[u8]>::split_first_chunk::<24>)
            .and_then(|(nonce, msg)| {
                self.0.decrypt(nonce.into(), Payload { msg, aad: label.as_bytes() }).ok()
            });
        opened.ok_or_else(|| {
            Error::new(ErrorKind::Failed, format_args!("cannot unseal {label}")).with_hint(
                "The file `key` in STOWBOX_HOME must be the one that it was sealed with.",
            )
        })
    }
}

/// Reads the installation's key, making it on first use.
pub(crate) fn key(home: &Home) -> Result<SecretSlice<u8>> {
    let path = home.key();
    let key = match fs::read(&path) {
        // One that is kept elsewhere is shared, and must not be replaced by a server's own.
        Err(error) if error.kind() == io::ErrorKind::NotFound && path.starts_with(home.path()) => {
            make_key(home.path(), &path).and_then(|()| fs::read(&path))
        }
        other => other,
    };
    key.map(SecretSlice::from).cannot(format_args!("read the key in {}", path.display()))
}

/// Of several processes that race here, one key wins, whole.
fn make_key(folder: &Path, path: &Path) -> io::Result<()> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(io::Error::other)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&key)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => fs::File::open(folder)?.sync_all(),
    }
}
