//! The sandboxes that one MCP client has created. It can use no others.

use std::sync::Mutex;
use std::thread;

use stowbox_engine::{
    Engine, Error, ErrorKind, Record, Result, RunRequest, SandboxGuard, SandboxTemplate,
};
use stowbox_util::lock;

/// Resource limits are per sandbox, so the number of sandboxes needs a limit too.
const MAX_SANDBOXES: usize = 8;

pub(super) struct Sandboxes {
    pub(super) engine: Engine,
    template: SandboxTemplate,
    /// Held while a sandbox starts, so that concurrent calls cannot pass `MAX_SANDBOXES`.
    create_lock: Mutex<()>,
    created: Mutex<Vec<Sandbox>>,
    guards: Mutex<Vec<(String, SandboxGuard)>>,
}

#[derive(Clone)]
pub(super) struct Sandbox {
    /// The record from when the sandbox started. It is not refreshed.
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
            template: engine.runs().template(request)?,
            engine,
            create_lock: Mutex::default(),
            created: Mutex::default(),
            guards: Mutex::default(),
        })
    }

    pub(super) fn request(&self) -> &RunRequest {
        self.template.request()
    }

    pub(super) fn create(&self, task: Option<String>, replaces: Option<&str>) -> Result<Sandbox> {
        let _guard = lock(&self.create_lock);
        let mut guards = lock(&self.guards);
        // Dropping a tether ends its sandbox, so the tether is kept if the lookup fails.
        guards.retain(|(id, _)| match self.engine.runs().get(id) {
            Ok(record) => record.state.is_live(),
            Err(error) => error.kind != ErrorKind::NotFound,
        });
        if guards.len() >= MAX_SANDBOXES {
            let message = format_args!("{MAX_SANDBOXES} sandboxes are running: stop one first");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        drop(guards);

        let earlier =
            replaces.map(|id| self.engine.runs().get(self.find(Some(id))?.id())).transpose()?;
        let (record, guard) = self.template.start(task, earlier.as_ref())?;
        let workspaces = self.engine.workspaces();
        let first_checkpoint = workspaces.checkpoint(&record.workspace, None)?.id;
        let sandbox = Sandbox { record, first_checkpoint };
        lock(&self.guards).push((sandbox.id().into(), guard));
        lock(&self.created).push(sandbox.clone());
        Ok(sandbox)
    }

    /// Returns the sandbox with this id, or else the latest.
    pub(super) fn find(&self, id: Option<&str>) -> Result<Sandbox> {
        let created = lock(&self.created);
        let found = created.iter().rfind(|sandbox| id.is_none_or(|id| sandbox.id() == id));
        found.cloned().ok_or_else(|| {
            let ids: Vec<_> = created.iter().map(Sandbox::id).collect();
            let message = match id.filter(|_| !ids.is_empty()) {
                Some(id) => format!("you made no sandbox {id:?}; yours are {}", ids.join(", ")),
                None => "you have no sandbox yet: call `create`".into(),
            };
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Stops all sandboxes in parallel, since MCP clients give a server little time to exit.
    pub(super) fn stop_all(&self) -> Result<()> {
        let guards = std::mem::take(&mut *lock(&self.guards));
        let failure = Mutex::new(None);
        thread::scope(|scope| {
            for (id, _) in &guards {
                scope.spawn(|| {
                    if let Err(error) = self.engine.runs().stop(id, &|_| {}) {
                        *lock(&failure) = Some(error);
                    }
                });
            }
        });
        lock(&failure).take().map_or(Ok(()), Err)
    }
}
