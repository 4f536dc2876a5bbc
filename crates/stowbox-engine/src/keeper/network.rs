//! The services that a keeper runs on its sandbox's loopback: the proxy and the git gateway.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::{Arc, Mutex};

use stowbox_egress::{
    Budget, Config, Destination, HostRule, Inside, Proxy, Refused, Secret, SetupAccess, Usage,
};
use stowbox_git::{Gateway, Policy, RunRepo};
use stowbox_sandbox::Sandbox;

use super::Keeper;
use crate::error::Result;
use crate::lock;
use crate::run::Run;

// Above the ports that the kernel hands out, and far from those that servers like.
const PROXY_PORT: u16 = 61080;
pub(super) const GATEWAY_PORT: u16 = 61081;

/// Empty once it is closed.
pub(super) struct Network(Mutex<Option<Services>>);

struct Services {
    proxy: Proxy,
    gateway: Option<Gateway>,
}

impl Network {
    /// Returns the network, not yet listening, and what programs inside need in order to use it.
    pub(super) fn new(keeper: &Arc<Keeper>, secrets: Vec<Secret>) -> Result<(Self, Inside)> {
        let (on_refusal, on_usage) = (Arc::clone(keeper), Arc::clone(keeper));
        let proxy = Proxy::new(Config {
            allow: keeper.run.request.allow.clone(),
            secrets,
            budget: Budget {
                // The last commit carries the total, whatever becomes of these.
                on_usage: Some(Arc::new(move |usage: &Usage| {
                    let _ = on_usage.run.update(|entry| entry.record.usage = Some(*usage));
                })),
                ..Budget::default()
            },
            host_env: keeper.run.credentials.variables.0.clone(),
            on_refused: Some(Arc::new(move |refused: &Refused| {
                let _ = on_refusal
                    .run
                    .update(|entry| entry.record.network.refused.push(refused.clone()));
            })),
        })?;
        let inside = proxy.inside(PROXY_PORT, Path::new("/etc/stowbox"));
        Ok((Self(Mutex::new(Some(Services { proxy, gateway: None }))), inside))
    }

    pub(super) fn listen(&self, sandbox: &Sandbox, repo: Option<(&RunRepo, Policy)>) -> Result<()> {
        let mut services = lock(&self.0);
        let Some(Services { proxy, gateway }) = &mut *services else { return Ok(()) };
        proxy.serve(listen_on(sandbox, PROXY_PORT)?)?;
        forward(proxy, sandbox, proxy.direct_destinations())?;
        if let Some((repo, policy)) = repo {
            *gateway = Some(Gateway::start(listen_on(sandbox, GATEWAY_PORT)?, repo, policy)?);
        }
        Ok(())
    }

    pub(super) fn allow(&self, sandbox: &Sandbox, rules: Vec<HostRule>) -> Result<()> {
        let Some(Services { proxy, .. }) = &*lock(&self.0) else { return Ok(()) };
        forward(proxy, sandbox, rules.into_iter().filter_map(|rule| proxy.allow(rule)).collect())
    }

    /// Opens every public address for as long as the answer lives.
    pub(super) fn open_for_setup(&self) -> Option<SetupAccess> {
        lock(&self.0).as_ref().map(|services| services.proxy.open_for_setup())
    }

    /// Stops serving, and notes where the sandbox went and what it spent.
    pub(super) fn close(&self, run: &Run) {
        let Some(services) = lock(&self.0).take() else { return };
        let (report, usage) = (services.proxy.report(), services.proxy.usage());
        drop(services);
        run.amend(|entry| {
            entry.record.network = report;
            entry.record.usage = Some(usage).filter(|usage| usage.requests > 0);
        });
    }
}

/// Makes each port of the host's loopback that is allowed answer on the same port inside.
fn forward(proxy: &Proxy, sandbox: &Sandbox, destinations: Vec<Destination>) -> Result<()> {
    for destination in destinations {
        proxy.serve_direct(sandbox.listen(destination.listen_address())?, destination)?;
    }
    Ok(())
}

fn listen_on(sandbox: &Sandbox, port: u16) -> Result<TcpListener> {
    Ok(sandbox.listen((Ipv4Addr::LOCALHOST, port).into())?)
}
