//! The `[mail]` table.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use url::{Host, Url};

use super::address::check_address;
use crate::error::{Error, Result};
use crate::limits::size::Size;
use crate::names::WorkspaceName;

/// The `[mail]` table. Addresses are in lower case.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the names say what they hold")]
pub struct MailSettings {
    pub workspace: Option<WorkspaceName>,
    pub name: Option<String>,
    pub address: Option<String>,
    pub owner: Option<String>,
    pub senders: Vec<String>,
    pub recipients: Vec<String>,
    /// Where mail is fetched from.
    pub imap: Option<Endpoint>,
    /// Where mail is submitted. Without it, mail goes through Resend.
    pub smtp: Option<Endpoint>,
    /// The receiving server, as its `Authentication-Results` name it.
    pub receiver: Option<String>,
    /// DKIM's TXT records by their full names, which end in a dot. If there are any, DNS is not asked.
    pub dkim: BTreeMap<String, String>,
    /// The largest mail that is read or written.
    pub max_size: Size,
    /// How many mails of one sender are answered in an hour.
    pub max_per_hour: u32,
    /// How many mails of one thread are answered in a day.
    pub max_per_thread: u32,
    /// How often a mail is offered to a server that does not take it.
    pub max_attempts: u32,
    /// How long originals, attachments and the files of `sent` and `failed` are kept.
    pub keep: Duration,
}

impl MailSettings {
    /// A mail is held in memory, and must fit in one message to a keeper.
    pub const LARGEST_MAIL: Size = Size(64 << 20);
}

impl Default for MailSettings {
    fn default() -> Self {
        Self {
            workspace: None,
            name: None,
            address: None,
            owner: None,
            senders: Vec::new(),
            recipients: Vec::new(),
            imap: None,
            smtp: None,
            receiver: None,
            dkim: BTreeMap::new(),
            max_size: Size(25 << 20),
            max_per_hour: 30,
            max_per_thread: 50,
            max_attempts: 6,
            keep: Duration::from_secs(30 * 24 * 3600),
        }
    }
}

/// A mail server, and the login there.
#[derive(Debug, Clone)]
pub struct Endpoint {
    /// Its name or address.
    pub host: String,
    /// Its port.
    pub port: u16,
    /// How the connection is protected.
    pub security: Security,
    /// The user, if the URL has one.
    pub user: Option<String>,
    /// The password, if the URL has one.
    pub password: Option<SecretString>,
    /// The IMAP folder, if the URL has one.
    pub folder: Option<String>,
}

/// How a connection to a mail server is protected.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Security {
    /// TLS from the first byte.
    Tls,
    /// TLS after `STARTTLS`, which the server must offer.
    StartTls,
    /// Not at all.
    None,
}

impl Endpoint {
    /// Parses an IMAP server's URL.
    pub fn imap(text: &str) -> Result<Self> {
        Self::parse(text, "imap", [993, 143, 143])
    }

    /// Parses an SMTP server's URL.
    pub fn smtp(text: &str) -> Result<Self> {
        Self::parse(text, "smtp", [465, 587, 25])
    }

    /// `ports` are the usual ones for each [`Security`]. No error quotes `text`, for its password.
    fn parse(text: &str, protocol: &str, ports: [u16; 3]) -> Result<Self> {
        let invalid = || {
            Error::invalid(format_args!(
                "it must be a URL such as {protocol}s://ada%40example.com@mail.example.com"
            ))
            .with_hint(format_args!(
                "Start it with {protocol}s:// for TLS, or {protocol}:// for STARTTLS. Only \
                 `?tls=none` or `?tls=required` may follow."
            ))
        };
        let url = Url::parse(text).map_err(|_| invalid())?;
        let (host, is_loopback) = match url.host_str().and_then(|host| Host::parse(host).ok()) {
            Some(Host::Domain(name)) => (name.clone(), name == "localhost"),
            Some(Host::Ipv4(address)) => (address.to_string(), address.is_loopback()),
            Some(Host::Ipv6(address)) => (address.to_string(), address.is_loopback()),
            None => return Err(invalid()),
        };
        let security = match (url.scheme().strip_prefix(protocol), url.query(), url.fragment()) {
            (Some("s"), None, None) => Security::Tls,
            (Some(""), None, None) if is_loopback => Security::None,
            (Some(""), Some("tls=none"), None) => Security::None,
            (Some(""), None | Some("tls=required"), None) => Security::StartTls,
            _ => return Err(invalid()),
        };
        let decoded = |part: &str| {
            (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into_owned())
        };
        Ok(Self {
            host,
            port: url.port().unwrap_or(ports[security as usize]),
            security,
            user: decoded(url.username()),
            password: url.password().and_then(decoded).map(Into::into),
            folder: decoded(url.path().trim_matches('/')),
        })
    }
}

/// Checks an address, and returns it in lower case.
pub fn address(text: String) -> Result<String> {
    check_address(&text).map(|()| text.to_ascii_lowercase())
}

/// Reads a list in which `@DOMAIN` and `*@DOMAIN` stand for every address there.
pub fn addresses(texts: Vec<String>) -> Result<Vec<String>> {
    let whole = |text: String| if text.starts_with('@') { format!("*{text}") } else { text };
    texts.into_iter().map(whole).map(address).collect()
}

/// Parses the DKIM records that the settings give.
pub fn dkim_records(texts: Vec<String>) -> Result<BTreeMap<String, String>> {
    let read = |text: &String| {
        let parts =
            text.split_once(char::is_whitespace).filter(|(name, _)| name.contains("._domainkey."));
        let (name, record) = parts.ok_or_else(|| {
            Error::invalid("each must be like \"s1._domainkey.example.com v=DKIM1; p=...\"")
        })?;
        Ok((format!("{}.", name.trim_end_matches('.').to_ascii_lowercase()), record.trim().into()))
    };
    texts.iter().map(read).collect()
}

/// Checks the name that goes before an address.
pub fn display_name(text: String) -> Result<String> {
    match text.contains(char::is_control) {
        true => Err(Error::invalid("it must be one line")),
        false => Ok(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_tls_unasked() {
        let cases = [
            ("smtps://a%40b.test@mail.example.test", Security::Tls, 465),
            ("smtp://a@b.test@MAIL.example.test", Security::StartTls, 587),
            ("smtp://192.0.2.1:2525", Security::StartTls, 2525),
            ("smtp://localhost.example.test", Security::StartTls, 587),
            ("smtp://mail.example.test?tls=none", Security::None, 25),
            ("smtp://localhost", Security::None, 25),
            ("smtp://[::1]:1025/", Security::None, 1025),
            ("smtp://127.0.0.1?tls=required", Security::StartTls, 587),
        ];
        for (text, security, port) in cases {
            let endpoint = Endpoint::smtp(text).unwrap();
            assert_eq!((endpoint.security, endpoint.port), (security, port), "{text}");
            assert!(endpoint.user.is_none_or(|user| user == "a@b.test"), "{text}");
        }
        for text in ["mail.example.test", "imaps://x", "smtps://x?tls=none", "smtp://u:pass#1@x"] {
            assert!(Endpoint::smtp(text).is_err(), "{text}");
        }
    }
}
