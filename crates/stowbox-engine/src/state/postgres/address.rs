//! What `STOWBOX_DATABASE` says, and connecting to it.

use std::sync::Arc;
use std::time::Duration;

use postgres::config::SslMode;
use postgres::{Client, Config, NoTls};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::unverified::AnyCertificate;

const FORM: &str = "Write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=require.";
const TIMEOUT: Duration = Duration::from_secs(15);
/// The locks of a server whose machine has vanished are freed within half a minute. A plan made with
/// no values would expect a third of all rows to be due, and read the table.
const SETTINGS: &str = "SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5;
    SET tcp_keepalives_count = 3; SET plan_cache_mode = force_custom_plan";

pub(super) struct Address {
    config: Config,
    /// Absent with `sslmode=disable`. If the address demands TLS, the certificate is verified.
    tls: Option<MakeRustlsConnect>,
}

impl Address {
    /// No error quotes the address, which holds a password.
    pub(super) fn parse(url: &str) -> Result<Self> {
        let invalid = |why: &dyn std::fmt::Display| {
            Error::invalid(format_args!("the database's address {why}")).with_hint(FORM)
        };
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(invalid(&"does not start with postgres://"));
        }
        // The driver knows neither `sslrootcert` nor the modes that verify.
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut roots, mut options) = (None, Vec::new());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("sslrootcert", path)) => roots = Some(path),
                Some(("sslmode", "verify-ca" | "verify-full")) => options.push("sslmode=require"),
                _ => options.push(option),
            }
        }
        let mut config: Config =
            format!("{base}?{}", options.join("&")).parse().map_err(|error| {
                let cause = Error::from_cause(ErrorKind::Invalid, &error, None);
                invalid(&format_args!("cannot be read: {cause}"))
            })?;
        config.application_name("stowbox").tcp_user_timeout(TIMEOUT).keepalives_idle(TIMEOUT);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(TIMEOUT);
        }
        if roots.is_some() {
            config.ssl_mode(SslMode::Require);
        }
        let tls = match config.get_ssl_mode() {
            SslMode::Disable => None,
            SslMode::Prefer => Some(tls(None)?),
            _ => Some(tls(Some(read_roots(roots)?))?),
        };
        Ok(Self { config, tls })
    }

    pub(super) fn connect(&self) -> Result<Client> {
        let connected = match &self.tls {
            Some(tls) => self.config.connect(tls.clone()),
            None => self.config.connect(NoTls),
        };
        let connected =
            connected.and_then(|mut client| client.batch_execute(SETTINGS).map(|()| client));
        connected.cannot("connect to the state database").map_err(|error| {
            error.into_temporary().with_hint("Check STOWBOX_DATABASE, and that PostgreSQL is up.")
        })
    }
}

fn read_roots(roots_file: Option<&str>) -> Result<RootCertStore> {
    let certificates = match roots_file {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(path) => {
            let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            (CertificateDer::pem_file_iter(&*path).and_then(Iterator::collect::<Result<_, _>>))
                .cannot(format_args!("read the database's certificate authority in {path}"))?
        }
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(roots)
}

/// Without `roots`, any certificate is accepted.
fn tls(roots: Option<RootCertStore>) -> Result<MakeRustlsConnect> {
    #[expect(deprecated, reason = "its successor needs aws-lc")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let any = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let config = (ClientConfig::builder_with_provider(provider))
        .with_safe_default_protocol_versions()
        .cannot("set up TLS")?;
    let config = match roots {
        Some(roots) => config.with_root_certificates(roots),
        None => config.dangerous().with_custom_certificate_verifier(any),
    };
    Ok(MakeRustlsConnect::new(config.with_no_client_auth()))
}
