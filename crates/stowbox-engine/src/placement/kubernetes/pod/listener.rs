//! Accepts the servers' connections to a pod's keeper.

use std::collections::HashMap;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_sandbox::{Channel, Frame, WindowSize};
use stowbox_util::lock;

use super::reporter::Reporter;
use super::shared::{POLL_INTERVAL, Pod};
use crate::placement::kubernetes::descriptor_proxy;
use crate::placement::kubernetes::tunnel::{
    PodRequest, TICKET_TAG, Ticket, receive_frames, send_frames,
};
use crate::placement::kubernetes::wire::{MESSAGE_TAG, Side, Wire, WireWriter, serve_each};
use crate::run::history::History;
use crate::run::workspace::Workspace;
use crate::state::database::Database;

/// How long a starter's connection waits for its server, which may have died.
const TIME_TO_CLAIM: Duration = Duration::from_secs(30);
const TIME_TO_DRAIN: Duration = Duration::from_secs(5);

pub(super) struct PodListener {
    pod: Arc<Pod>,
    reporter: Arc<Reporter>,
    starter: Arc<Mutex<Option<Channel>>>,
    /// The descriptors that the keeper has handed over, by their tickets' numbers.
    descriptors: Mutex<HashMap<u64, OwnedFd>>,
    tickets: AtomicU64,
    /// How many connections have more to pass on from the keeper.
    open_relays: AtomicUsize,
}

impl PodListener {
    pub(super) fn open(pod: &Arc<Pod>, reporter: &Arc<Reporter>, socket: TcpListener) -> Arc<Self> {
        let listener = Arc::new(Self {
            pod: Arc::clone(pod),
            reporter: Arc::clone(reporter),
            starter: Arc::default(),
            descriptors: Mutex::default(),
            tickets: AtomicU64::new(0),
            open_relays: AtomicUsize::new(0),
        });
        let own = Arc::clone(&listener);
        thread::spawn(move || {
            serve_each(&socket, Side::Pod, &own.pod.home, |wire, _| own.answer(wire))
        });
        listener
    }

    pub(super) fn expect_starter(&self, starter: Option<Channel>) {
        *lock(&self.starter) = starter;
        let unclaimed = Arc::clone(&self.starter);
        thread::spawn(move || {
            thread::sleep(TIME_TO_CLAIM);
            lock(&unclaimed).take();
        });
    }

    /// Waits a little for the keeper's final messages to reach its clients.
    pub(super) fn drain(&self) {
        let start = Instant::now();
        let is_busy =
            || lock(&self.starter).is_some() || self.open_relays.load(Ordering::SeqCst) > 0;
        while is_busy() && start.elapsed() < TIME_TO_DRAIN {
            thread::sleep(POLL_INTERVAL / 5);
        }
    }

    fn answer(&self, mut wire: Wire) -> io::Result<()> {
        let request = wire.incoming.receive()?;
        wire.set_timeout(None)?;
        let (home, gone) = (&self.pod.home, || Error::new(ErrorKind::NotFound, "it is not there"));
        let keeper = match request {
            PodRequest::Ping => return wire.outgoing.send(&self.pod.check_not_replaced()),
            PodRequest::Upload => return wire.outgoing.send(&self.upload()),
            PodRequest::Descriptor(number) => {
                let descriptor = lock(&self.descriptors).remove(&number).ok_or_else(gone);
                wire.outgoing.send(&descriptor.as_ref().map(drop))?;
                if let Ok(descriptor) = descriptor {
                    let is_terminal = WindowSize::of(&descriptor).is_some();
                    descriptor_proxy::join(wire, descriptor.into(), is_terminal);
                }
                return Ok(());
            }
            PodRequest::Files => {
                let ((ours, theirs), pod) = (Channel::pair()?, Arc::clone(&self.pod));
                thread::Builder::new()
                    .spawn(move || (pod.serve_files)(pod.variables.clone(), &pod.id, &theirs))?;
                Ok(ours)
            }
            PodRequest::Starter => lock(&self.starter).take().ok_or_else(gone),
            PodRequest::Keeper => (home.with_socket(&self.pod.id, UnixStream::connect))
                .map(|socket| OwnedFd::from(socket).into())
                .cannot("reach the keeper"),
        };
        wire.outgoing.send(&keeper.as_ref().map(drop))?;
        if let Ok(keeper) = keeper {
            self.relay(&keeper, wire);
        }
        Ok(())
    }

    fn relay(&self, keeper: &Channel, Wire { incoming, outgoing }: Wire) {
        let numbers = Mutex::new(Vec::new());
        let prepare = |frame: &mut Frame, outgoing: &mut WireWriter| {
            if frame.tag == MESSAGE_TAG {
                self.reporter.catch_up();
            }
            frame.descriptors.drain(..).try_for_each(|descriptor| {
                let number = self.tickets.fetch_add(1, Ordering::SeqCst);
                let ticket = Ticket { number, terminal: WindowSize::of(&descriptor) };
                lock(&self.descriptors).insert(number, descriptor);
                lock(&numbers).push(number);
                outgoing.send_bytes(TICKET_TAG, &serde_json::to_vec(&ticket)?)
            })
        };
        self.open_relays.fetch_add(1, Ordering::SeqCst);
        thread::scope(|scope| {
            scope.spawn(|| {
                receive_frames(incoming, keeper, |_| Err(io::ErrorKind::Unsupported.into()))
            });
            send_frames(keeper, outgoing, prepare);
            self.open_relays.fetch_sub(1, Ordering::SeqCst);
        });
        // The server has redeemed all that it is going to.
        lock(&numbers).iter().for_each(|number| drop(lock(&self.descriptors).remove(number)));
    }

    fn upload(&self) -> Result<()> {
        let Pod { home, variables, id, .. } = &*self.pod;
        let database = Database::open(home)?;
        let history =
            History::local(home, Workspace::new(home, database.entry(id)?.record.workspace));
        history
            .with_bucket(database.request(id)?.0.sandbox.store.as_deref(), variables)?
            .upload(&|_| {})
    }
}
