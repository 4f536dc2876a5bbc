//! Decides which checkpoints a prune keeps.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::format::head::Head;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Which checkpoints to keep: those that any field asks for, and always the newest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retention {
    /// This many of the newest. By default 20.
    pub last: usize,
    /// All that are younger than this. By default two days.
    pub all_within: Duration,
    /// The last of each day, in UTC, for this long. By default 30 days.
    pub daily_within: Duration,
    /// All that have a label with this key. By default `pinned`.
    pub label: Option<String>,
    /// Those with these ids.
    pub ids: BTreeSet<String>,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            last: 20,
            all_within: 2 * DAY,
            daily_within: 30 * DAY,
            label: Some("pinned".into()),
            ids: BTreeSet::new(),
        }
    }
}

impl Retention {
    /// Keeps the `count` newest checkpoints, and no others.
    pub fn last(count: usize) -> Self {
        Self {
            last: count,
            all_within: Duration::ZERO,
            daily_within: Duration::ZERO,
            label: None,
            ids: BTreeSet::new(),
        }
    }

    /// Splits heads into those to keep and those to drop. All from `first_kept` on are kept.
    pub(crate) fn split(
        &self,
        heads: Vec<Head>,
        first_kept: u64,
        now: Timestamp,
    ) -> (Vec<Head>, Vec<Head>) {
        let mut days = HashSet::new();
        let mut kept = HashSet::new();
        let checkpoints = heads.iter().rev().filter_map(|head| Some((head.number, head.saved()?)));
        for (rank, (number, saved)) in checkpoints.enumerate() {
            let age: Duration = now.duration_since(saved.time).try_into().unwrap_or_default();
            let is_last_of_day = days.insert(saved.time.as_second() / DAY.as_secs().cast_signed());
            if rank < self.last.max(1)
                || number >= first_kept
                || self.ids.contains(&saved.id)
                || age < self.all_within
                || (is_last_of_day && age < self.daily_within)
                || self.label.as_ref().is_some_and(|key| saved.note.labels.contains_key(key))
            {
                kept.insert(saved.id.clone());
            }
        }
        // The newest head stays whatever it is, since its number fences other writers.
        let first_kept = heads.last().map_or(0, |head| head.number).min(first_kept);
        heads
            .into_iter()
            .partition(|head| head.number >= first_kept || kept.contains(head.checkpoint_id()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::blob::{Blob, PackId};
    use crate::format::head::{HeadRecord, StoredCheckpoint};
    use crate::format::tree::Tree;

    #[test]
    fn the_default_keeps_the_recent_the_last_of_each_day_and_the_pinned() {
        let now: Timestamp = "2030-03-01T12:00:00Z".parse().unwrap();
        let blob = Blob { pack: PackId::random(), block: 0, offset: 0, length: 0, hash: [0; 32] };
        let mut heads = Vec::new();
        for hours in [2000, 1000, 100, 98, 75, 73, 47, 46, 1] {
            let tree = Tree { blob, paged: false, files: 0, bytes: 0 };
            let mut saved = StoredCheckpoint::new(hours.to_string().as_str().into(), tree);
            saved.time = now - Duration::from_secs(hours * 3600);
            saved.note.labels.extend((hours == 2000).then(|| ("pinned".into(), String::new())));
            heads.push(Head::after(heads.last(), HeadRecord::Checkpoint(saved)));
        }

        let (kept, _) = Retention { last: 1, ..Retention::default() }.split(heads, u64::MAX, now);

        let hours: Vec<_> = kept.iter().map(|head| &head.saved().unwrap().note.message).collect();
        assert_eq!(hours, ["2000", "98", "73", "47", "46", "1"]);
    }
}
