//! Subordinate ids, which a host grants its users in `/etc/subuid` and `/etc/subgid`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use rustix::process::{Pid, geteuid};
use serde::{Deserialize, Serialize};

/// How many uids and gids a sandbox uses: enough for `nobody`.
pub(crate) const COUNT: u32 = 65_536;
/// The first subordinate id as the guest sees it. Root's own namespace numbers them from 0.
pub(crate) const FIRST_INSIDE: u32 = 100_000;
const PROGRAM_FOLDERS: [&str; 3] = ["/usr/bin", "/bin", "/run/wrappers/bin"];

/// The first ids of the host's two ranges. Files that they come to own need
/// [`crate::Launcher::reclaim`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SubordinateIds {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

impl SubordinateIds {
    /// Returns this user's ranges, if they are large enough and can be mapped.
    pub fn find() -> Option<Self> {
        let (own, read) = (geteuid(), |path| fs::read_to_string(path).unwrap_or_default());
        let (passwd, number) = (read("/etc/passwd"), own.as_raw().to_string());
        let entries = passwd.lines().map(|line| line.split(':').collect::<Vec<_>>());
        let mut names =
            Vec::from_iter(entries.filter(|it| it.get(2) == Some(&&*number)).map(|it| it[0]));
        names.push(&number);
        let [uid, gid] = ["/etc/subuid", "/etc/subgid"].map(|path| first_id(&read(path), &names));
        let ids = Self { uid: uid?, gid: gid? };
        let is_usable = match own.is_root() {
            true => [("/proc/self/uid_map", ids.uid), ("/proc/self/gid_map", ids.gid)]
                .into_iter()
                .all(|(map, first)| map_covers(&read(map), first + (COUNT - 1))),
            false => ["uid", "gid"].into_iter().all(|kind| program(kind).is_some()),
        };
        is_usable.then_some(ids)
    }
}

fn first_id(table: &str, names: &[&str]) -> Option<u32> {
    table.lines().find_map(|line| {
        let [name, first, count] = line.trim().split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let first = first.parse().ok().filter(|first| (1..u32::MAX - COUNT).contains(first))?;
        (names.contains(&name) && count.parse::<u32>().ok()? >= COUNT).then_some(first)
    })
}

pub(crate) fn map_covers(map: &str, id: u32) -> bool {
    map.lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&id.into()))
    })
}

fn program(kind: &str) -> Option<PathBuf> {
    let name = format!("new{kind}map");
    PROGRAM_FOLDERS.iter().map(|folder| Path::new(folder).join(&name)).find(|path| path.exists())
}

/// Writes a `uid` or `gid` map with subordinate ids, through `newuidmap` or `newgidmap` unless
/// root.
pub(crate) fn write_map(pid: Pid, kind: &str, map: &str) -> io::Result<()> {
    if geteuid().is_root() {
        return fs::write(format!("/proc/{pid}/{kind}_map"), map);
    }
    let mut command = Command::new(program(kind).ok_or(io::ErrorKind::NotFound)?);
    let output = command.arg(pid.to_string()).args(map.split_whitespace()).output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_range_of_the_users_that_is_large_enough_is_taken() {
        let table = "# note\nother:100000:65536\nada:200000:1000\nada:0:65536\nada:4294967290:65536\n\
                     \n1001:300000:65536\r\nada:400000:65536";
        assert_eq!(first_id(table, &["ada", "1001"]), Some(300_000));
        assert_eq!(first_id(table, &["ada"]), Some(400_000));
        assert_eq!(first_id(table, &["bob"]), None);
    }
}
