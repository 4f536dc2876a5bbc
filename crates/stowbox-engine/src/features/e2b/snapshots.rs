//! A lease's files at one instant, from which new leases start. Each is a workspace of its own.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::listing::place;
use super::start::LeaseRequest;
use super::{Leases, not_found, random_name};
use crate::model::e2b::config::Terms;
use crate::model::e2b::sandbox::SealedEnv;
use crate::model::error::{Error, Result};
use crate::model::names::WorkspaceName;
use crate::model::page::{Page, Paging};
use crate::service::engine::Engine;
use crate::service::workspaces::Moment;
use crate::state::database::Role;

const LONGEST_NAME: usize = 128;

/// A snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub(super) workspace: WorkspaceName,
    pub(super) project: Option<String>,
    /// The name that it was given, with its tag.
    pub name: Option<String>,
    lease: WorkspaceName,
    taken_at: Timestamp,
    terms: Terms,
    env: SealedEnv,
}

impl Role for Snapshot {
    const NAME: &str = "snapshot";

    fn workspace(&self) -> &WorkspaceName {
        &self.workspace
    }
}

impl Snapshot {
    /// Returns its id, which works as a template.
    pub fn id(&self) -> String {
        self.name.clone().unwrap_or_else(|| tagged(self.workspace.as_str()))
    }

    /// Gives a new lease the image, the size and the variables that it does not name itself.
    pub(super) fn pass_on(&self, engine: &Engine, request: &mut LeaseRequest) -> Result<()> {
        let terms = &mut request.terms;
        terms.image = self.terms.image.clone();
        (terms.cpus, terms.memory) =
            (terms.cpus.or(self.terms.cpus), terms.memory.or(self.terms.memory));
        let own = std::mem::replace(&mut request.env, self.env.open(engine)?);
        request.env.extend(own);
        Ok(())
    }
}

impl Leases<'_> {
    /// Takes a snapshot of a lease, in place of any earlier one of that name.
    pub fn take_snapshot(&self, id: &str, name: Option<&str>) -> Result<Snapshot> {
        self.engine.principal.check_may_write()?;
        name.map(check_name).transpose()?;
        let lease = self.get(id)?;
        let snapshot = Snapshot {
            workspace: random_name("snapshot-")?,
            project: lease.record.project,
            name: name.map(tagged),
            lease: lease.stored.id,
            taken_at: Timestamp::now(),
            terms: lease.stored.terms,
            env: lease.stored.env,
        };
        let present = Moment { workspace: snapshot.lease.clone(), checkpoint: None };
        self.workspaces().fork(&present, &snapshot.workspace)?;
        let replaced = self.database.atomically(|database| {
            let mut earlier = database.roles::<Snapshot>()?;
            earlier.retain(|it| it.project == snapshot.project && it.id() == snapshot.id());
            earlier.iter().try_for_each(|it| database.delete_role(&it.workspace))?;
            database.save_role(&snapshot).map(|()| earlier)
        })?;
        self.database.flush()?;
        replaced.iter().try_for_each(|it| self.workspaces().remove(&it.workspace, false))?;
        Ok(snapshot)
    }

    /// Returns a page of snapshots, newest first. A `name` without a tag stands for all of its tags.
    pub fn snapshots(
        &self,
        lease: Option<&str>,
        name: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<Snapshot>> {
        let is_named = |id: String, name: &str| id == name || id.starts_with(&format!("{name}:"));
        let mut all = self.database.roles::<Snapshot>()?;
        all.retain(|it| {
            self.engine.principal.sees(it.project.as_deref())
                && lease.is_none_or(|lease| lease == it.lease.as_str())
                && name.is_none_or(|name| is_named(it.id(), name))
        });
        paging.of(all, |it| place(it.taken_at, &it.workspace, false))
    }

    /// Deletes a snapshot. The leases that were made from it go on.
    pub fn remove_snapshot(&self, id: &str) -> Result<()> {
        self.engine.principal.check_may_write()?;
        let snapshot = self.snapshot_named(id)?.ok_or_else(|| not_found("snapshot", id))?;
        self.workspaces().remove(&snapshot.workspace, false)
    }

    /// A name is looked up in the caller's own project, since two projects may use the same one.
    pub(super) fn snapshot_named(&self, id: &str) -> Result<Option<Snapshot>> {
        let id = tagged(id);
        for snapshot in self.database.roles::<Snapshot>()?.into_iter().filter(|it| it.id() == id) {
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
