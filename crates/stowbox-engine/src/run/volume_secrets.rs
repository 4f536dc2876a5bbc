//! Gives a run's secrets to the volumes that it can write them to, whose readers get them masked.

use super::handle::Run;
use super::secret_tags;
use super::workspace::Workspace;
use crate::config::exposed::{Given, Pool};
use crate::model::error::Result;

/// Adds `values` to the secrets of each volume that `run` has mounted.
pub(crate) fn record<'a>(run: &Run, values: impl Iterator<Item = &'a String>) -> Result<()> {
    let given = values.map(|value| Given { name: "secret".into(), value: value.clone() });
    let given = Vec::from_iter(given);
    let volumes = run.request.internal.e2b.iter().flat_map(|duties| &duties.volumes);
    // A volume's folder is the project of the workspace with its id.
    let ids = volumes.filter_map(|(folder, _)| folder.parent()?.file_name()?.to_str());
    for id in ids.filter(|_| !given.is_empty()) {
        let volume = Workspace::new(&run.home, id.parse()?);
        run.with_database(|database| {
            database.atomically(|database| Pool::record(&run.home, database, &volume.name, &given))
        })?;
        if volume.exists() {
            secret_tags::add(&volume, given.iter().map(|it| &it.value))?;
        }
    }
    Ok(())
}
