//! What a run's git may reach besides its own remote, and what a server's caller may have it reach.

use std::io;
use std::net::IpAddr;
use std::path::Path;

use reqwest::blocking::Client;
use stowbox_egress::{HostRule, is_public_address};
use stowbox_git::{AccessPolicy, Principal, Proxy, Remote};
use stowbox_model::error::Result;
use stowbox_model::server::policy::CallerPolicy;
use stowbox_model::variables::Variables;

use crate::config::host_paths;
use crate::config::http::{self, PublicProxy};
use crate::state::home::Home;

#[derive(Clone)]
pub(super) struct RunAccessPolicy {
    pub(super) home: Home,
    pub(super) remote: Remote,
    pub(super) submodule_hosts: Vec<HostRule>,
    pub(super) caller_policy: Option<CallerPolicy>,
    pub(super) variables: Variables,
}

impl RunAccessPolicy {
    /// Returns a client that dials only public addresses and the hosts that are open.
    pub(super) fn http_client(&self) -> Result<Client> {
        let policy = self.clone();
        http::public_client(&self.variables, move |site| policy.allows_private_address(site))
    }
}

impl AccessPolicy for RunAccessPolicy {
    fn principal(&self) -> Principal {
        match &self.caller_policy {
            None => Principal::User,
            Some(policy) if policy.is_bound_to_project => Principal::ProjectCaller,
            Some(_) => Principal::Caller,
        }
    }

    fn is_trusted_host(&self, remote: &Remote) -> bool {
        rule_for(remote).is_some_and(|own| self.submodule_hosts.iter().any(|it| it.includes(&own)))
    }

    fn allows_private_address(&self, remote: &Remote) -> bool {
        match &self.caller_policy {
            Some(policy) => policy.opens_remote(remote),
            None => self.is_trusted_host(remote) || remote.web_url() == self.remote.web_url(),
        }
    }

    fn allows_folder(&self, path: &Path) -> bool {
        self.caller_policy
            .as_ref()
            .is_none_or(|policy| policy.of_all_projects().check_path(path).is_ok())
    }

    fn has_had_sandbox(&self, folder: &Path) -> bool {
        host_paths::has_had_sandbox(&self.home, folder)
    }

    fn is_public(&self, address: IpAddr) -> bool {
        is_public_address(address)
    }

    fn start_proxy(&self, remote: &Remote, upstream: Option<&str>) -> io::Result<Box<dyn Proxy>> {
        let mut variables = self.variables.clone();
        if let Some(upstream) = upstream {
            variables
                .0
                .extend(["http_proxy", "https_proxy"].map(|it| (it.into(), upstream.into())));
        }
        let open = rule_for(remote).filter(|_| self.allows_private_address(remote));
        Ok(Box::new(PublicProxy::start(&variables, open).map_err(io::Error::other)?))
    }

    fn client(&self) -> io::Result<Client> {
        self.http_client().map_err(io::Error::other)
    }
}

fn rule_for(remote: &Remote) -> Option<HostRule> {
    remote.endpoint()?.parse().ok()
}
