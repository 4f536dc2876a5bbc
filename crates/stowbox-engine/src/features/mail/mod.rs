//! What the engine keeps for the agents that can be written to: their settings and their mail.
//!
//! Reading, answering and sending mail is in `stowbox-mail`, which builds on this.

mod store;

use std::fs;
use std::io::ErrorKind::NotFound;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;
use stowbox_egress::HostRule;
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::notes::Notes;
use stowbox_model::record::Record;
use stowbox_model::request::RunRequest;

pub use store::{ImapPosition, MailStore, RateKey};
pub use stowbox_model::mail::account::Account;
pub use stowbox_model::mail::address::check_address;
pub use stowbox_model::mail::records::{
    Incoming, IncomingState, MailAttachment, Outgoing, OutgoingState, Thread,
};
pub use stowbox_model::mail::settings::{Endpoint, MailSettings, Security};

use crate::config::http;
use crate::config::secrets::{self, StoredSecret};
use crate::service::engine::{Engine, handle};
use crate::state::crash;

/// The folder of the state directory in which each settings file is one more agent.
const EXTRA_AGENTS: &str = "mail";
/// These describe one agent, so the extra agents do not get them.
const PERSONAL_VARIABLES: [&str; 4] =
    ["STOWBOX_MAIL_ADDRESS", "STOWBOX_MAIL_NAME", "STOWBOX_MAIL_WORKSPACE", "STOWBOX_MAIL_IMAP"];
/// How many of a fork's ancestors are followed.
const MOST_ANCESTORS: usize = 32;

/// One agent that can be written to.
#[derive(Clone)]
pub struct Mailbox {
    /// The engine, with this agent's settings.
    pub engine: Engine,
    /// Who it is, and whom it deals with.
    pub account: Account,
    /// How its mail comes and goes.
    pub settings: MailSettings,
}

handle! {
    /// The operations on mail agents.
    pub fn mailboxes() -> Mailboxes
}

impl Mailboxes<'_> {
    /// Returns the agent of the settings, if they have one, and those of
    /// `$STOWBOX_HOME/mail/*.toml`.
    pub fn list(&self) -> Result<Vec<Mailbox>> {
        let mut all = Vec::from_iter(Mailbox::of(self.engine.clone())?);
        for file in self.extra_agent_files()? {
            let mut engine = self.engine.clone().with_config(Some(file.clone()));
            engine.variables.0.retain(|name, _| !PERSONAL_VARIABLES.contains(&name.as_str()));
            let fault = |fault: &str| Error::invalid(format_args!("{}: {fault}", file.display()));
            let new = Mailbox::of(engine)?.ok_or_else(|| fault("`mail.address` is missing"))?;
            let Account { workspace, address, .. } = &new.account;
            if all.iter().any(|old| old.account.address == *address) {
                return Err(fault(&format!("another agent has the address {address}")));
            }
            if all.iter().any(|old| old.account.workspace == *workspace) {
                return Err(fault(&format!("another agent has the workspace {workspace}")));
            }
            all.push(new);
        }
        all.retain(|mailbox| self.engine.principal.sees(mailbox.account.project.as_deref()));
        Ok(all)
    }

    /// Returns the agent with this workspace or address.
    pub fn get(&self, name: &str) -> Result<Mailbox> {
        let is_meant = |Mailbox { account, .. }: &Mailbox| {
            account.workspace.as_str() == name || account.is_own_address(name)
        };
        self.list()?.into_iter().find(is_meant).ok_or_else(|| {
            Error::not_found(format_args!("there is no mail agent {name}"))
                .with_hint("Name one by its `mail.workspace` or `mail.address`.")
        })
    }

    fn extra_agent_files(&self) -> Result<Vec<PathBuf>> {
        let folder = self.engine.home.path().join(EXTRA_AGENTS);
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
        };
        let mut names: Vec<_> = (entries.cannot(format_args!("read {}", folder.display()))?.iter())
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| name.ends_with(".toml") && !name.starts_with('.'))
            .collect();
        names.sort();
        Ok(names.iter().map(|name| folder.join(name)).collect())
    }
}

