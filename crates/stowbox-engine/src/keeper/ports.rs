//! Connections from outside to ports inside.

use std::net::TcpStream;

use super::Keeper;
use super::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Reply;

pub(super) fn serve_dial(keeper: &Keeper, client: &Client, port: u16) {
    match dial(keeper, port) {
        Ok(stream) => client.give_input(&stream),
        Err(error) => client.send(&Reply::Failed(error)),
    }
}

fn dial(keeper: &Keeper, port: u16) -> Result<TcpStream> {
    let live = keeper.live()?;
    // Whoever may see a page must not get the use of the sandbox's secrets with it.
    if live.network.listens_on(port) {
        return Err(Error::invalid(format_args!(
            "port {port} is stowbox's own, and leads outside"
        )));
    }
    let _busy = live.warden.busy();
    live.sandbox.dial(port)?.ok_or_else(|| {
        let id = &keeper.run.id;
        Error::new(ErrorKind::NotFound, format_args!("nothing listens on port {port} in {id}"))
    })
}
