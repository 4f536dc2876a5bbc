//! The sandboxes that one client has made, which are all that it can name.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use stowbox_engine::{Engine, Error, ErrorKind, Record, Result, RunRequest, Template, Tether};

/// Each sandbox has limits of its own, so their number needs one too.
const MOST_AT_ONCE: usize = 8;

pub(super) struct Sandboxes {
    pub(super) engine: Engine,
    template: Template,
    /// Held while one starts.
    turn_to_create: Mutex<()>,
    made: Mutex<Vec<Sandbox>>,
    tethers: Mutex<Vec<(String, Tether)>>,
}

#[derive(Clone)]
pub(super) struct Sandbox {
    /// As it was when the sandbox had started.
    pub(super) record: Record,
    pub(super) first_checkpoint: String,
}

impl Sandbox {
    pub(super) fn id(&self) -> &str {
        self.record.id.as_str()
    }
}

impl Sandboxes {
    pub(super) fn new(engine: Engine, request: RunRequest) -> Result<Self> {
        Ok(Self {
            template: engine.template(request)?,
            engine,
            turn_to_create: Mutex::default(),
            made: Mutex::default(),
            tethers: Mutex::default(),
        })
    }

    pub(super) fn request(&self) -> &RunRequest {
        self.template.request()
    }

    pub(super) fn create(&self, task: Option<String>, replaces: Option<&str>) -> Result<Sandbox> {
        let _turn = lock(&self.turn_to_create);
        let mut tethers = lock(&self.tethers);
        // Dropping a tether ends its sandbox, so one that cannot be looked up now keeps it.
        tethers.retain(|(id, _)| match self.engine.show(id) {
            Ok(record) => record.state.is_live(),
            Err(error) => error.kind != ErrorKind::NotFound,
        });
        if tethers.len() >= MOST_AT_ONCE {
            let message = format_args!("{MOST_AT_ONCE} sandboxes are running: stop one first");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        drop(tethers);

        let earlier = replaces.map(|id| self.engine.show(self.find(Some(id))?.id())).transpose()?;
        let (record, tether) = self.template.start(task, earlier.as_ref())?;
        let workspaces = self.engine.workspaces(&|_| {}, &|_| {});
        let first_checkpoint = workspaces.checkpoint(&record.workspace, None)?.id;
        let sandbox = Sandbox { record, first_checkpoint };
        lock(&self.tethers).push((sandbox.id().into(), tether));
        lock(&self.made).push(sandbox.clone());
        Ok(sandbox)
    }

    /// Returns the sandbox with this id, or else the latest.
    pub(super) fn find(&self, id: Option<&str>) -> Result<Sandbox> {
        let made = lock(&self.made);
        let found = made.iter().rfind(|sandbox| id.is_none_or(|id| sandbox.id() == id));
        found.cloned().ok_or_else(|| {
            let ids: Vec<_> = made.iter().map(Sandbox::id).collect();
            let message = match id.filter(|_| !ids.is_empty()) {
                Some(id) => format!("you made no sandbox {id:?}; yours are {}", ids.join(", ")),
                None => "you have no sandbox yet: call `create`".into(),
            };
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Stops them all at once, since a client gives its servers little time to end.
    pub(super) fn stop_all(&self) -> Result<()> {
        let tethers = std::mem::take(&mut *lock(&self.tethers));
        let failure = Mutex::new(None);
        thread::scope(|scope| {
            for (id, _) in &tethers {
                scope.spawn(|| {
                    if let Err(error) = self.engine.stop(id, &|_| {}) {
                        *lock(&failure) = Some(error);
                    }
                });
            }
        });
        lock(&failure).take().map_or(Ok(()), Err)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
