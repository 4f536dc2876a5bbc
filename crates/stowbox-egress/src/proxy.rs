//! The proxy's public handle: configured once, given listeners, and dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use stowbox_util::lock;

use crate::dns::DnsServer;
use crate::meter::TokenMeter;
use crate::policy::{Allowlist, Host};
use crate::secret::Broker;
use crate::serve::{Dialer, InboundSocket, ProxyState, ProxyThread, SocketSender};
use crate::tls::{Authority, RootSources};
use crate::{
    AddressFilter, ClientSetup, Destination, Error, EventCallback, FixedHeader, HostRule,
    NetworkReport, Reached, Refused, Secret, SecretScope, SetupAccess, TokenBudget, Transport,
    Usage,
};

/// The network policy of one sandbox. The default refuses everything.
#[derive(Clone, Default)]
pub struct ProxyConfig {
    /// The hosts that are open, besides those of the secrets.
    pub allow: Vec<HostRule>,
    /// The secrets to add outside.
    pub secrets: Vec<Secret>,
    /// The limit that all model credentials share.
    pub budget: TokenBudget,
    /// The host's variables. Only its proxy and CA settings are used.
    pub host_env: BTreeMap<String, String>,
    /// Called the first time that each destination of [`NetworkReport::reached`] is reached.
    pub on_reached: Option<EventCallback<Reached>>,
    /// Called the first time that each destination of [`NetworkReport::refused`] is refused.
    pub on_refused: Option<EventCallback<Refused>>,
}

/// The egress proxy of one sandbox. Dropping it closes its listeners and connections.
///
/// The proxy starts no thread until it gets a listener, and no runtime until a client connects.
pub struct Proxy {
    shared: Arc<ProxyState>,
    roots: RootSources,
    worker: Mutex<Option<ProxyThread>>,
}

impl Proxy {
    /// Checks the secrets and, if one needs TLS termination, creates the sandbox's CA.
    pub fn new(config: ProxyConfig) -> Result<Self, Error> {
        let ProxyConfig { allow, secrets, budget, host_env, on_reached, on_refused } = config;
        let roots = RootSources::new(&host_env);
        let shared = ProxyState {
            allowed: Mutex::new(allow.iter().cloned().collect()),
            allowlist: Arc::new(Allowlist::new(allow, on_reached, on_refused)),
            dialer: Dialer::new(&host_env, roots.clone()),
            meter: Arc::new(TokenMeter::new(budget)),
            broker: Broker::default(),
            dns: DnsServer::default(),
            authority: OnceLock::new(),
        };
        let proxy = Self { shared: Arc::new(shared), roots, worker: Mutex::new(None) };
        proxy.replace_secrets(|_| false, secrets)?;
        Ok(proxy)
    }

    /// Adds a secret, in place of any of that name, and opens its hosts. Returns the destinations that
    /// now need [`Self::serve_direct`]. It may make the CA, which changes [`Self::inside`].
    pub fn set_secret(&self, secret: Secret) -> Result<Vec<Destination>, Error> {
        let name = secret.name.clone();
        self.replace_secrets(|old| old.name == name, vec![secret])
    }

    /// Puts `headers` in place of the earlier ones. It may make the CA, which changes [`Self::inside`].
    pub fn replace_fixed_headers(&self, headers: Vec<FixedHeader>) -> Result<(), Error> {
        let new = headers.into_iter().map(FixedHeader::into_secret).collect::<Result<_, _>>()?;
        self.replace_secrets(|old| matches!(old.scope, SecretScope::Header(_)), new).map(drop)
    }

    fn replace_secrets(
        &self,
        is_old: impl Fn(&Secret) -> bool,
        new: Vec<Secret>,
    ) -> Result<Vec<Destination>, Error> {
        let opening = new.iter().filter(|secret| secret.opens_hosts());
        let opened: Vec<_> = opening.flat_map(|secret| secret.hosts.clone()).collect();
        if new.iter().any(|secret| secret.transport == Transport::Https && !secret.hosts.is_empty())
            && self.shared.authority.get().is_none()
        {
            let authority = Authority::new()?;
            self.shared.authority.get_or_init(|| authority);
        }
        self.shared.broker.replace(is_old, new)?;
        Ok(opened.into_iter().filter_map(|rule| self.add_rule(rule, Allowlist::allow)).collect())
    }

    /// Lets `max_tokens` more be spent from now on, whatever was left.
    pub fn renew_budget(&self, max_tokens: u64) {
        self.shared.meter.renew(max_tokens);
    }

    /// Returns whether the budget has been reached.
    pub fn is_budget_spent(&self) -> bool {
        self.shared.meter.is_spent()
    }

    /// Returns the variables and files for a sandbox in which the proxy listens on
    /// `127.0.0.1:proxy_port`. The files are to go into `folder`.
    ///
    /// There are no files, and nothing is read, unless there is a CA to trust: the sandbox's,
    /// or one that the host's variables name.
    pub fn inside(&self, proxy_port: u16, folder: &Path) -> ClientSetup {
        let mut inside = ClientSetup::new(proxy_port, &self.shared.allowlist.rules());
        if self.shared.authority.get().is_some() || self.roots.has_additions() {
            inside.trust(folder, self.shared.authority.get(), &self.roots.read());
        }
        inside
    }

    /// Serves the HTTP proxy on `listener`.
    pub fn serve(&self, listener: TcpListener) -> Result<(), Error> {
        self.listen(InboundSocket::Listener(listener, None)).map(drop)
    }

