//! A sandbox's files at one instant, from which new sandboxes start. Each is a workspace of its
//! own.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_model::e2b::config::E2bConfig;
use stowbox_model::e2b::sandbox::SealedEnv;
use stowbox_model::error::{Error, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::page::{Page, Paging};

use super::listing::sort_key;
use super::roles::Role;
use super::start::E2bRequest;
use super::{E2b, not_found, random_name};
use crate::service::engine::Engine;
use crate::service::workspaces::WorkspaceRef;

const LONGEST_NAME: usize = 128;

/// A snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct E2bSnapshot {
    pub(super) workspace: WorkspaceName,
    pub(super) project: Option<String>,
    /// The name that it was given, with its tag.
    pub name: Option<String>,
    #[serde(rename = "lease")]
    sandbox: WorkspaceName,
    taken_at: Timestamp,
    #[serde(rename = "terms")]
    config: E2bConfig,
    env: SealedEnv,
}

impl Role for E2bSnapshot {
    const NAME: &str = "snapshot";

    fn workspace(&self) -> &WorkspaceName {
        &self.workspace
    }
}

impl E2bSnapshot {
    /// Returns its id, which works as a template.
    pub fn id(&self) -> String {
        self.name.clone().unwrap_or_else(|| tagged(self.workspace.as_str()))
    }

    /// Gives a new sandbox the image, the size and the variables that it does not name itself.
    pub(super) fn fill_defaults(&self, engine: &Engine, request: &mut E2bRequest) -> Result<()> {
        let config = &mut request.config;
        config.image = self.config.image.clone();
        (config.cpus, config.memory) =
            (config.cpus.or(self.config.cpus), config.memory.or(self.config.memory));
        let own = std::mem::replace(&mut request.env, super::unseal(engine, &self.env)?);
        request.env.extend(own);
        Ok(())
    }
}

impl E2b<'_> {
    /// Takes a snapshot of a sandbox, in place of any earlier one of that name.
    pub fn take_snapshot(&self, id: &str, name: Option<&str>) -> Result<E2bSnapshot> {
        self.engine.principal.check_may_write()?;
        name.map(check_name).transpose()?;
        let sandbox = self.get(id)?;
        let snapshot = E2bSnapshot {
            workspace: random_name("snapshot-")?,
            project: sandbox.record.project,
            name: name.map(tagged),
            sandbox: sandbox.stored.id,
            taken_at: Timestamp::now(),
            config: sandbox.stored.config,
            env: sandbox.stored.env,
        };
        let present = WorkspaceRef { workspace: snapshot.sandbox.clone(), checkpoint: None };
        self.workspaces().fork(&present, &snapshot.workspace)?;
        let replaced = self.database.atomically(|database| {
            let mut earlier = database.roles::<E2bSnapshot>()?;
            earlier.retain(|it| it.project == snapshot.project && it.id() == snapshot.id());
            earlier.iter().try_for_each(|it| database.delete_role(&it.workspace))?;
            database.save_role(&snapshot).map(|()| earlier)
        })?;
        self.database.flush()?;
        replaced.iter().try_for_each(|it| self.workspaces().remove(&it.workspace, false))?;
        Ok(snapshot)
    }

    /// Returns a page of snapshots, newest first. A `name` without a tag stands for all of its
    /// tags.
    pub fn snapshots(
        &self,
        sandbox: Option<&str>,
        name: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<E2bSnapshot>> {
        let is_named = |id: String, name: &str| id == name || id.starts_with(&format!("{name}:"));
        let mut all = self.database.roles::<E2bSnapshot>()?;
        all.retain(|it| {
            self.engine.principal.sees(it.project.as_deref())
                && sandbox.is_none_or(|sandbox| sandbox == it.sandbox.as_str())
                && name.is_none_or(|name| is_named(it.id(), name))
        });
        paging.of(all, |it| sort_key(it.taken_at, &it.workspace, false))
    }

    /// Deletes a snapshot. The sandboxes that were made from it go on.
    pub fn remove_snapshot(&self, id: &str) -> Result<()> {
        self.engine.principal.check_may_write()?;
        let snapshot = self.snapshot_named(id)?.ok_or_else(|| not_found("snapshot", id))?;
        self.workspaces().remove(&snapshot.workspace, false)
    }

    /// A name is looked up in the caller's own project, since two projects may use the same one.
    pub(super) fn snapshot_named(&self, id: &str) -> Result<Option<E2bSnapshot>> {
        let id = tagged(id);
        for snapshot in self.database.roles::<E2bSnapshot>()?.into_iter().filter(|it| it.id() == id)
        {
            let is_meant = match snapshot.name {
                Some(_) => snapshot.project == self.own_project()?,
                None => self.engine.principal.sees(snapshot.project.as_deref()),
            };
            if is_meant {
                return Ok(Some(snapshot));
            }
        }
        Ok(None)
    }
}

fn tagged(name: &str) -> String {
    if name.contains(':') { name.to_owned() } else { format!("{name}:default") }
}

fn check_name(name: &str) -> Result<()> {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || "._-/".contains(it))
    };
    match name.len() <= LONGEST_NAME && name.splitn(2, ':').all(is_word) {
        true => Ok(()),
        false => Err(Error::invalid(format_args!(
            "{name:?} cannot name a snapshot: use up to {LONGEST_NAME} letters, digits, `.`, `_`, \
             `-` and `/`, and `:` before a tag"
        ))),
    }
}
