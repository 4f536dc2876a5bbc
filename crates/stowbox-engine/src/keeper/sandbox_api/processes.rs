//! The processes that a keeper holds for callers that come and go.
//!
//! Output goes to whoever follows a process at the time. With nobody it is dropped; a follower that
//! does not read holds the process up, as a pipe would.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stowbox_sandbox::{Process, Signaller, Stdio, WindowSize};
use stowbox_util::lock;

use super::{LOGIN_PATH, command_as, reply, spawn};
use crate::config::exposed::Given;
use crate::keeper::Keeper;
use crate::keeper::client::Client;
use crate::keeper::start::Live;
use crate::model::request::check_process;
use crate::model::sandbox_api::fault::{Fault, FaultKind, Outcome};
use crate::model::sandbox_api::files::absolute;
use crate::model::sandbox_api::processes::{Ended, ProcessInfo, ProcessRequest, Selector};
use crate::run::relay::{relay, within};

#[derive(Default)]
pub(super) struct Table(Mutex<Vec<Arc<Resident>>>);

pub(super) struct Resident {
    info: ProcessInfo,
    pub(super) remote: Signaller,
    /// Held while it is written to.
    input: Mutex<Option<File>>,
    terminal: Option<File>,
    audience: Mutex<Audience>,
}

#[derive(Default)]
struct Audience {
    followers: Vec<Arc<Client>>,
    end: Option<Outcome<Ended>>,
}

/// Starts a process with `client` as its first follower, and returns when that one leaves.
pub(super) fn start(
    keeper: &Arc<Keeper>,
    live: &Arc<Live>,
    client: &Arc<Client>,
    request: ProcessRequest,
) -> Outcome<()> {
    check_process(&request.command, &request.env, None)?;
    let mut command = command_as(live, request.user.as_deref(), request.command.clone())?;
    keeper.run.expose(Given::in_variables(&request.env))?;
    command.env.extend(request.env.clone());
    if let Some(path) = command.env.get("PATH").filter(|_| keeper.run.request.sandbox.has_image()) {
        command.env.insert(LOGIN_PATH.into(), path.clone());
    }
    command.stdio = request.terminal.map_or(Stdio::Pipes, Stdio::Terminal);
    if let Some(cwd) = &request.cwd {
        command.cwd = absolute(&command.cwd, cwd);
    }
    let busy = live.warden.busy();
    let mut process = spawn(live, command)?;
    let input = process.stdin.take().filter(|_| request.has_input || request.terminal.is_some());
    let resident = Arc::new(Resident {
        terminal: request.terminal.and(input.as_ref()).and_then(|file| file.try_clone().ok()),
        input: Mutex::new(input),
        remote: process.signaller(),
        audience: Mutex::default(),
        info: ProcessInfo { pid: process.pid, request },
    });
    lock(&live.residents.processes.0).push(Arc::clone(&resident));
    resident.admit(client);

    let (live, running) = (Arc::clone(live), Arc::clone(&resident));
    keeper.spawn(move |keeper| {
        let ended = running.relay(&live, process);
        lock(&live.residents.processes.0).retain(|other| !Arc::ptr_eq(other, &running));
        drop(busy);
        // Whatever the end of the sandbox made of the process is not its own result.
        running.finish(keeper.live().map(|_| ended).map_err(|_| Fault::gone()));
    });
    resident.wait_until_gone(client);
    Ok(())
}

impl Table {
    pub(super) fn list(&self) -> Vec<ProcessInfo> {
        self.running().iter().map(|resident| resident.info.clone()).collect()
    }

    pub(super) fn find(&self, selector: &Selector) -> Outcome<Arc<Resident>> {
        let is_meant = |resident: &Arc<Resident>| match selector {
            Selector::Pid(pid) => resident.info.pid == *pid,
            Selector::Tag(tag) => resident.info.request.tag.as_ref() == Some(tag),
        };
        self.running().into_iter().find(is_meant).ok_or_else(|| {
            let name = match selector {
                Selector::Pid(pid) => format!("pid {pid}"),
                Selector::Tag(tag) => format!("tag {tag:?}"),
            };
            Fault::new(FaultKind::NotFound, format_args!("process with {name} not found"))
        })
    }

    pub(super) fn dismiss_followers(&self) {
        for resident in self.running() {
            lock(&resident.audience).followers.drain(..).for_each(|follower| follower.detach());
        }
    }

    /// One that has ended stays in the table until its followers have taken its last output.
    fn running(&self) -> Vec<Arc<Resident>> {
        lock(&self.0).iter().filter(|resident| !resident.remote.has_ended()).cloned().collect()
    }
}

impl Resident {
    /// Passes what becomes of the process on to `client`, until that leaves.
    pub(super) fn follow(&self, client: &Arc<Client>) {
        self.admit(client);
        self.wait_until_gone(client);
    }

    pub(super) fn feed(&self, bytes: &[u8]) -> Outcome<()> {
        let pid = self.info.pid;
        let written = lock(&self.input).as_ref().map(|mut input| input.write_all(bytes));
        match written {
            Some(Ok(())) => Ok(()),
            _ => Err(Fault::invalid(format_args!("the stdin of process {pid} is not open"))),
        }
    }

    pub(super) fn close_input(&self) -> Outcome<()> {
        if self.terminal.is_some() {
            return Err(Fault::invalid("a terminal cannot be closed: send it Ctrl-D"));
        }
        lock(&self.input).take();
        Ok(())
    }

    pub(super) fn resize(&self, size: WindowSize) -> Outcome<()> {
        let pid = self.info.pid;
        (self.terminal.as_ref().and_then(|terminal| size.apply(terminal).ok()))
            .ok_or_else(|| Fault::invalid(format_args!("process {pid} has no terminal")))
    }

    fn admit(&self, client: &Arc<Client>) {
        reply(client, Ok(&self.info));
        let mut audience = lock(&self.audience);
        match &audience.end {
            Some(end) => reply(client, end.clone()),
            None => audience.followers.push(Arc::clone(client)),
        }
    }

    fn wait_until_gone(&self, client: &Arc<Client>) {
        while client.hear_bytes().is_some() {}
        lock(&self.audience).followers.retain(|other| !Arc::ptr_eq(other, client));
    }

    fn relay(&self, live: &Live, process: Process) -> Ended {
        let output = |stream, bytes: &[u8]| {
            let followers = lock(&self.audience).followers.clone();
            followers.iter().for_each(|follower| follower.output(stream, bytes));
        };
        let carry = || relay(process, &live.masker, output);
        let (exit, timed_out) =
            within(self.info.request.timeout, Duration::ZERO, &self.remote, carry);
        Ended { exit, timed_out }
    }

    fn finish(&self, end: Outcome<Ended>) {
        let mut audience = lock(&self.audience);
        audience.end = Some(end.clone());
        let followers = std::mem::take(&mut audience.followers);
        drop(audience);
        followers.iter().for_each(|follower| reply(follower, end.clone()));
    }
}
