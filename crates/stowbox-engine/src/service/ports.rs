//! Reaching a port inside a sandbox.

use std::net::TcpStream;

use super::engine::Engine;
use crate::model::error::Result;
use crate::model::protocol::{Reply, Request};

impl Engine {
    /// Connects to a port on a living sandbox's loopback. If nothing listens, that is `NotFound`.
    pub fn dial(&self, id: &str, port: u16) -> Result<TcpStream> {
        self.check_may_write()?;
        let frame = self.call(id, Request::Dial(port))?.receive_frame();
        match frame.map(|mut frame| (frame.message(), frame.descriptors.pop())) {
            Ok((Ok(Reply::Input), Some(stream))) => Ok(stream.into()),
            Ok((Ok(Reply::Failed(error)), _)) => Err(error),
            _ => Err(self.show(id)?.is_not_running()),
        }
    }
}
