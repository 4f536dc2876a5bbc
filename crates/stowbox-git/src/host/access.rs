//! The access policy for addresses that a repository or an API caller names.
//!
//! This crate has no host rules and no proxy, so the engine supplies both.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;

use reqwest::blocking::Client;

use crate::{Error, Remote, Result};

/// Who named the run's repository.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Principal {
    /// The machine's own user, who may reach any address.
    User,
    /// An API caller.
    Caller,
    /// An API caller that is limited to one project's repositories, but can push branches to them.
    ProjectCaller,
}

/// The rules for one run's connections.
pub trait AccessPolicy: Send + Sync {
    /// Returns who named the run's repository.
    fn principal(&self) -> Principal;

    /// Returns whether the user's credentials may be used when a repository names `remote`'s host.
    fn is_trusted_host(&self, remote: &Remote) -> bool;

    /// Returns whether `remote` may be at a private address.
    fn allows_private_address(&self, remote: &Remote) -> bool;

    /// Returns whether an API caller may name this folder.
    fn allows_folder(&self, path: &Path) -> bool;

    /// Returns whether a sandbox has ever been able to write in this folder.
    fn has_had_sandbox(&self, folder: &Path) -> bool;

    /// Returns whether `address` is neither the host's nor on one of its private networks.
    fn is_public(&self, address: IpAddr) -> bool;

    /// Starts a proxy that connects only to public addresses, and to `remote` if that may be
    /// private. It goes through `upstream`, if git is set to use a proxy.
    fn start_proxy(&self, remote: &Remote, upstream: Option<&str>) -> io::Result<Box<dyn Proxy>>;

    /// Returns a client that connects only to public addresses and allowed private hosts, and
    /// follows no redirect.
    fn client(&self) -> io::Result<Client>;
}

/// An HTTP proxy on loopback, which ends when it is dropped.
pub trait Proxy: Send {
    /// Returns its URL.
    fn url(&self) -> String;

    /// Returns the first host that it refused.
    fn refused(&self) -> Option<String>;
}

impl dyn AccessPolicy {
    /// Resolves `remote` once, and returns the public address to connect to. Returns `None` if
    /// `remote` may be private.
    pub(crate) fn address_for(&self, remote: &Remote) -> Result<Option<IpAddr>> {
        if self.allows_private_address(remote) {
            return Ok(None);
        }
        let found = remote.endpoint().unwrap_or_default().to_socket_addrs().map_err(|error| {
            Error::Unreachable { remote: remote.to_string(), detail: error.to_string() }
        })?;
        let public = found.map(|address| address.ip()).filter(|address| self.is_public(*address));
        // No second address is tried, and many hosts have no route for IPv6.
        let address = public.min_by_key(IpAddr::is_ipv6);
        address.map(Some).ok_or_else(|| Error::PrivateAddress { remote: remote.to_string() })
    }
}
