//! What agents propose, and people approve, for later runs.

pub use crate::model::learning::{Learning, Review};

use super::engine::Engine;
use crate::model::error::Result;
use crate::run::learnings::{add, find};
use crate::state::database::Database;

impl Engine {
    /// Records a person's own learning, which waits for approval like any other.
    pub fn add_learning(&self, project: Option<&str>, text: &str) -> Result<Learning> {
        self.check_may_write()?;
        let project = self.meant_project(project)?;
        let database = Database::open(&self.home)?;
        let learning = add(&database, project.as_deref(), None, text)?;
        database.flush()?;
        Ok(learning)
    }

    /// Returns a project's learnings, oldest first.
    pub fn learnings(&self, project: Option<&str>) -> Result<Vec<Learning>> {
        Database::open(&self.home)?.learnings_of(self.meant_project(project)?.as_deref())
    }

    /// Returns the learnings of all the projects that the caller may see.
    pub fn all_learnings(&self) -> Result<Vec<Learning>> {
        match self.project_scope() {
            None => Database::open(&self.home)?.all_learnings(),
            own => self.learnings(own),
        }
    }

    /// Approves or rejects the learning whose id starts with `id`, whatever its state was.
    pub fn review_learning(&self, id: &str, state: Review) -> Result<Learning> {
        self.check_may_write()?;
        let database = Database::open(&self.home)?;
        let learning = Learning { state, ..find(&database, self.project_scope(), id)? };
        database.save_learning(&learning)?;
        database.flush()?;
        Ok(learning)
    }
}
