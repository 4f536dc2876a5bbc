//! The proxy at work.
//!
//! `worker` accepts connections and `session` serves each one. A tunnel to a host without a
//! secret is copied blind. Any other request goes through `exchange`, which has `clearance` add
//! its secrets, `upstream` send it, and `relay` bring the response back.

mod body;
mod clearance;
mod coding;
mod dial;
mod exchange;
mod failure;
mod headers;
mod model;
mod relay;
mod session;
mod sniff;
mod tunnel;
mod upstream;
mod worker;

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use dial::Dialer;
pub(crate) use worker::{Inlet, Intake, Worker};

use crate::meter::Meter;
use crate::names::Names;
use crate::policy::Gate;
use crate::secret::Broker;
use crate::tls::Authority;
use crate::{Destination, HostRule};

/// What all connections of one proxy share.
pub(crate) struct Shared {
    pub(crate) gate: Arc<Gate>,
    /// The rules that were given outright. The gate also has those that secrets bring.
    pub(crate) allowed: Mutex<BTreeSet<HostRule>>,
    pub(crate) dialer: Dialer,
    pub(crate) meter: Arc<Meter>,
    pub(crate) broker: Broker,
    pub(crate) names: Names,
    pub(crate) authority: OnceLock<Authority>,
}

/// Where a request goes, and how.
#[derive(Clone, PartialEq, Eq)]
struct Origin {
    destination: Destination,
    tls: bool,
}

trait Duplex: Any + AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: Any + AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection, under any number of layers.
type Stream = Box<dyn Duplex>;
