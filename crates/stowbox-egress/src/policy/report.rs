//! The destinations that a sandbox reached or was refused, in bounded memory.

use serde::{Deserialize, Serialize};

use super::{Destination, HostRule};

/// The most destinations that one list holds.
pub(super) const MAX_LISTED: usize = 256;

/// Where a sandbox went and tried to go, in the order of first attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct NetworkReport {
    /// The first 256 destinations that were connected to.
    pub reached: Vec<Reached>,
    /// The first 256 destinations that no rule admitted.
    pub refused: Vec<Refused>,
    /// Connections and refusals that found their list full.
    pub unlisted: u64,
}

/// A destination that was connected to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Reached {
    /// The host and port.
    #[schema(value_type = String)]
    pub destination: Destination,
    /// The number of connections.
    pub count: u64,
}

/// A destination that no rule admitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Refused {
    /// The host and port.
    #[schema(value_type = String)]
    pub destination: Destination,
    /// The number of attempts.
    pub count: u64,
    /// The value of `--allow` that would admit it.
    #[schema(value_type = String)]
    pub allow: HostRule,
}

impl NetworkReport {
    /// Counts a connection, and returns its entry if that is new.
    pub(super) fn add_reached(&mut self, destination: &Destination) -> Option<Reached> {
        match self.reached.iter().position(|entry| entry.destination == *destination) {
            Some(index) => self.reached[index].count += 1,
            None if self.reached.len() == MAX_LISTED => self.unlisted += 1,
            None => {
                self.reached.push(Reached { destination: destination.clone(), count: 1 });
                return self.reached.last().cloned();
            }
        }
        None
    }

    /// Counts a refusal, and returns its entry if that is new.
    pub(super) fn add_refused(&mut self, destination: &Destination) -> Option<Refused> {
        match self.refused.iter().position(|entry| entry.destination == *destination) {
            Some(index) => self.refused[index].count += 1,
            None if self.refused.len() == MAX_LISTED => self.unlisted += 1,
            None => {
                let is_any_host = *destination == Destination::anywhere();
                let allow = if is_any_host { HostRule::PUBLIC } else { destination.into() };
                self.refused.push(Refused { destination: destination.clone(), count: 1, allow });
                return self.refused.last().cloned();
            }
        }
        None
    }
}
