//! Runs, a page at a time.

use stowbox_model::error::{Error, Result};
use stowbox_model::names::RunId;
use stowbox_model::page::{Page, Paging, RunFilter};
use stowbox_model::record::{Record, State};

use super::Runs;

impl Runs<'_> {
    /// Returns a page of runs, newest first.
    pub fn page(&self, mut filter: RunFilter, paging: &Paging) -> Result<Page<Record>> {
        filter.project = self.engine.principal.project_for(filter.project)?;
        filter.project.as_deref().map(stowbox_model::names::check_project_name).transpose()?;
        let before = paging.cursor.as_deref().map(read_cursor).transpose()?;
        let found = self.engine.database()?.runs_before(&filter, before, paging.size()? + 1)?;
        let found = found.into_iter().map(|record| self.with_keeper_status(record));
        paging.first_of(found.collect::<Result<_>>()?, |record| {
            format!("{}-{}", record.created_at.as_microsecond(), record.id)
        })
    }

    /// Counts the runs in each state but `done`.
    pub fn count_unfinished(&self) -> Result<Vec<(State, u64)>> {
        self.engine.principal.check_project(None)?;
        let database = self.engine.database()?;
        let count = |state| Ok((state, database.count_runs(&[state])?));
        State::UNFINISHED.into_iter().map(count).collect()
    }
}

fn read_cursor(text: &str) -> Result<(i64, RunId)> {
    text.split_once('-')
        .and_then(|(time, id)| time.parse().ok().zip(RunId::parse(id)))
        .ok_or_else(|| Error::invalid("the cursor is not the `next` of a page of runs"))
}
