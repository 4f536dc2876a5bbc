//! The keys of heads and packs in a bucket.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use object_store::{GetRange, PutMode};
use rayon::prelude::*;

use super::Bucket;
use crate::error::Result;
use crate::format::blob::PackId;
use crate::format::head::{Head, StoredCheckpoint};
use crate::format::{from_json, to_json};
use crate::history::is_valid_name;
use crate::threads;

fn head_name(number: u64) -> String {
    format!("{number:012}.json")
}

fn head_path(workspace: &str, number: u64) -> String {
    format!("workspaces/{workspace}/{}", head_name(number))
}

fn head_number(name: &str) -> Option<u64> {
    name.strip_suffix(".json")?.parse().ok().filter(|number| head_name(*number) == name)
}

pub(super) fn pack_path(pack: PackId) -> String {
    format!("packs/{pack}")
}

impl Bucket {
    /// Returns each workspace's head numbers, in order.
    pub(crate) fn workspaces(&self) -> Result<BTreeMap<String, Vec<u64>>> {
        let mut workspaces = BTreeMap::<_, Vec<_>>::new();
        for object in self.list("workspaces", None)? {
            if let [workspace, name] = &object.parts[..]
                && let Some(number) = head_number(name).filter(|_| is_valid_name(workspace))
            {
                workspaces.entry(workspace.clone()).or_default().push(number);
            }
        }
        workspaces.values_mut().for_each(|numbers| numbers.sort_unstable());
        Ok(workspaces)
    }

    /// Returns a workspace's head numbers from `first` on, in order.
    pub(crate) fn head_numbers(&self, workspace: &str, first: u64) -> Result<Vec<u64>> {
        let after = first.checked_sub(1).map(head_name);
        let objects = self.list(&format!("workspaces/{workspace}"), after.as_deref())?;
        let names = objects.iter().map(|object| object.parts.join("/"));
        let mut numbers: Vec<_> = names.filter_map(|name| head_number(&name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(crate) fn head(&self, workspace: &str, number: u64) -> Result<Option<Head>> {
        let path = head_path(workspace, number);
        let place = format!("{}/{path}", self.url());
        self.get(&path, None)?.map(|(json, _)| from_json(&json, &place)).transpose()
    }

    /// Returns those of these heads that have not been pruned since they were listed.
    pub(crate) fn heads(&self, workspace: &str, numbers: &[u64]) -> Result<Vec<Head>> {
        let get = |number: &u64| self.head(workspace, *number).transpose();
        threads::on_network(|| numbers.par_iter().filter_map(get).collect())
    }

    pub(crate) fn newest_checkpoint(
        &self,
        workspace: &str,
        numbers: &[u64],
    ) -> Result<Option<StoredCheckpoint>> {
        Ok(self.newest_checkpoint_head(workspace, numbers)?.and_then(|head| head.saved().cloned()))
    }

    pub(crate) fn newest_checkpoint_head(
        &self,
        workspace: &str,
        numbers: &[u64],
    ) -> Result<Option<Head>> {
        for number in numbers.iter().rev() {
            if let Some(head) = self.head(workspace, *number)?.filter(|it| it.saved().is_some()) {
                return Ok(Some(head));
            }
        }
        Ok(None)
    }

    /// Writes a head, and returns false if its number is taken.
    pub(crate) fn create_head(&self, workspace: &str, head: &Head) -> Result<bool> {
        self.put(&head_path(workspace, head.number), to_json(head).into(), PutMode::Create)
    }

    /// Deletes heads, the newest last, so that an interruption never rolls a workspace back.
    pub(crate) fn delete_heads(&self, workspace: &str, numbers: &[u64]) -> Result<()> {
        let Some((newest, others)) = numbers.split_last() else { return Ok(()) };
        self.delete(others.iter().map(|number| head_path(workspace, *number)))?;
        self.delete([head_path(workspace, *newest)])
    }

    pub(crate) fn packs(&self) -> Result<Vec<PackId>> {
        let objects = self.list("packs", None)?;
        Ok(objects.iter().filter_map(|object| PackId::parse(&object.parts.join("/"))).collect())
    }

    pub(crate) fn pack_size(&self, pack: PackId) -> Result<Option<u64>> {
        self.size_of(&pack_path(pack))
    }

    pub(crate) fn put_pack(&self, pack: PackId, bytes: Bytes) -> Result<()> {
        self.put(&pack_path(pack), bytes, PutMode::Overwrite).map(drop)
    }

    pub(crate) fn get_pack(&self, pack: PackId) -> Result<Bytes> {
        Ok(self.get_part(pack, None)?.0)
    }

    pub(crate) fn get_pack_range(&self, pack: PackId, range: Range<usize>) -> Result<Bytes> {
        Ok(self.get_part(pack, Some((range.start as u64..range.end as u64).into()))?.0)
    }

    /// Returns up to `size` bytes from a pack's end, and where they start.
    pub(crate) fn get_pack_tail(&self, pack: PackId, size: u64) -> Result<(Bytes, usize)> {
        let (tail, start) = self.get_part(pack, Some(GetRange::Suffix(size)))?;
        Ok((tail, start.try_into().map_err(|_| pack.damaged())?))
    }

    fn get_part(&self, pack: PackId, range: Option<GetRange>) -> Result<(Bytes, u64)> {
        match self.get(&pack_path(pack), range.clone()) {
            // Servers and folders each have their own way to refuse a range past the end.
            Err(error) if !error.is_temporary() && self.ends_before(pack, range) => {
                Err(pack.damaged())
            }
            other => other?.ok_or_else(|| pack.missing()),
        }
    }

    fn ends_before(&self, pack: PackId, range: Option<GetRange>) -> bool {
        let start = if let Some(GetRange::Bounded(range)) = range { range.start } else { 0 };
        self.pack_size(pack).is_ok_and(|size| size.is_some_and(|size| size <= start))
    }
}
