//! Decides where a submodule may be fetched from.

use std::path::Path;

use url::Url;

use crate::Remote;
use crate::state_file::SubmoduleEntry;

/// Resolves `./` and `../` against the parent's address, as git does, but never past its host.
pub(super) fn resolve(parent: &Remote, url: &str) -> Result<String, String> {
    if !url.starts_with("./") && !url.starts_with("../") {
        return Ok(url.to_owned());
    }
    let parent = parent.as_str();
    let path_start = match parent.split_once("://") {
        Some((scheme, rest)) => {
            rest.find('/').map_or(parent.len(), |slash| scheme.len() + 3 + slash)
        }
        None if parent.starts_with('/') => 0,
        None => parent.rfind(':').map_or(0, |colon| colon + 1),
    };
    let (site, path) = parent.split_at(path_start);
    let root = if path.starts_with('/') || site.contains("://") { "/" } else { "" };
    let mut parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    for part in url.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match part {
            ".." => drop(parts.pop().ok_or("its relative URL leads above the parent's host")?),
            part => parts.push(part),
        }
    }
    Ok(format!("{site}{root}{}", parts.join("/")))
}

/// Returns the remotes to try, in order. A refused one is an error with the reason.
pub(super) fn candidates(
    parent: &Remote,
    entry: &SubmoduleEntry,
    has_credential: bool,
) -> Vec<Result<Remote, String>> {
    let named = named(parent, &entry.url);
    if !parent.is_local() {
        let with_token = named.as_ref().ok().filter(|_| has_credential);
        let with_token = with_token.and_then(|named| over_http(parent, named));
        return with_token.map(Ok).into_iter().chain([named]).collect();
    }
    // A local checkout has its own copy of each submodule, with commits that may be nowhere else.
    let local_copy = [".git/modules", "modules"].into_iter().find_map(|modules| {
        Remote::local(&Path::new(parent.as_str()).join(modules).join(&entry.name)).ok()
    });
    [named].into_iter().chain(local_copy.map(Ok)).collect()
}

fn named(parent: &Remote, url: &str) -> Result<Remote, String> {
    const FOLDER: &str = "a remote repository may not name a folder of this machine";
    let is_folder = url.starts_with(['/', '~']) || url.starts_with("file:") || !url.contains(':');
    if is_folder && !parent.is_local() {
        return Err(FOLDER.to_owned());
    }
    match Remote::parse(url, Path::new("/dev/null")) {
        Ok((remote, _)) if remote.is_local() && !parent.is_local() => Err(FOLDER.to_owned()),
        parsed => parsed.map(|(remote, _)| remote).map_err(|error| error.to_string()),
    }
}

/// Returns the address at which `remote` can be fetched anonymously. SSH always needs a credential,
/// but a forge also serves a public repository over HTTPS.
pub(super) fn anonymous(remote: Remote) -> Result<Remote, String> {
    if remote.is_local() {
        return Err(format!("{remote} is a folder that the repository may not name"));
    }
    let over_https = remote.ssh_target().and_then(|_| at_site(remote.web_url()?, &remote));
    Ok(over_https.unwrap_or(remote))
}

/// Converts an SSH address on the parent's host to HTTP, where the run's token works.
fn over_http(parent: &Remote, named: &Remote) -> Option<Remote> {
    let origin = parent.http_origin().filter(|_| named.http_origin().is_none())?;
    at_site(Url::parse(&origin).ok().filter(|_| named.host() == parent.host())?, named)
}

fn at_site(mut url: Url, named: &Remote) -> Option<Remote> {
    url.set_path(&format!("{}.git", named.repository_path()?));
    Remote::parse(url.as_str(), Path::new("/")).ok().map(|(remote, _)| remote)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tried(parent: &str, url: &str) -> Result<Vec<String>, String> {
        let parent = Remote::parse(parent, Path::new("/")).unwrap().0;
        let url = resolve(&parent, url)?;
        let entry =
            SubmoduleEntry { name: "lib".into(), path: "lib".into(), url, is_untrusted: false };
        candidates(&parent, &entry, true).into_iter().map(|r| Ok(r?.to_string())).collect()
    }

    #[test]
    fn relative_and_ssh_addresses_stay_on_the_parent_s_host() {
        let (https, ssh) = ("https://forge.test/acme/shop.git", "git@forge.test:acme/shop.git");
        for (parent, url, expected) in [
            (https, "../lib.git", &["https://forge.test/acme/lib.git"][..]),
            (https, "../../other/./lib/", &["https://forge.test/other/lib"]),
            (ssh, "../../other/lib", &["git@forge.test:other/lib"]),
            (https, "git@forge.test:a/b", &["https://forge.test/a/b.git", "git@forge.test:a/b"]),
            (https, "git@other.test:a/b", &["git@other.test:a/b"]),
        ] {
            assert_eq!(tried(parent, url).unwrap(), expected, "{url}");
        }
    }

    #[test]
    fn a_remote_repository_can_name_no_folder_and_no_program() {
        for url in [
            "/tmp",
            " /tmp",
            "tmp",
            "file:///tmp",
            "FILE:///tmp",
            "ext::sh -c true",
            "ext::sh ://",
            "fd::0",
            "-oProxyCommand=true:a",
            "ssh://-oProxyCommand=true/a",
            "../../../other.test/a",
        ] {
            assert!(tried("https://forge.test/acme/shop", url).is_err(), "{url}");
        }
    }
}
