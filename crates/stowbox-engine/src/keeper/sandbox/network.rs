//! The services that a keeper runs on its sandbox's loopback: the proxy, DNS and the git gateway.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use stowbox_egress::{
    ClientSetup, Destination, HostRule, Proxy, ProxyConfig, Reached, Refused, Secret, SetupAccess,
    TokenBudget, Usage,
};
use stowbox_git::{Gateway, Policy, RunRepo, StartGitSandbox};
use stowbox_model::error::{Cannot, Result};
use stowbox_model::record::Record;
use stowbox_model::sandbox_api::NetworkRules;
use stowbox_model::server::policy::CallerPolicy;
use stowbox_sandbox::{Sandbox, TRANSPARENT_PROXY_ADDRESS};
use stowbox_util::lock;

use crate::keeper::inside::request::REQUEST_PORT;
use crate::run::git_sandbox;
use crate::run::handle::Run;
use crate::run::images::OWN_FOLDER;
use crate::state::trace::OrWarn;

// Above the ports that the kernel hands out, and far from those that servers like.
pub(crate) const PROXY_PORT: u16 = 61080;
pub(crate) const GATEWAY_PORT: u16 = 61081;

/// Empty once it is closed, after which every call does nothing.
pub(crate) struct Network {
    services: Mutex<Option<Services>>,
    /// The API caller's network policy, which narrows every rule.
    bounds: Option<CallerPolicy>,
    start_git_sandbox: StartGitSandbox,
}

struct Services {
    proxy: Proxy,
    gateway: Option<(Gateway, TcpListener)>,
}

impl Network {
    /// Returns the network, not yet listening.
    pub(crate) fn new(
        run: &Arc<Run>,
        secrets: Vec<Secret>,
        on_budget_spent: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let request = &run.request;
        let [on_reach, on_refusal, on_usage] = [(); 3].map(|()| Arc::clone(run));
        let allow = request.sandbox.allow.iter().cloned();
        let proxy = Proxy::new(ProxyConfig {
            allow: allow.map(|rule| request.internal.narrow(rule)).collect(),
            secrets,
            budget: TokenBudget {
                max_tokens: Some(run.request.job.max_tokens),
                on_usage: Some(Arc::new(move |usage: &Usage| {
                    note(&on_usage, |record| record.usage = Some(*usage));
                })),
                on_spent: Some(Arc::new(move |_: &Usage| on_budget_spent())),
            },
            host_env: run.credentials.variables.0.clone(),
            on_reached: Some(Arc::new(move |reached: &Reached| {
                note(&on_reach, |record| record.network.reached.push(reached.clone()));
            })),
            on_refused: Some(Arc::new(move |refused: &Refused| {
                note(&on_refusal, |record| record.network.refused.push(refused.clone()));
            })),
        })?;
        let services = Mutex::new(Some(Services { proxy, gateway: None }));
        // Not through `while_running`, in which the gateway is replaced and so waited for. The
        // finisher starts only after `close`, which waits for the gateway too.
        let run = Arc::clone(run);
        let start_git_sandbox: StartGitSandbox = Arc::new(move || {
            git_sandbox::start(&run, &[]).map_err(|error| io::Error::other(error.to_string()))
        });
        Ok(Self { services, bounds: request.internal.policy.clone(), start_git_sandbox })
    }

    /// Returns the variables and files that programs inside need in order to use the proxy.
    pub(crate) fn inside(&self) -> ClientSetup {
        self.with_proxy(|proxy| proxy.inside(PROXY_PORT, Path::new(OWN_FOLDER))).unwrap_or_default()
    }

    pub(crate) fn listen(&self, sandbox: &Sandbox) -> Result<()> {
        self.with_proxy(|proxy| connect_proxy(proxy, sandbox)).unwrap_or(Ok(()))
    }

    /// Says whether it is the keeper that answers on this port inside.
    pub(crate) fn listens_on(&self, port: u16) -> bool {
        let forwarded = self.with_proxy(Proxy::direct_destinations).unwrap_or_default();
        [PROXY_PORT, GATEWAY_PORT, REQUEST_PORT, TRANSPARENT_PROXY_ADDRESS.port()].contains(&port)
            || forwarded.iter().any(|destination| destination.listen_address().port() == port)
    }

    /// Starts the gateway, or starts it again with other rules.
    pub(crate) fn serve_git(
        &self,
        sandbox: &Sandbox,
        repo: &RunRepo,
        policy: Policy,
    ) -> Result<()> {
        let Some(Services { gateway, .. }) = &mut *lock(&self.services) else { return Ok(()) };
        let listener = match gateway.take() {
            Some((earlier, listener)) => {
                drop(earlier);
                listener
            }
            None => listen_on(sandbox, GATEWAY_PORT)?,
        };
        let served = listener.try_clone().cannot("start the git gateway")?;
        let start_git_sandbox = Arc::clone(&self.start_git_sandbox);
        *gateway = Some((Gateway::start(served, repo, policy, start_git_sandbox)?, listener));
        Ok(())
    }

