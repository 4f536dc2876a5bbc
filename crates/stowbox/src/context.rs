//! The context of every command: the terminal, and either the local engine or a server.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use stowbox_engine::{Cannot, Engine, Error, LaunchRequest, Principal, Result, Upload, Variables};
use stowbox_server::client::{Client, URL_VARIABLE};

use crate::ui::Ui;

pub(crate) struct Context {
    pub(crate) ui: Ui,
    pub(crate) variables: Variables,
    pub(crate) config: Option<PathBuf>,
}

impl Context {
    pub(crate) fn new(ui: Ui, variables: Variables, config: Option<PathBuf>) -> Self {
        Self { ui, variables, config }
    }

    /// Returns the local engine. Fails if `STOWBOX_URL` names a server.
    pub(crate) fn engine(&self) -> Result<Engine> {
        match self.variables.get(URL_VARIABLE) {
            None => self.local_engine(),
            Some(_) => Err(Error::invalid("this command does not work through a server")
                .with_hint(format_args!("Run it on the server, or unset {URL_VARIABLE}."))),
        }
    }

    /// Returns the local engine even with a server, for settings files and host paths.
    pub(crate) fn local_engine(&self) -> Result<Engine> {
        let cwd = env::current_dir().cannot("find the current directory")?;
        let engine = Engine::open(self.variables.clone(), cwd, Principal::User)?;
        engine.keep_warnings();
        Ok(engine.with_config(self.config.clone()))
    }

    /// Returns the server that `STOWBOX_URL` names.
    pub(crate) fn remote(&self) -> Result<Option<Client>> {
        Client::from_variables(&self.variables)
    }

    /// Calls `remote` if `STOWBOX_URL` names a server, and `local` otherwise.
    pub(crate) fn dispatch<T>(
        &self,
        local: impl FnOnce(&Engine) -> Result<T>,
        remote: impl FnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        match self.remote()? {
            Some(server) => remote(&server),
            None => local(&self.engine()?),
        }
    }

    /// Adds the inputs that a server cannot read: this folder's project, who asks, and the attachments.
    pub(crate) fn for_server(&self, mut launch: LaunchRequest) -> Result<LaunchRequest> {
        let has_job = !matches!(launch, LaunchRequest::Sandbox(_));
        let (options, is_new) = match &mut launch {
            LaunchRequest::Run(options, _)
            | LaunchRequest::Sandbox(options)
            | LaunchRequest::Attempts(options, _) => (options, true),
            LaunchRequest::Task(_, options, _) => (options, false),
            LaunchRequest::Exec(..) => return Ok(launch),
        };
        let engine = self.local_engine()?;
        options.attach.iter().try_for_each(|path| engine.host().resolve_path(path).map(drop))?;
        options.attachments = read_attachments(&std::mem::take(&mut options.attach))?;
        if is_new && options.co_author.is_none() {
            // A run that names its project or continues another does without this folder's settings.
            let mut own = engine.defaults().unwrap_or_default();
            own.work_on(options.repo.clone(), None);
            let user = || engine.host().git_user(&own).map(|user| user.to_string());
            options.co_author = own.git.commits.co_author.clone().or_else(user);
        }
        if is_new && options.project.is_none() && options.continues.is_none() {
            let own = engine.defaults()?;
            options.project = own.sandbox.project;
            // With no project name, the server has no `check` or `only` of its own, so ours are
            // sent.
            if options.project.is_none() && options.repo.is_some() {
                options.check = options.check.take().or(own.job.check.filter(|_| has_job));
                if options.only.is_empty() {
                    options.only = own.git.only;
                }
            }
        }
        Ok(launch)
    }
}

/// Reads the files to send to a server, which together must fit in one request.
fn read_attachments(paths: &[PathBuf]) -> Result<Vec<Upload>> {
    const LARGEST_BYTES: u64 = 20 << 20;
    let mut room = LARGEST_BYTES;
    let read = |path: &PathBuf| {
        let mut bytes = Vec::new();
        let file = File::open(path).and_then(|file| file.take(room + 1).read_to_end(&mut bytes));
        file.cannot(format_args!("send {} to the server", path.display()))?;
        room = room.checked_sub(bytes.len() as u64).ok_or_else(|| {
            Error::invalid(format_args!(
                "the attachments are over the limit of {LARGEST_BYTES} bytes"
            ))
            .with_hint("Put large files in the workspace with `stowbox files put`.")
        })?;
        Ok(Upload::new(path.file_name().unwrap_or_default().to_string_lossy().into(), &bytes))
    };
    paths.iter().map(read).collect()
}
