//! A client's connection to a job or a command.

use std::fs::File;
use std::process::Child;
use std::sync::{Arc, Mutex, Weak};
use std::{io, thread};

use stowbox_agents::Event;
use stowbox_sandbox::Channel;
use stowbox_util::lock;

use super::engine::Engine;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::RunId;
use crate::model::protocol::{Control, Reply, StageProgress};
use crate::model::record::{ExecResult, Record};
use crate::state::log::Stream;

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
    /// stowbox's own words on what it is doing.
    Note(String),
    /// How far it has come with that.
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

    /// Lets other threads steer the session.
    pub fn steered_by(self, steering: &Steering) -> Self {
        steering.join(&self.channel);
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
            // A server lives on, and would collect dead keepers.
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
            (_, None) => Err(Error::new(
                ErrorKind::Failed,
                "the keeper died; `stowbox ps` shows what is owed",
            )),
        }
    }
}

/// Keeps a sandbox alive. Dropping it finishes the sandbox, and so does the death of this process.
pub struct Tether(Session<Record>);

impl Tether {
    /// Waits until the sandbox of a session that is [tethered](crate::model::protocol::Attachment::Tethered) is up.
    pub(crate) fn hold(session: Session<Record>) -> Result<(Record, Self)> {
        let mut tether = Self(session);
        let failed = |message| Error::new(ErrorKind::Failed, message);
        match tether.0.last_reply(drop) {
            Ok(Reply::Record(record)) if record.ending.is_none() => Ok((*record, tether)),
            Ok(Reply::Record(record)) => {
                Err(record.error.unwrap_or_else(|| failed("the sandbox ended while it started")))
            }
            Ok(Reply::Failed(error)) => Err(error),
            _ => Err(failed("the keeper died; `stowbox ps` shows what is owed")),
        }
    }
}

impl Drop for Tether {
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
            _ => Err(Error::new(ErrorKind::Failed, "the sandbox ended while the command ran")),
        }
    }
}

/// Steers any number of sessions. One that joins late hears what was said before.
#[derive(Clone, Default)]
pub struct Steering(Arc<Mutex<Steered>>);

#[derive(Default)]
struct Steered {
    channels: Vec<Weak<Channel>>,
    listeners: Vec<Box<dyn Fn(Control) + Send>>,
    said: Vec<Control>,
}

impl Steering {
    /// Passes on a signal that the client got.
    ///
    /// A command in a living sandbox gets the signal. For a run, INT, TERM, HUP, QUIT and PIPE
    /// finish it, a second one skips the grace, and any other goes to the job.
    pub fn signal(&self, signal: i32) {
        self.say(Control::Signal(signal));
    }

    /// Lets the run go on without this client. A command in a living sandbox is ended.
    pub fn detach(&self) {
        self.say(Control::Detach);
    }

    /// Has `listener` hear all that is said, for a session that is on another machine.
    pub fn heard_by(&self, listener: impl Fn(Control) + Send + 'static) {
        let mut steered = lock(&self.0);
        steered.said.iter().copied().for_each(&listener);
        steered.listeners.push(Box::new(listener));
    }

    // A session that has ended needs no steering, so a failure to send means nothing.
    fn say(&self, control: Control) {
        let mut steered = lock(&self.0);
        steered.said.push(control);
        steered.listeners.iter().for_each(|listener| listener(control));
        steered
            .channels
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|channel| drop(channel.send(&control)));
    }

    fn join(&self, channel: &Arc<Channel>) {
        let mut steered = lock(&self.0);
        steered.channels.push(Arc::downgrade(channel));
        steered.said.iter().for_each(|control| drop(channel.send(control)));
    }
}
