//! The variables and files that make programs in the sandbox use the proxy and trust it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::HostRule;
use crate::tls::{Authority, HostRoots};

/// Names of the sandbox's own loopback, where its dev servers listen.
const OWN_LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

const PROXY_VARIABLES: [&str; 6] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "http_proxy",
    "https_proxy",
    // Yarn 2 and later read only their own.
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
];

/// Switches for programs that otherwise ignore the proxy variables.
const OPT_INS: [&str; 2] = ["NODE_USE_ENV_PROXY", "ELECTRON_GET_USE_PROXY"];

/// Variables that replace a program's root certificates, and so need the full bundle.
const BUNDLE_VARIABLES: [&str; 13] = [
    "SSL_CERT_FILE", // OpenSSL, Python, Ruby, Go, uv, rustls-native-certs
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CODEX_CA_CERTIFICATE",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

/// Variables that add to a program's own roots. A short file keeps its start quick.
const EXTRA_VARIABLES: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "DENO_CERT"];

/// The variables and files that the sandbox needs in order to use the proxy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientSetup {
    /// Variables for every process. Those of secrets are not among them.
    pub variables: BTreeMap<String, String>,
    /// Files by their path inside. They hold certificates alone, and all may read them.
    pub files: BTreeMap<PathBuf, String>,
}

impl ClientSetup {
    pub(crate) fn new(proxy_port: u16, rules: &[HostRule]) -> Self {
        let is_opened_on_every_port = |name: &str| {
            let mut loopbacks = rules.iter().filter_map(HostRule::loopback);
            loopbacks.any(|(host, port)| port.is_none() && host.unbracketed() == name)
        };
        let unproxied: Vec<_> =
            OWN_LOOPBACK.into_iter().filter(|name| !is_opened_on_every_port(name)).collect();

        let mut inside = Self::default();
        inside.set(&PROXY_VARIABLES, &format!("http://127.0.0.1:{proxy_port}"));
        inside.set(&["NO_PROXY", "no_proxy"], &unproxied.join(","));
        inside.set(&OPT_INS, "1");
        // With its opt-in, Node 22 warns at every start. The option that silences one warning
        // alone stops Node 18 from starting.
        inside.set(&["NODE_NO_WARNINGS"], "1");
        inside
    }

    pub(crate) fn trust(&mut self, folder: &Path, authority: Option<&Authority>, host: &HostRoots) {
        let own = authority.map(Authority::pem).unwrap_or_default();
        let bundle = [own.as_str(), &host.added, &host.system].concat();
        self.add_file(&BUNDLE_VARIABLES, folder.join("ca-bundle.pem"), bundle);
        self.add_file(&EXTRA_VARIABLES, folder.join("ca.pem"), own + &host.for_node);
    }

    fn add_file(&mut self, variables: &[&str], path: PathBuf, content: String) {
        if !content.is_empty() {
            self.set(variables, &path.to_string_lossy());
            self.files.insert(path, content);
        }
    }

    fn set(&mut self, names: &[&str], value: &str) {
        self.variables.extend(names.iter().map(|&name| (name.to_owned(), value.to_owned())));
    }
}
