//! What every command works with: the terminal, and either this machine's engine or a server.

use std::env;
use std::path::PathBuf;

use stowbox_engine::{Attempt, Engine, Error, Order, Result, Upload, Variables};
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

    /// Returns the engine of this machine, unless the user means a server's.
    pub(crate) fn engine(&self) -> Result<Engine> {
        match self.variables.get(URL_VARIABLE) {
            None => self.local_engine(),
            Some(_) => Err(Error::invalid("this command does not work through a server")
                .with_hint(format_args!("Run it on the server, or unset {URL_VARIABLE}."))),
        }
    }

    /// Returns the engine of this machine, for what stays here even with a server: its settings files.
    pub(crate) fn local_engine(&self) -> Result<Engine> {
        let cwd = env::current_dir().cannot("find the current directory")?;
        Ok(Engine::open(self.variables.clone(), cwd)?.with_config(self.config.clone()))
    }

    /// Returns the server that `STOWBOX_URL` names.
    pub(crate) fn remote(&self) -> Result<Option<Client>> {
        Client::from_variables(&self.variables)
    }

    /// Does one operation, here or through the server.
    pub(crate) fn ask<T>(
        &self,
        here: impl FnOnce(&Engine) -> Result<T>,
        there: impl FnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        match self.remote()? {
            Some(server) => there(&server),
            None => here(&self.engine()?),
        }
    }

    /// Adds what a server cannot know: the project that this folder is of, and the attachments.
    pub(crate) fn for_server(&self, mut order: Order) -> Result<Order> {
        let has_job = !matches!(order, Order::Sandbox(_));
        let (options, is_new) = match &mut order {
            Order::Run(options, _) | Order::Sandbox(options) | Order::Attempts(options, _) => {
                (options, true)
            }
            Order::Task(_, options, _) => (options, false),
            Order::Exec(..) => return Ok(order),
        };
        let engine = self.local_engine()?;
        options.attach.iter().try_for_each(|path| engine.resolve_path(path).map(drop))?;
        options.attachments = Upload::read_all(&std::mem::take(&mut options.attach))?;
        if is_new && options.project.is_none() && options.continues.is_none() {
            let own = engine.defaults()?;
            options.project = own.project;
            // With no name, no project on the server stands in for what guards the delivery.
            if options.project.is_none() && options.repo.is_some() {
                options.check = options.check.take().or(own.check.filter(|_| has_job));
                if options.only.is_empty() {
                    options.only = own.only;
                }
            }
        }
        Ok(order)
    }
}
