//! Chooses the placement, once, from the caller's variables.

use std::sync::Arc;

use stowbox_model::error::Result;
use stowbox_model::variables::Variables;

use super::Placement;
use super::kubernetes::{Kubernetes, ServerClient};
use super::local::Local;
use crate::config::host_paths;
use crate::state::home::{Capabilities, Home};

/// Opens the state directory that `variables` name, with their placement, and takes the folders that
/// sandboxes could write out of their `PATH`.
pub(crate) fn open(variables: &mut Variables) -> Result<Arc<dyn Placement>> {
    if let Some(cluster) = Kubernetes::named_by(variables)? {
        return Ok(Arc::new(cluster));
    }
    // Inside a pod, the keeper is local.
    let capabilities =
        ServerClient::named_by(variables).map_or(Capabilities::MACHINE, ServerClient::capabilities);
    let home = Home::open(variables, capabilities)?;
    host_paths::clean_search_path(&home, variables, &[]);
    Ok(Arc::new(Local::new(home, variables.clone())))
}
