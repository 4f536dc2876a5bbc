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
    file: Option<PathBuf>,
    folders: Vec<PathBuf>,
    node_file: Option<PathBuf>,
}

/// The host's roots, as PEM.
pub(crate) struct HostRoots {
    pub(crate) system: String,
    /// The certificates that the variables name and the system bundle lacks.
    pub(crate) added: String,
    /// The certificates that Node needs besides its built-in ones, since it does not read the
    /// system's.
    pub(crate) for_node: String,
}

impl RootSources {
    pub(crate) fn new(host_env: &BTreeMap<String, String>) -> Self {
        let get = |name| host_env.get(name).filter(|value| !value.is_empty());
        let folders = get("SSL_CERT_DIR").into_iter().flat_map(|list| list.split(':'));
        Self {
            file: get("SSL_CERT_FILE").map(PathBuf::from),
            folders: folders.map(PathBuf::from).collect(),
            node_file: get("NODE_EXTRA_CA_CERTS").map(PathBuf::from),
        }
    }

    pub(crate) fn has_additions(&self) -> bool {
        self.file.is_some() || self.node_file.is_some() || !self.folders.is_empty()
    }

    /// Reads the roots. As in OpenSSL and Node, a source that cannot be read adds nothing.
    pub(crate) fn read(&self) -> HostRoots {
        let (bundle, system) = SYSTEM_BUNDLES
            .iter()
            .map(|path| (Path::new(path), certificates_in(Path::new(path))))
            .find(|(_, certificates)| !certificates.is_empty())
            .unwrap_or((Path::new(""), Vec::new()));

        // Variables often name the system's own bundle and folder, which are slow to read again.
        let folders =
            self.folders.iter().filter(|folder| Some(folder.as_path()) != bundle.parent());
        let entries = folders.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let paths = self.file.iter().chain(&self.node_file).cloned().chain(entries);
        let mut added: Vec<_> =
            paths.filter(|path| path != bundle).flat_map(|path| certificates_in(&path)).collect();
        if !added.is_empty() {
            let mut seen: HashSet<_> = system.iter().cloned().collect();
            added.retain(|certificate| seen.insert(certificate.clone()));
        }

        let (system, added) = (system.concat(), added.concat());
        let for_node = match &self.node_file {
            Some(path) if path == bundle => [system.as_str(), &added].concat(),
            Some(path) => {
                let mut named = certificates_in(path);
                named.retain(|certificate| !added.contains(certificate));
                named.concat() + &added
            }
            None => added.clone(),
        };
        HostRoots { system, added, for_node }
    }
}

fn certificates_in(path: &Path) -> Vec<String> {
    let is_readable = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
    let content = if is_readable { fs::read(path).unwrap_or_default() } else { Vec::new() };
    let blocks = memmem::find_iter(&content, BEGIN).filter_map(|start| {
        let rest = &content[start + BEGIN.len()..];
        let (body, after) = rest.split_at(memchr::memchr(b'-', rest)?);
        let body = str::from_utf8(body).ok().filter(|_| after.starts_with(END.as_bytes()))?;
        Some([BEGIN, "\n", body.trim(), "\n", END, "\n"].concat())
    });
    blocks.collect()
}
