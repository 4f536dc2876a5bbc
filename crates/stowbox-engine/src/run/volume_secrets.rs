//! Gives a run's secrets to the volumes that it can write them to, whose readers get them masked.

use stowbox_model::error::Result;
use stowbox_model::request::RunRequest;

use super::secret_tags;
use super::workspace::Workspace;
use crate::config::exposed::{DetectedSecret, ExposedSecrets};
use crate::state::database::Database;
use crate::state::home::Home;

/// Adds `values` to the secrets of each volume that `request` mounts.
pub(super) fn record<'a>(
    home: &Home,
    database: &Database,
    request: &RunRequest,
    values: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let detected =
        values.map(|value| DetectedSecret { name: "secret".into(), value: value.clone() });
    let detected = Vec::from_iter(detected);
    let volumes = request.internal.e2b.iter().flat_map(|duties| &duties.volumes);
    // A volume's folder is the project of the workspace with its id.
    let ids = volumes.filter_map(|(folder, _)| folder.parent()?.file_name()?.to_str());
    for id in ids.filter(|_| !detected.is_empty()) {
        let volume = Workspace::new(home, id.parse()?);
        database.atomically(|database| {
            ExposedSecrets::record(home, database, &volume.name, &detected)
        })?;
        if volume.exists() {
            secret_tags::add(&volume, detected.iter().map(|it| &it.value))?;
        }
    }
    Ok(())
}
