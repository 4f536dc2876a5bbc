//! The certificate authority of one sandbox. Its key lives in memory alone.
//!
//! The certificates carry what strict verifiers demand: key identifiers, key usages, critical
//! basic constraints, and a lifetime under 398 days.

use std::io;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use time::{Duration, OffsetDateTime};
use tokio_rustls::TlsAcceptor;

use super::{HTTP_1_1, provider};
use crate::Error;
use crate::policy::Host;

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Authority {
    pub(crate) fn new() -> Result<Self, Error> {
        let make = || {
            let mut params = params("stowbox sandbox CA", Vec::new())?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            CertifiedIssuer::self_signed(params, KeyPair::generate()?)
        };
        make().map(|issuer| Self { issuer }).map_err(|error| Error::Authority(error.into()))
    }

    pub(crate) fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// Returns a TLS server that poses as `host`.
    pub(crate) fn acceptor(&self, host: &Host) -> io::Result<TlsAcceptor> {
        let (certificate, key) = self.issue(host).map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key.into())
            })
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![HTTP_1_1.to_vec()];
        // The configuration serves one connection, so a ticket could never be redeemed.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }

    fn issue(&self, host: &Host) -> Result<(rcgen::Certificate, KeyPair), rcgen::Error> {
        let mut names = vec![host.unbracketed()];
        if host.is_loopback() {
            names.extend(["localhost", "127.0.0.1"].map(String::from));
        }
        let mut params = params("stowbox egress proxy", names)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.issuer)?, key))
    }
}

fn params(common_name: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = now - Duration::days(1);
    params.not_after = now + Duration::days(396);
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}
