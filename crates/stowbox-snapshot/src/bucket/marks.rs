//! Deletes packs from a bucket that other machines may be writing to.
//!
//! A bucket has no locks. So a pack that no head needs is first marked `unused`, and is deleted
//! only by a later prune that finds it still unneeded and the mark old. An uploader that needs a
//! marked pack removes the mark.
//!
//! That leaves the instant of deletion. The pruner writes `deleting` and then looks for `unused`;
//! the uploader removes `unused` and then looks for `deleting`. So at least one sees the other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use object_store::PutMode;
use rayon::prelude::*;

use super::Bucket;
use super::layout::pack_path;
use crate::error::{Error, Result};
use crate::format::blob::PackId;
use crate::threads;

const UNUSED: &str = "unused";
const DELETING: &str = "deleting";
/// Written only to read the bucket's clock.
const NOW: &str = "now";
/// A `deleting` mark that is older was left by a pruner that died: no request lasts this long.
const MAX_DELETION: Duration = Duration::from_secs(3600);

/// The marks on one pack, with their ages.
type Marks = BTreeMap<String, Duration>;

/// The result of a sweep.
#[derive(Default)]
pub(crate) struct Swept {
    pub(crate) waiting: u64,
    pub(crate) deleted: u64,
}

fn mark_path(pack: PackId, mark: &str) -> String {
    format!("marks/{pack}/{mark}")
}

fn age(modified: Timestamp) -> Duration {
    Timestamp::now().duration_since(modified).try_into().unwrap_or_default()
}

impl Bucket {
    /// Protects a pack from deletion for a prune's grace period, and returns whether it exists.
    pub(crate) fn claim_pack(&self, pack: PackId) -> Result<bool> {
        let mut marks = self.marks_on(pack)?;
        if marks.contains_key(UNUSED) {
            self.delete([mark_path(pack, UNUSED)])?;
            marks = self.marks_on(pack)?;
        }
        if marks.contains_key(DELETING) && !self.is_deletion_abandoned(pack)? {
            return Err(Error::Busy { what: format!("pack {pack} in {}", self.url()) });
        }
        Ok(self.pack_size(pack)?.is_some())
    }

    /// Marks the packs that are not needed, and deletes those that were marked `grace` ago.
    ///
    /// `needed` reads every head. It is called after the marks are listed, so that the heads are
    /// never older than the marks they are checked against.
    pub(crate) fn sweep(
        &self,
        grace: Duration,
        needed: impl FnOnce() -> Result<BTreeSet<PackId>>,
    ) -> Result<Swept> {
        let mut marks = BTreeMap::<PackId, Marks>::new();
        for object in self.list("marks", None)? {
            if let [pack, mark] = &object.parts[..]
                && let Some(pack) = PackId::parse(pack)
            {
                marks.entry(pack).or_default().insert(mark.clone(), age(object.modified));
            }
        }
        let mut unused = BTreeSet::from_iter(self.packs()?);
        let needed = needed()?;
        unused.retain(|pack| !needed.contains(pack));

        let mut void = Vec::new();
        for (pack, marks) in marks.iter().filter(|(pack, _)| !unused.contains(pack)) {
            for (mark, age) in marks {
                let is_old = *age >= MAX_DELETION;
                if mark == UNUSED
                    || (is_old && (mark == NOW || self.is_deletion_abandoned(*pack)?))
                {
                    void.push(mark_path(*pack, mark));
                }
            }
        }
        self.delete(void)?;

        let advance = |pack: &PackId| match marks.get(pack).and_then(|marks| marks.get(UNUSED)) {
            None => {
                self.put(&mark_path(*pack, UNUSED), Bytes::new(), PutMode::Create).map(|_| false)
            }
            Some(age) if *age < grace => Ok(false),
            Some(_) => self.delete_unless_claimed(*pack, grace),
        };
        let gone: Vec<bool> = threads::on_network(|| unused.par_iter().map(advance).collect())?;
        let deleted = gone.iter().filter(|is_gone| **is_gone).count() as u64;
        Ok(Swept { waiting: gone.len() as u64 - deleted, deleted })
    }

    pub(crate) fn oldest_unused_mark(&self) -> Result<Option<Duration>> {
        let marks = self.list("marks", None)?;
        let unused = marks.iter().filter(|mark| mark.parts.last().is_some_and(|it| it == UNUSED));
        Ok(unused.map(|mark| age(mark.modified)).max())
    }

    fn delete_unless_claimed(&self, pack: PackId, grace: Duration) -> Result<bool> {
        let deleting = mark_path(pack, DELETING);
        if !self.put(&deleting, Bytes::new(), PutMode::Create)? {
            if self.is_deletion_abandoned(pack)? {
                self.delete([deleting])?;
            }
            return Ok(false);
        }
        // The bucket's clock dated both marks, so this holds even if this machine's is ahead.
        let marks = self.marks_on(pack)?;
        let ahead = marks.get(DELETING).copied().unwrap_or_default();
        let is_due = marks.get(UNUSED).is_some_and(|age| age.saturating_sub(ahead) >= grace);
        if is_due {
            self.delete([pack_path(pack)])?;
            self.delete([mark_path(pack, UNUSED)])?;
        }
        self.delete([deleting])?;
        Ok(is_due)
    }

    /// Measures the age of `deleting` by the bucket's clock, since this machine's may be ahead.
    fn is_deletion_abandoned(&self, pack: PackId) -> Result<bool> {
        self.put(&mark_path(pack, NOW), Bytes::new(), PutMode::Create)?;
        let marks = self.marks_on(pack)?;
        self.delete([mark_path(pack, NOW)])?;
        let ages = marks.get(DELETING).zip(marks.get(NOW));
        Ok(ages.is_some_and(|(deleting, now)| deleting.saturating_sub(*now) >= MAX_DELETION))
    }

    fn marks_on(&self, pack: PackId) -> Result<Marks> {
        let objects = self.list(&format!("marks/{pack}"), None)?;
        Ok(objects.iter().map(|object| (object.parts.join("/"), age(object.modified))).collect())
    }
}