    /// Answers DNS queries on `socket`. Returns the router for connections to the addresses it
    /// gives out.
    pub fn serve_dns(&self, socket: UdpSocket) -> Result<Router, Error> {
        let inbound_sender = self.listen(InboundSocket::DnsServer(socket))?;
        Ok(Router { shared: Arc::clone(&self.shared), inbound_sender })
    }

    /// Returns the ports of the host's loopback that the rules and secrets name. Clients do not
    /// ask the proxy for those, so each needs [`Self::serve_direct`] with a listener on its
    /// [`Destination::listen_address`]. No two have the same one.
    pub fn direct_destinations(&self) -> Vec<Destination> {
        let mut addresses = BTreeSet::new();
        let allowlist = &self.shared.allowlist;
        let rules = [allowlist.rules(), allowlist.setup_rules(), allowlist.former_rules()].concat();
        let destinations = rules.iter().filter_map(HostRule::direct_destination);
        destinations.filter(|destination| addresses.insert(destination.listen_address())).collect()
    }

    /// Forwards each connection on `listener` to `destination`, as if the client had asked the
    /// proxy for a tunnel there.
    pub fn serve_direct(
        &self,
        listener: TcpListener,
        destination: Destination,
    ) -> Result<(), Error> {
        self.listen(InboundSocket::Listener(listener, Some(destination))).map(drop)
    }

    /// Opens more hosts, at once. Returns the destination that now needs
    /// [`Self::serve_direct`], if there is a new one.
    #[must_use = "a loopback port stays out of reach until it has a listener"]
    pub fn allow(&self, rule: HostRule) -> Option<Destination> {
        lock(&self.shared.allowed).insert(rule.clone());
        self.add_rule(rule, Allowlist::allow)
    }

    /// Like [`Self::allow`], but the hosts are open only during [`Self::open_for_setup`].
    #[must_use = "a loopback port stays out of reach until it has a listener"]
    pub fn allow_for_setup(&self, rule: HostRule) -> Option<Destination> {
        self.add_rule(rule, Allowlist::allow_for_setup)
    }

    /// Replaces all rules but the secrets' own, and narrows `public` with `filter`. Open tunnels
    /// stay open. Returns the destinations that now need [`Self::serve_direct`].
    #[must_use = "a loopback port stays out of reach until it has a listener"]
    pub fn replace_rules(&self, rules: Vec<HostRule>, filter: AddressFilter) -> Vec<Destination> {
        let served = self.direct_destinations();
        *lock(&self.shared.allowed) = rules.iter().cloned().collect();
        self.shared.allowlist.replace([rules, self.shared.broker.opened_hosts()].concat(), filter);
        let mut new = self.direct_destinations();
        new.retain(|new| served.iter().all(|old| old.listen_address() != new.listen_address()));
        new
    }

    fn add_rule(&self, rule: HostRule, add: fn(&Allowlist, HostRule)) -> Option<Destination> {
        let served = self.direct_destinations();
        let destination = rule.direct_destination();
        add(&self.shared.allowlist, rule);
        destination
            .filter(|new| served.iter().all(|old| old.listen_address() != new.listen_address()))
    }

    /// Opens `public` for as long as the returned guard lives.
    pub fn open_for_setup(&self) -> SetupAccess {
        self.shared.allowlist.open_for_setup(true)
    }

    /// Opens only what [`Self::allow_for_setup`] has named, for as long as the returned guard lives.
    pub fn open_setup_rules(&self) -> SetupAccess {
        self.shared.allowlist.open_for_setup(false)
    }

    /// Returns the destinations reached and refused so far.
    pub fn report(&self) -> NetworkReport {
        self.shared.allowlist.report()
    }

    /// Returns the tokens counted so far, with those of responses that are still arriving.
    pub fn usage(&self) -> Usage {
        self.shared.meter.usage()
    }

    fn listen(&self, inbound: InboundSocket) -> Result<SocketSender, Error> {
        let mut slot = lock(&self.worker);
        let worker = match &mut *slot {
            Some(worker) => worker,
            None => {
                slot.insert(ProxyThread::start(Arc::clone(&self.shared)).map_err(Error::Start)?)
            }
        };
        worker.inbound_sender.add(inbound).map_err(Error::Start)?;
        Ok(worker.inbound_sender.clone())
    }
}

/// Routes transparently proxied connections, from programs that ignore the proxy variables.
pub struct Router {
    shared: Arc<ProxyState>,
    inbound_sender: SocketSender,
}

impl Router {
    /// Returns the destination that `address` stands for, or `None` if it can be refused without a
    /// lookup.
    pub fn route(&self, address: SocketAddr) -> Option<Destination> {
        let ProxyState { allowlist, dns, .. } = &*self.shared;
        let destination = Destination { host: dns.host_at(address.ip()), port: address.port() };
        let is_admitted = match (allowlist.admit(&destination, &Arc::default()), &destination.host)
        {
            (Some(reach), Host::Address(address)) => {
                reach.admits(*address)
                    && allowlist.filter_for(&destination).is_none_or(|it| it.admits(*address))
            }
            (reach, _) => reach.is_some(),
        };
        if !is_admitted {
            allowlist.record_refused(&destination);
        }
        is_admitted.then_some(destination)
    }

    /// Forwards `client` to `destination`, as if it had sent the proxy a `CONNECT`.
    pub fn forward(&self, client: TcpStream, destination: Destination) {
        // If the proxy has been dropped, the connection is dropped too.
        let _ = self.inbound_sender.add(InboundSocket::Client(client, destination));
    }
}