impl Mailbox {
    fn of(engine: Engine) -> Result<Option<Self>> {
        let settings = engine.settings().read_mail_settings()?;
        let account = Account::of(&settings, engine.defaults()?.sandbox.project)?;
        Ok(account.map(|account| Self { engine, account, settings }))
    }

    /// Opens its stored mail.
    pub fn store(&self) -> Result<MailStore> {
        Ok(MailStore { database: self.engine.database()?, agent: self.account.workspace.clone() })
    }

    /// Returns its workspace, and then each that this was forked from.
    pub fn lineage(&self) -> Result<Vec<WorkspaceName>> {
        let database = self.engine.database()?;
        let mut names = vec![self.account.workspace.clone()];
        while let Some(last) = names.last().filter(|_| names.len() < MOST_ANCESTORS)
            && let Some(source) = database.workspace(last)?.and_then(|row| row.forked_from)
        {
            names.push(source);
        }
        Ok(names)
    }

    /// Returns the stored secret of that name, or else the variable.
    pub fn secret(&self, name: &str) -> Result<Option<SecretString>> {
        Ok(self.stored(name)?.map(|stored| stored.value).or(self.variable(name).map(Into::into)))
    }

    /// Returns a secret that must exist, and that is to go to a host. A stored one must be that
    /// host's.
    pub fn secret_for(&self, name: &str, host: &str, port: u16) -> Result<SecretString> {
        let host = if host.parse::<Ipv6Addr>().is_ok() { &format!("[{host}]") } else { host };
        let endpoint: HostRule =
            format!("{host}:{port}").parse().cannot(format_args!("use {host}"))?;
        let fault = match self.stored(name)? {
            Some(it) if it.is_exposed || it.hosts.iter().any(|own| own.includes(&endpoint)) => {
                return Ok(it.value);
            }
            Some(_) => format!("the secret {name} is not for {host}"),
            None => match self.variable(name) {
                Some(value) => return Ok(value.into()),
                None => format!("{name} is not set"),
            },
        };
        let hint = format!("Store it with `stowbox secret set {name} --host {host}`.");
        Err(Error::invalid(fault).with_hint(hint))
    }

    /// Returns the password in a server's URL, or else the secret of that name.
    pub fn password(&self, name: &str, server: &Endpoint) -> Result<SecretString> {
        server.password.clone().map_or_else(|| self.secret_for(name, &server.host, server.port), Ok)
    }

    fn stored(&self, name: &str) -> Result<Option<StoredSecret>> {
        secrets::find(&self.engine.home, self.account.project.as_deref(), name)
    }

    /// Starts a run in the background, under an id that the caller has put on record.
    pub fn start_run(&self, id: &RunId, request: RunRequest) -> Result<Record> {
        self.engine.queue().submit_as(id.clone(), request)
    }

    /// Waits for a run as [`Runs::wait`] does, after finishing it if its keeper has died.
    pub fn wait_for_run(&self, id: &RunId, timeout: Duration, notes: Notes) -> Result<Record> {
        if self.engine.runs().get(id.as_str())?.state.is_live() {
            self.engine.sweeper().sweep_one(id, notes)?;
        }
        self.engine.runs().wait(id.as_str(), timeout)
    }

    /// Returns one of the caller's variables.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.engine.variables.get(name)
    }

    /// Returns an HTTP client with the caller's proxy and certificates. It follows no redirect.
    pub fn http_client(&self) -> Result<reqwest::blocking::Client> {
        http::client(&self.engine.variables)
    }

    /// Runs `effect` with a crash point before and after it, for the crash tests.
    pub fn effect<T>(&self, name: &str, effect: impl FnOnce() -> T) -> T {
        crash::around(&self.engine.home, name, effect)
    }
}
