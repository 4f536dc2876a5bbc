//! Finds the root certificates that the host trusts.
//!
//! Only `CERTIFICATE` blocks are taken from a file, since one that also holds a private key
//! must not carry it into the sandbox.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;

/// Where distributions keep their bundle. The first that holds a certificate is used.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_FILE_BYTES: u64 = 16 << 20;
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// The files and folders that the host's variables name.
#[derive(Clone)]
pub(crate) struct RootSources {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

/// The host's roots as PEM, with none in both parts.
pub(crate) struct HostRoots {
    pub(crate) system: String,
    pub(crate) added: String,
}

impl RootSources {
    pub(crate) fn new(host_env: &BTreeMap<String, String>) -> Self {
        let get = |name| host_env.get(name).filter(|value| !value.is_empty());
        let files = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].into_iter().filter_map(get);
        let folders = get("SSL_CERT_DIR").into_iter().flat_map(|list| list.split(':'));
        Self {
            files: files.map(PathBuf::from).collect(),
            folders: folders.map(PathBuf::from).collect(),
        }
    }

    pub(crate) fn has_additions(&self) -> bool {
        !(self.files.is_empty() && self.folders.is_empty())
    }

    /// Reads the roots. As in OpenSSL and Node, a source that cannot be read adds nothing.
    pub(crate) fn read(&self) -> HostRoots {
        let system = SYSTEM_BUNDLES
            .iter()
            .map(|path| certificates_in(Path::new(path)))
            .find(|certificates| !certificates.is_empty())
            .unwrap_or_default();
        let entries = self.folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let paths = self.files.iter().cloned().chain(entries.map(|entry| entry.path()));
        let mut added: Vec<_> = paths.flat_map(|path| certificates_in(&path)).collect();
        if !added.is_empty() {
            let mut seen: HashSet<_> = system.iter().cloned().collect();
            added.retain(|certificate| seen.insert(certificate.clone()));
        }
        HostRoots { system: system.concat(), added: added.concat() }
    }
}

fn certificates_in(path: &Path) -> Vec<String> {
    let is_readable = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
    let content = if is_readable { fs::read(path).unwrap_or_default() } else { Vec::new() };
    let blocks = memmem::find_iter(&content, BEGIN).filter_map(|start| {
        let rest = &content[start + BEGIN.len()..];
        let (body, after) = rest.split_at(memchr::memchr(b'-', rest)?);
        let body = str::from_utf8(body).ok().filter(|_| after.starts_with(END.as_bytes()))?;
        Some(format!("{BEGIN}\n{}\n{END}\n", body.trim().replace('\r', "")))
    });
    blocks.collect()
}
