//! Connections from outside to ports inside.

use std::io::{self, BufReader};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::ports::{Publish, Published};

use crate::keeper::shared::Keeper;

/// Each takes two descriptors and two threads, and the proxy needs most of the keeper's.
const MAX_CONNECTIONS: usize = 100;
const COPY_BUFFER_BYTES: usize = 128 << 10;
const PAUSE: Duration = Duration::from_millis(25);

/// Binds the host's ports. Connections wait until the sandbox is up.
pub(crate) fn publish(keeper: &Arc<Keeper>) -> Result<()> {
    // Each open connection holds a weak reference to this.
    let connections = Arc::new(());
    for &Publish { host_port, port } in &keeper.run.request.sandbox.publish {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host_port))
            .cannot(format_args!("publish on port {host_port}"))
            .map_err(|error| {
                error.with_hint(format_args!("`--publish 0:{port}` picks a free port."))
            })?;
        let address = listener.local_addr().cannot("find the published port")?;
        // The commit that marks the run as running saves this.
        keeper.run.amend(|entry| entry.record.published.push(Published { port, address }));
        keeper.client.note(&format!("Port {port} is published at {address}"));
        let connections = Arc::clone(&connections);
        keeper.spawn(move |keeper| accept(&keeper, &listener, port, &connections));
    }
    Ok(())
}

fn accept(keeper: &Arc<Keeper>, listener: &TcpListener, port: u16, connections: &Arc<()>) {
    for client in listener.incoming() {
        while Arc::weak_count(connections) >= MAX_CONNECTIONS {
            thread::sleep(PAUSE);
        }
        let Ok(client) = client else {
            // Out of descriptors, most likely; some will come back.
            thread::sleep(PAUSE);
            continue;
        };
        let slot = Arc::downgrade(connections);
        keeper.spawn(move |keeper| {
            // Where nothing listens, the client sees its connection close.
            if let (Ok(server), Ok(())) = (dial(&keeper, port), client.set_nodelay(true)) {
                thread::scope(|scope| {
                    scope.spawn(|| copy(&client, &server));
                    copy(&server, &client);
                });
            }
            drop(slot);
        });
    }
}

/// Passes a half-close on. A failure ends the other direction too.
fn copy(from: &TcpStream, mut to: &TcpStream) {
    let _ = match io::copy(&mut BufReader::with_capacity(COPY_BUFFER_BYTES, from), &mut to) {
        Ok(_) => to.shutdown(Shutdown::Write),
        Err(_) => from.shutdown(Shutdown::Both).and(to.shutdown(Shutdown::Both)),
    };
}

pub(super) fn dial(keeper: &Keeper, port: u16) -> Result<TcpStream> {
    let running = keeper.running()?;
    // Whoever may see a page must not get the use of the sandbox's secrets with it.
    if running.network.listens_on(port) {
        let message = format!("port {port} is stowbox's own, and leads outside");
        return Err(Error::invalid(message));
    }
    let _active = running.monitor.mark_active();
    running.sandbox.dial(port)?.ok_or_else(|| {
        let id = &keeper.run.id;
        Error::new(ErrorKind::NotFound, format_args!("nothing listens on port {port} in {id}"))
    })
}
