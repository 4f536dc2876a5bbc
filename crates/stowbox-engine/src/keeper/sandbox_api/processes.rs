//! Background processes, which outlast the connection that started them.
//!
//! Output goes to whoever follows a process at the time. With nobody it is dropped; a follower that
//! does not read holds the process up, as a pipe would.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stowbox_model::request::check_process;
use stowbox_model::sandbox_api::error::{OpError, OpErrorKind, OpResult};
use stowbox_model::sandbox_api::files::absolute;
use stowbox_model::sandbox_api::processes::{ProcessExit, ProcessInfo, ProcessRequest, Selector};
use stowbox_sandbox::{Process, Signaller, Stdio, WindowSize};
use stowbox_util::lock;

use super::command::{LOGIN_PATH, command_as, spawn};
use crate::config::exposed::DetectedSecret;
use crate::keeper::client::Client;
use crate::keeper::sandbox::RunningSandbox;
use crate::keeper::shared::Keeper;
use crate::run::relay::{relay, with_timeout};

#[derive(Default)]
pub(super) struct ProcessTable(Arc<Mutex<Vec<Arc<BackgroundProcess>>>>);

pub(super) struct BackgroundProcess {
    info: ProcessInfo,
    pub(super) signaller: Signaller,
    /// Held while it is written to.
    input: Mutex<Option<File>>,
    terminal: Option<File>,
    followers: Mutex<Followers>,
}

#[derive(Default)]
struct Followers {
    clients: Vec<Arc<Client>>,
    end: Option<OpResult<ProcessExit>>,
}

impl ProcessTable {
    /// Starts a process with `client` as its first follower, and returns when it disconnects.
    pub(super) fn start(
        &self,
        keeper: &Arc<Keeper>,
        running: &Arc<RunningSandbox>,
        client: &Arc<Client>,
        request: ProcessRequest,
    ) -> OpResult<()> {
        check_process(&request.command, &request.env, None)?;
        let mut command = command_as(running, request.user.as_deref(), request.command.clone())?;
        keeper.run.expose(DetectedSecret::in_variables(&request.env))?;
        command.env.extend(request.env.clone());
        if let Some(path) =
            command.env.get("PATH").filter(|_| keeper.run.request.sandbox.has_image())
        {
            command.env.insert(LOGIN_PATH.into(), path.clone());
        }
        command.stdio = request.terminal.map_or(Stdio::Pipes, Stdio::Terminal);
        if let Some(cwd) = &request.cwd {
            command.cwd = absolute(&command.cwd, cwd);
        }
        let active = running.monitor.mark_active();
        let mut process = spawn(running, command)?;
        let input =
            process.stdin.take().filter(|_| request.has_input || request.terminal.is_some());
        let entry = Arc::new(BackgroundProcess {
            terminal: request.terminal.and(input.as_ref()).and_then(|file| file.try_clone().ok()),
            input: Mutex::new(input),
            signaller: process.signaller(),
            followers: Mutex::default(),
            info: ProcessInfo { pid: process.pid, request },
        });
        lock(&self.0).push(Arc::clone(&entry));
        entry.add_follower(client);

        let (table, running, started) =
            (Arc::clone(&self.0), Arc::clone(running), Arc::clone(&entry));
        keeper.spawn(move |keeper| {
            let ended = started.relay(&running, process);
            lock(&table).retain(|other| !Arc::ptr_eq(other, &started));
            drop(active);
            // If the sandbox is ending, the exit status is not the process's own result.
            started.finish(keeper.running().map(|_| ended).map_err(|_| OpError::gone()));
        });
        entry.wait_until_detached(client);
        Ok(())
    }

    pub(super) fn list(&self) -> Vec<ProcessInfo> {
        self.running().iter().map(|entry| entry.info.clone()).collect()
    }

    pub(super) fn find(&self, selector: &Selector) -> OpResult<Arc<BackgroundProcess>> {
        let is_selected = |entry: &Arc<BackgroundProcess>| match selector {
            Selector::Pid(pid) => entry.info.pid == *pid,
            Selector::Tag(tag) => entry.info.request.tag.as_ref() == Some(tag),
        };
        self.running().into_iter().find(is_selected).ok_or_else(|| {
            let name = match selector {
                Selector::Pid(pid) => format!("pid {pid}"),
                Selector::Tag(tag) => format!("tag {tag:?}"),
            };
            OpError::new(OpErrorKind::NotFound, format_args!("process with {name} not found"))
        })
    }

    pub(super) fn detach_followers(&self) {
        for entry in self.running() {
            lock(&entry.followers).clients.drain(..).for_each(|follower| follower.detach());
        }
    }

    /// One that has ended stays in the table until its followers have taken its last output.
    fn running(&self) -> Vec<Arc<BackgroundProcess>> {
        lock(&self.0).iter().filter(|entry| !entry.signaller.has_ended()).cloned().collect()
    }
}

impl BackgroundProcess {
    /// Sends the process's output and exit to `client`, until it disconnects.
    pub(super) fn follow(&self, client: &Arc<Client>) {
        self.add_follower(client);
        self.wait_until_detached(client);
    }

    pub(super) fn write_input(&self, bytes: &[u8]) -> OpResult<()> {
        let pid = self.info.pid;
        let written = lock(&self.input).as_ref().map(|mut input| input.write_all(bytes));
        match written {
            Some(Ok(())) => Ok(()),
            _ => Err(OpError::invalid(format_args!("the stdin of process {pid} is not open"))),
        }
    }

    pub(super) fn close_input(&self) -> OpResult<()> {
        if self.terminal.is_some() {
            return Err(OpError::invalid("a terminal cannot be closed: send it Ctrl-D"));
        }
        lock(&self.input).take();
        Ok(())
    }

    pub(super) fn resize(&self, size: WindowSize) -> OpResult<()> {
        let pid = self.info.pid;
        (self.terminal.as_ref().and_then(|terminal| size.apply(terminal).ok()))
            .ok_or_else(|| OpError::invalid(format_args!("process {pid} has no terminal")))
    }

    fn add_follower(&self, client: &Arc<Client>) {
        client.reply(Ok(&self.info));
        let mut followers = lock(&self.followers);
        match &followers.end {
            Some(end) => client.reply(end.clone()),
            None => followers.clients.push(Arc::clone(client)),
        }
    }

    fn wait_until_detached(&self, client: &Arc<Client>) {
        while client.receive_bytes().is_some() {}
        lock(&self.followers).clients.retain(|other| !Arc::ptr_eq(other, client));
    }

    fn relay(&self, running: &RunningSandbox, process: Process) -> ProcessExit {
        let output = |stream, bytes: &[u8]| {
            let clients = lock(&self.followers).clients.clone();
            clients.iter().for_each(|follower| follower.output(stream, bytes));
        };
        let relay_output = || relay(process, &running.masker, output);
        let (exit, timed_out) =
            with_timeout(self.info.request.timeout, Duration::ZERO, &self.signaller, relay_output);
        ProcessExit { exit, timed_out }
    }

    fn finish(&self, end: OpResult<ProcessExit>) {
        let mut followers = lock(&self.followers);
        followers.end = Some(end.clone());
        let clients = std::mem::take(&mut followers.clients);
        drop(followers);
        clients.iter().for_each(|follower| follower.reply(end.clone()));
    }
}
