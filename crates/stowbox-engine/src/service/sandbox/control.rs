//! Requests to the keeper of a running sandbox.

use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use stowbox_egress::HostRule;
use stowbox_model::error::Result;
use stowbox_model::names::RunId;
use stowbox_model::protocol::{Reply, Request};
use stowbox_model::record::{ExecResult, Record, State};
use stowbox_model::request::ExecRequest;
use stowbox_sandbox::Channel;

use super::RunningSandbox;
use crate::service::engine::handle;
use crate::service::session::Session;

const RETRY_INTERVAL: Duration = Duration::from_millis(25);

handle! {
    /// The operations on running sandboxes.
    pub fn sandboxes() -> Sandboxes
}

impl Sandboxes<'_> {
    /// Connects to a port on a running sandbox's loopback. If nothing listens, that is `NotFound`.
    pub fn dial(&self, id: &str, port: u16) -> Result<TcpStream> {
        self.engine.principal.check_may_write()?;
        let frame = self.call(id, Request::Dial(port))?.receive_frame();
        match frame.map(|mut frame| (frame.message(), frame.descriptors.pop())) {
            Ok((Ok(Reply::Input), Some(stream))) => Ok(stream.into()),
            Ok((Ok(Reply::Failed(error)), _)) => Err(error),
            _ => Err(self.engine.runs().get(id)?.not_running_error()),
        }
    }

    /// Starts a command in a running sandbox.
    pub fn exec(&self, id: &str, request: ExecRequest) -> Result<Session<ExecResult>> {
        self.engine.principal.check_may_write()?;
        request.check()?;
        Ok(Session::new(self.engine, self.call(id, Request::Exec(request))?, None))
    }

    /// Moves a sandbox's deadline later.
    pub fn extend(&self, id: &str, by: Duration) -> Result<Record> {
        self.ask(id, Request::Extend(by))
    }

    /// Lets a running sandbox reach more hosts.
    pub fn allow(&self, id: &str, rules: Vec<HostRule>) -> Result<Record> {
        let rules = self.engine.authorizer().admit_host_rules(&rules)?;
        self.ask(id, Request::Allow(rules))
    }

    /// Sends a request to the keeper of a running sandbox.
    pub(crate) fn call(&self, id: &str, mut request: Request) -> Result<Channel> {
        if matches!(request, Request::Exec(_) | Request::Task(_) | Request::SandboxApi(_)) {
            self.engine.authorizer().check_may_enter(id)?;
        }
        if request.needs().is_some() {
            let id = self.engine.runs().get(id)?.id;
            request.check_supported(&id, self.engine.database()?.protocol_version(&id)?)?;
        }
        let workspace = || Ok(self.engine.runs().get(id)?.workspace);
        self.engine.placement.prepare_request(&mut request, &workspace)?;
        // A whole id names its socket, which saves opening the database.
        let whole = RunId::parse(id).filter(|_| self.engine.principal.project().is_none());
        if let Some(channel) = whole.and_then(|id| self.engine.placement.send(&id, &request).ok()) {
            return Ok(channel);
        }
        loop {
            let record = self.engine.runs().get(id)?;
            match self.engine.placement.send(&record.id, &request) {
                Ok(channel) => return Ok(channel),
                Err(_) if record.state == State::Starting && record.keeper_pid.is_some() => {
                    thread::sleep(RETRY_INTERVAL);
                }
                Err(_) => return Err(record.not_running_error()),
            }
        }
    }

    fn ask(&self, id: &str, request: Request) -> Result<Record> {
        self.engine.principal.check_may_write()?;
        match self.call(id, request)?.receive() {
            Ok(Reply::Record(record)) => Ok(*record),
            Ok(Reply::Failed(error)) => Err(error),
            _ => Err(self.engine.runs().get(id)?.not_running_error()),
        }
    }

    /// Opens a sandbox's processes and files. `id` is as for [`Runs::get`].
    pub fn open(&self, id: &str) -> Result<RunningSandbox> {
        Ok(RunningSandbox::new(self.engine, &self.engine.runs().get(id)?.id))
    }
}
