//! What agents propose, and people approve, for later runs.

use stowbox_model::error::Result;

pub use stowbox_model::learning::{Learning, Review};

use super::engine::handle;
use crate::run::learnings::{add, find};

handle! {
    /// The operations on learnings.
    pub fn learnings() -> Learnings
}

impl Learnings<'_> {
    /// Records a person's own learning, which waits for approval like any other.
    pub fn add(&self, project: Option<&str>, text: &str) -> Result<Learning> {
        self.engine.principal.check_may_write()?;
        let project = self.engine.projects().resolve(project)?;
        let database = self.engine.database()?;
        let learning = add(&database, project.as_deref(), None, text)?;
        database.flush()?;
        Ok(learning)
    }

    /// Returns a project's learnings, oldest first.
    pub fn list(&self, project: Option<&str>) -> Result<Vec<Learning>> {
        self.engine.database()?.learnings_of(self.engine.projects().resolve(project)?.as_deref())
    }

    /// Returns the learnings of all the projects that the caller may see.
    pub fn list_all(&self) -> Result<Vec<Learning>> {
        match self.engine.principal.project() {
            None => self.engine.database()?.all_learnings(),
            own => self.list(own),
        }
    }

    /// Approves or rejects the learning whose id starts with `id`, whatever its state was.
    pub fn review(&self, id: &str, state: Review) -> Result<Learning> {
        self.engine.principal.check_may_write()?;
        let database = self.engine.database()?;
        let learning = Learning { state, ..find(&database, self.engine.principal.project(), id)? };
        database.save_learning(&learning)?;
        database.flush()?;
        Ok(learning)
    }
}
