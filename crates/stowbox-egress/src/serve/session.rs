//! The state of one connection from the sandbox.

use std::pin::Pin;
use std::sync::{Arc, Mutex};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use stowbox_util::lock;
use tokio::sync::Notify;

use super::ProxyState;
use super::buffers::Buffers;
use super::tunnel::join;
use super::upstream::Upstream;

pub(super) type UpgradeTask = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(super) struct ClientSession {
    pub(super) shared: Arc<ProxyState>,
    pub(super) buffers: Buffers,
    pub(super) upstream: Upstream,
    pub(super) hang_up: Arc<Notify>,
    /// The task that takes over the connection after an HTTP upgrade or a `CONNECT`.
    pub(super) upgrade_task: Mutex<Option<UpgradeTask>>,
}

impl ClientSession {
    pub(super) fn new(shared: Arc<ProxyState>, buffers: Buffers) -> Arc<Self> {
        let hang_up = Arc::new(Notify::new());
        let upstream = Upstream::new(Arc::clone(&shared), Arc::clone(&hang_up));
        Arc::new(Self { shared, buffers, upstream, hang_up, upgrade_task: Mutex::default() })
    }

    /// Joins the two sides of an upgraded request once its response has gone out.
    pub(super) fn splice_after_response(&self, client: OnUpgrade, server: OnUpgrade) {
        *lock(&self.upgrade_task) = Some(Box::pin(async {
            if let (Ok(client), Ok(server)) = (client.await, server.await) {
                join(Box::new(TokioIo::new(client)), Box::new(TokioIo::new(server))).await;
            }
        }));
    }
}