    pub(crate) fn allow(&self, sandbox: &Sandbox, rules: Vec<HostRule>) -> Result<()> {
        self.forward(sandbox, |proxy| {
            Ok(self.narrow(rules).filter_map(|rule| proxy.allow(rule)).collect())
        })
    }

    pub(crate) fn replace(&self, sandbox: &Sandbox, rules: NetworkRules) -> Result<()> {
        self.forward(sandbox, |proxy| {
            proxy.replace_fixed_headers(rules.headers)?;
            Ok(proxy.replace_rules(self.narrow(rules.allow).collect(), rules.addresses))
        })
    }

    pub(crate) fn add_secret(&self, sandbox: &Sandbox, secret: Secret) -> Result<()> {
        self.forward(sandbox, |proxy| Ok(proxy.set_secret(secret)?))
    }

    /// Brokers a model's key, with a new budget.
    pub(crate) fn add_model(&self, sandbox: &Sandbox, key: Secret, max_tokens: u64) -> Result<()> {
        self.forward(sandbox, |proxy| {
            proxy.renew_budget(max_tokens);
            Ok(proxy.set_secret(key)?)
        })
    }

    pub(crate) fn is_budget_spent(&self) -> bool {
        self.with_proxy(Proxy::is_budget_spent).unwrap_or(false)
    }

    /// Opens the `named` hosts, and perhaps every public address, until the result is dropped.
    pub(crate) fn open_for_setup(
        &self,
        sandbox: &Sandbox,
        named: Vec<HostRule>,
        with_public: bool,
    ) -> Result<Option<SetupAccess>> {
        self.forward(sandbox, |proxy| {
            Ok(named.into_iter().filter_map(|rule| proxy.allow_for_setup(rule)).collect())
        })?;
        let open = if with_public { Proxy::open_for_setup } else { Proxy::open_setup_rules };
        Ok(self.with_proxy(open))
    }

    /// Stops serving, and records the hosts reached and the tokens used.
    pub(crate) fn close(&self, run: &Run) {
        let Some(services) = lock(&self.services).take() else { return };
        let (report, usage) = (services.proxy.report(), services.proxy.usage());
        drop(services);
        run.amend(|entry| {
            entry.record.network = report;
            entry.record.usage = Some(usage).filter(|usage| usage.requests > 0);
        });
    }

    fn narrow(&self, rules: Vec<HostRule>) -> impl Iterator<Item = HostRule> {
        let narrow = |rule| self.bounds.iter().fold(rule, |rule, bounds| bounds.narrow(rule));
        rules.into_iter().map(narrow)
    }

    fn with_proxy<T>(&self, work: impl FnOnce(&Proxy) -> T) -> Option<T> {
        lock(&self.services).as_ref().map(|services| work(&services.proxy))
    }

    /// Makes each port of the host's loopback that `change` opens answer on the same port inside.
    fn forward(
        &self,
        sandbox: &Sandbox,
        change: impl FnOnce(&Proxy) -> Result<Vec<Destination>>,
    ) -> Result<()> {
        self.with_proxy(|proxy| serve_direct(proxy, sandbox, change(proxy)?)).unwrap_or(Ok(()))
    }
}

/// Routes the sandbox's outbound traffic through `proxy`.
pub(crate) fn connect_proxy(proxy: &Proxy, sandbox: &Sandbox) -> Result<()> {
    proxy.serve(listen_on(sandbox, PROXY_PORT)?)?;
    // Where the kernel does not allow this, programs are left with the proxy's variables.
    if let Ok((transparent_proxy, names)) = sandbox.intercept() {
        let router = proxy.serve_dns(names)?;
        thread::spawn(move || {
            transparent_proxy.serve(|to| router.route(to), |client, to| router.forward(client, to))
        });
    }
    serve_direct(proxy, sandbox, proxy.direct_destinations())
}

fn serve_direct(proxy: &Proxy, sandbox: &Sandbox, destinations: Vec<Destination>) -> Result<()> {
    destinations.into_iter().try_for_each(|destination| {
        Ok(proxy.serve_direct(sandbox.listen(destination.listen_address())?, destination)?)
    })
}

/// Updates the record from the proxy's async thread, on which PostgreSQL's client cannot wait. The
/// run's last commit carries the totals, whatever becomes of this.
fn note(run: &Run, change: impl FnOnce(&mut Record) + Send) {
    let update = || run.update(|entry| change(&mut entry.record)).or_warn("update the record");
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, update).or_warn("start a thread")
    });
}

pub(crate) fn listen_on(sandbox: &Sandbox, port: u16) -> Result<TcpListener> {
    Ok(sandbox.listen((Ipv4Addr::LOCALHOST, port).into())?)
}
