//! Serves the proxy's connections.
//!
//! `worker` accepts connections and `connection` serves each one. A tunnel to a host without a
//! secret is copied unread. Any other request goes through `exchange`, which has `authorize` add
//! its secrets, `upstream` send it, and `relay` bring the response back.

mod authorize;
mod body;
mod buffers;
mod coding;
mod connection;
mod dial;
mod exchange;
mod failure;
mod headers;
mod limits;
mod model;
mod relay;
mod session;
mod sniff;
mod target;
mod tunnel;
mod upstream;
mod worker;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use dial::Dialer;
pub(crate) use worker::{InboundSocket, ProxyThread, SocketSender};

use crate::HostRule;
use crate::dns::DnsServer;
use crate::meter::TokenMeter;
use crate::policy::Allowlist;
use crate::secret::Broker;
use crate::tls::Authority;
use target::{BoxedStream, RequestTarget};

/// The state that all connections of one proxy share.
pub(crate) struct ProxyState {
    pub(crate) allowlist: Arc<Allowlist>,
    /// The rules that the user gave. The allowlist also has the hosts of secrets.
    pub(crate) allowed: Mutex<BTreeSet<HostRule>>,
    pub(crate) dialer: Dialer,
    pub(crate) meter: Arc<TokenMeter>,
    pub(crate) broker: Broker,
    pub(crate) dns: DnsServer,
    pub(crate) authority: OnceLock<Authority>,
}
