//! Image references, archive paths and the names of built images.

use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;

use url::{Host, Url};

use crate::digest::Digest;
use crate::error::{Error, Result};

pub(crate) const DOCKER_HUB: &str = "docker.io";
const MAX_NAME: usize = 255;

/// An image in a registry: `[HOST[:PORT]/]NAME[:TAG][@DIGEST]`, with Docker's defaults.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    registry: String,
    pub(crate) repository: String,
    tag: String,
    pub(crate) digest: Option<Digest>,
}

impl Reference {
    /// Returns the registry's host, with its port if it has one.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// Returns the root of the registry's API. Only on loopback is it plain HTTP.
    pub fn endpoint(&self) -> Result<Url> {
        let host =
            if self.registry == DOCKER_HUB { "registry-1.docker.io" } else { &self.registry };
        let root = |scheme| {
            Url::parse(&format!("{scheme}://{host}/v2/"))
                .map_err(|error| Error::invalid(host, error))
        };
        root("https").and_then(|url| if is_loopback(&url) { root("http") } else { Ok(url) })
    }

    /// Returns what the registry is asked for: the digest, or else the tag.
    pub(crate) fn version(&self) -> String {
        self.digest.as_ref().map_or_else(|| self.tag.clone(), Digest::to_string)
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let fault = |fault: &str| Error::invalid(format_args!("{text:?} names no image"), fault);
        if text.contains("://") && !text.starts_with("docker://") {
            return Err(fault("leave out the scheme, as in ghcr.io/acme/tools:1"));
        }
        let rest = text.trim_start_matches("docker://");
        let (rest, digest) = rest.split_once('@').map_or((rest, None), |(a, b)| (a, Some(b)));
        let digest = digest.map(|digest| Digest::try_from(digest.to_owned())).transpose();
        let (registry, rest) = match rest.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => (DOCKER_HUB, rest),
        };
        let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));

        if !registry.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c)) {
            return Err(fault("its registry must be HOST or HOST:PORT"));
        }
        let is_part = |part| is_word(part, "._-") && part == part.to_ascii_lowercase();
        if !repository.split('/').all(is_part) || repository.len() > MAX_NAME {
            return Err(fault("a name takes lower-case letters, digits, `.`, `_`, `-` and `/`"));
        }
        if !is_word(&tag.replace('_', "0"), ".-") || tag.len() > 128 {
            return Err(fault("a tag takes up to 128 letters, digits, `.`, `_` and `-`"));
        }
        let registry = canonical_registry(registry);
        let is_official = registry == DOCKER_HUB && !repository.contains('/');
        let reference = Self {
            registry,
            repository: format!("{}{repository}", if is_official { "library/" } else { "" }),
            tag: tag.into(),
            digest: digest.map_err(|error| fault(&error))?,
        };
        reference.endpoint().map_err(|_| fault("its registry must be HOST or HOST:PORT"))?;
        Ok(reference)
    }
}

impl Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let separator = if self.digest.is_some() { '@' } else { ':' };
        write!(formatter, "{}/{}{separator}{}", self.registry, self.repository, self.version())
    }
}

/// Returns the path that `text` gives, if it names an archive and not an image in a registry.
pub fn archive_path(text: &str) -> Option<&Path> {
    let prefixed = ["oci-archive:", "docker-archive:", "oci:"].map(|kind| text.strip_prefix(kind));
    let is_path = text.starts_with(['/', '.', '~'])
        || [".tar", ".tar.gz", ".tgz", ".tar.zst"].iter().any(|ending| text.ends_with(ending));
    prefixed.into_iter().flatten().next().or(is_path.then_some(text)).map(Path::new)
}

/// Checks the name for an image that is to be built. With no `/`, it is never a pulled image's.
pub fn check_name(name: &str) -> Result<()> {
    let is_taken = ["host", "devcontainer", "scratch", "pull", "build"].contains(&name)
        || archive_path(name).is_some()
        || name.ends_with(".json");
    let fault = match (is_word(name, "._-:") && name.len() <= 100, is_taken) {
        (false, _) => "use up to 100 letters, digits, `.`, `_`, `-` and `:`",
        (true, true) => "it has another meaning",
        (true, false) => return Ok(()),
    };
    Err(Error::invalid(format_args!("{name:?} cannot name an image"), fault))
}

/// Normalises a registry's host, since Docker Hub has several names.
pub(crate) fn canonical_registry(host: &str) -> String {
    match host.to_ascii_lowercase() {
        host if host == "index.docker.io" || host == "registry-1.docker.io" => DOCKER_HUB.into(),
        host => host,
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

fn is_word(text: &str, marks: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_has_dockers_defaults_and_is_plain_on_loopback_alone() {
        let hub = "https://registry-1.docker.io/v2/";
        let pinned = format!("ghcr.io/a/b@sha256:{}", "0".repeat(64));
        for (text, full, endpoint) in [
            ("alpine", "docker.io/library/alpine:latest", hub),
            ("index.docker.io/node:22", "docker.io/library/node:22", hub),
            ("docker://acme/a_b:_V1", "docker.io/acme/a_b:_V1", hub),
            (&pinned.replace('@', ":1@"), &pinned, "https://ghcr.io/v2/"),
            ("localhost/a", "localhost/a:latest", "http://localhost/v2/"),
            ("[::1]:443/a:1", "[::1]:443/a:1", "http://[::1]:443/v2/"),
            ("10.0.0.1:5000/a:1", "10.0.0.1:5000/a:1", "https://10.0.0.1:5000/v2/"),
        ] {
            let reference: Reference = text.parse().unwrap();
            assert_eq!(reference.to_string(), full);
            assert_eq!(reference.endpoint().unwrap().as_str(), endpoint);
        }
    }

    #[test]
    fn nothing_in_a_reference_can_change_the_url() {
        let texts = "A a: a:b:c a//b a/../b a?x a#x a@sha256:00 a%2f u@a.test/b a.test:x/b \
                     https://a.test/b a.test/";
        for text in texts.split(' ').chain(["", "a b"]) {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }
}
