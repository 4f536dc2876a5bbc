//! A client's connection to a job or a command.

use std::fs::File;
use std::process::Child;
use std::sync::{Arc, Mutex, Weak};
use std::{io, thread};

use stowbox_agents::Event;
use stowbox_model::error::{Error, Result};
use stowbox_model::names::RunId;
use stowbox_model::protocol::{Control, Reply, StageProgress};
use stowbox_model::record::{ExecResult, Record};
use stowbox_sandbox::Channel;
use stowbox_util::lock;

use super::engine::Engine;
use crate::state::log::Stream;

const KEEPER_EXITED: &str = "the keeper exited unexpectedly; `stowbox ps` lists unfinished runs";

/// What happens while a client waits.
#[derive(Debug)]
pub enum Update {
    /// The run is on record under this id.
    Admitted(RunId),
    /// The command has started. This is its stdin, or its terminal.
    Input(File),
    /// Bytes of its output.
    Output(Stream, Vec<u8>),
    /// A step of an agent.
    Event(Event),
    /// A status message from stowbox.
    Note(String),
    /// Progress of the current step.
    Progress(StageProgress),
}

/// Stays connected until the job or command ends. Dropping it earlier ends that.
pub struct Session<Outcome> {
    engine: Engine,
    channel: Arc<Channel>,
    id: Option<RunId>,
    keeper: Option<Child>,
    outcome: std::marker::PhantomData<Outcome>,
}

impl<Outcome> Session<Outcome> {
    pub(crate) fn new(engine: &Engine, channel: Channel, keeper: Option<Child>) -> Self {
        let outcome = std::marker::PhantomData;
        Self { engine: engine.clone(), channel: Arc::new(channel), id: None, keeper, outcome }
    }

    /// Lets other threads signal or detach the session.
    pub fn controlled_by(self, control: &SessionControl) -> Self {
        control.join(&self.channel);
        self
    }

    /// Passes updates on until the last reply. An error means that the keeper is gone.
    fn last_reply(&mut self, mut on_update: impl FnMut(Update)) -> io::Result<Reply> {
        loop {
            let mut frame = self.channel.receive_frame()?;
            if let Some(stream) = Stream::from_tag(frame.tag) {
                on_update(Update::Output(stream, frame.bytes));
                continue;
            }
            match frame.message()? {
                Reply::Admitted(id) => on_update(Update::Admitted(self.id.insert(id).clone())),
                Reply::Input => {
                    frame.descriptors.drain(..).for_each(|fd| on_update(Update::Input(fd.into())))
                }
                Reply::Note(note) => on_update(Update::Note(note)),
                Reply::Progress(progress) => on_update(Update::Progress(progress)),
                Reply::Event(event) => on_update(Update::Event(event)),
                last => return Ok(last),
            }
        }
    }
}

impl Session<Record> {
    /// Waits until the run has finished or, if it is detached, until its sandbox is up.
    ///
    /// If the keeper dies meanwhile, the run is finished here.
    pub fn wait(mut self, on_update: impl FnMut(Update)) -> Result<Record> {
        let reply = self.last_reply(on_update);
        let is_running = matches!(&reply, Ok(Reply::Record(record)) if record.state.is_live());
        match self.keeper.take() {
            // A server must reap its keepers, or they stay as zombies.
            Some(mut keeper) if is_running => {
                drop(thread::Builder::new().spawn(move || keeper.wait()))
            }
            Some(mut keeper) => {
                self.channel.close();
                let _ = keeper.wait();
            }
            None => {}
        }
        match (reply, &self.id) {
            (Ok(Reply::Record(record)), _) => Ok(*record),
            (Ok(Reply::Failed(error)), _) => Err(error),
            (_, Some(id)) => self.engine.runs().stop(id.as_str(), &|_| {}),
            (_, None) => Err(Error::failed(KEEPER_EXITED)),
        }
    }
}

/// Keeps a sandbox alive. Dropping it finishes the sandbox, and so does the death of this process.
pub struct SandboxGuard(Session<Record>);

impl SandboxGuard {
    /// Waits until the sandbox of a session is up. Its attachment must end it with the client.
    pub(crate) fn wait_until_up(session: Session<Record>) -> Result<(Record, Self)> {
        let mut guard = Self(session);
        match guard.0.last_reply(drop) {
            Ok(Reply::Record(record)) if record.ending.is_none() => Ok((*record, guard)),
            Ok(Reply::Record(record)) => {
                Err(record.error.unwrap_or(Error::failed("the sandbox ended while it started")))
            }
            Ok(Reply::Failed(error)) => Err(error),
            _ => Err(Error::failed(KEEPER_EXITED)),
        }
    }
}

impl Drop for SandboxGuard {
    fn drop(&mut self) {
        self.0.channel.close();
        // The keeper exits when it has finished the run.
        let _ = self.0.keeper.as_mut().map(Child::wait);
    }
}

impl Session<ExecResult> {
    /// Waits until the command has ended.
    pub fn wait(mut self, on_update: impl FnMut(Update)) -> Result<ExecResult> {
        match self.last_reply(on_update) {
            Ok(Reply::Exited(result)) => Ok(result),
            Ok(Reply::Failed(error)) => Err(error),
            _ => Err(Error::failed("the sandbox ended while the command ran")),
        }
    }
}

/// Signals or detaches any number of sessions. One that joins late gets the earlier messages.
#[derive(Clone, Default)]
pub struct SessionControl(Arc<Mutex<Subscribers>>);

#[derive(Default)]
struct Subscribers {
    channels: Vec<Weak<Channel>>,
    listeners: Vec<Box<dyn Fn(Control) + Send>>,
    sent: Vec<Control>,
}

impl SessionControl {
    /// Passes on a signal that the client got.
    ///
    /// A command in a running sandbox gets the signal. For a run, INT, TERM, HUP, QUIT and PIPE
    /// finish it, a second one skips the grace, and any other goes to the job.
    pub fn signal(&self, signal: i32) {
        self.send(Control::Signal(signal));
    }

    /// Lets the run go on without this client. A command in a running sandbox is ended.
    pub fn detach(&self) {
        self.send(Control::Detach);
    }

    /// Passes every message to `listener`, for a session that is on another machine.
    pub fn subscribe(&self, listener: impl Fn(Control) + Send + 'static) {
        let mut subscribers = lock(&self.0);
        subscribers.sent.iter().copied().for_each(&listener);
        subscribers.listeners.push(Box::new(listener));
    }

    // A send fails only if the session has ended, which is no error.
    fn send(&self, message: Control) {
        let mut subscribers = lock(&self.0);
        subscribers.sent.push(message);
        subscribers.listeners.iter().for_each(|listener| listener(message));
        let channels = subscribers.channels.iter().filter_map(Weak::upgrade);
        channels.for_each(|channel| drop(channel.send(&message)));
    }

    fn join(&self, channel: &Arc<Channel>) {
        let mut subscribers = lock(&self.0);
        subscribers.channels.push(Arc::downgrade(channel));
        subscribers.sent.iter().for_each(|message| drop(channel.send(message)));
    }
}
