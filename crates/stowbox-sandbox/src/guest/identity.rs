//! Who `user` is on the host.

use std::fs;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::process::{Gid, Pid, Uid, WaitOptions, getegid, geteuid, waitpid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::error::{Failure, Step};
use crate::spec::USER_ID;
use crate::sys::SingleThreaded;

/// Above the ranges that distributions and systemd hand out, so it owns nothing.
const STAND_IN_ID: u32 = 2_000_001_000;
/// For a container that has only the first 65,536 ids.
const NOBODY_ID: u32 = 65_534;

#[derive(Clone, Copy)]
pub(super) struct HostUser {
    uid: u32,
    gid: u32,
    /// Root mapped to `user` would still read root's files, so another id stands in for it.
    pub(super) is_stand_in: bool,
}

impl HostUser {
    pub(super) fn choose() -> Self {
        if !geteuid().is_root() {
            return Self { uid: geteuid().as_raw(), gid: getegid().as_raw(), is_stand_in: false };
        }
        let ids = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        let id = if map_covers(&ids, STAND_IN_ID) { STAND_IN_ID } else { NOBODY_ID };
        Self { uid: id, gid: id, is_stand_in: true }
    }

    /// Makes this host user the one user of the guest's namespace.
    pub(super) fn map_into(self, guest: Pid) -> Result<(), Failure> {
        if !self.is_stand_in {
            // The kernel asks this of an ordinary user before it takes a group map.
            fs::write(format!("/proc/{guest}/setgroups"), "deny").step("map the user")?;
        }
        self.write_maps(guest, (USER_ID, USER_ID)).step("map the user")
    }

    /// Takes on that user's ids, in the guest. Its capabilities in the new namespace remain.
    pub(super) fn become_user(self) -> Result<(), Failure> {
        self.take_user_ids().step("become the sandbox's user")
    }

    pub(super) fn take_user_ids(self) -> io::Result<()> {
        if self.is_stand_in {
            set_thread_groups(&[])?;
        }
        let (uid, gid) = (Uid::from_raw(USER_ID), Gid::from_raw(USER_ID));
        set_thread_res_gid(gid, gid, gid)?;
        Ok(set_thread_res_uid(uid, uid, uid)?)
    }

    /// Returns a namespace that, on a mount, shows `owner`'s files as this user's.
    pub(super) fn id_map_for(
        self,
        alone: SingleThreaded,
        owner: (u32, u32),
    ) -> io::Result<OwnedFd> {
        let (mut hold, release) = io::pipe()?;
        let Some(holder) = alone.fork(libc::CLONE_NEWUSER)? else {
            drop(release);
            let _ = hold.read(&mut [0]);
            std::process::exit(0);
        };
        let namespace = self
            .write_maps(holder, owner)
            .and_then(|()| fs::File::open(format!("/proc/{holder}/ns/user")));
        drop(release);
        waitpid(Some(holder), WaitOptions::empty())?;
        Ok(namespace?.into())
    }

    fn write_maps(self, pid: Pid, (inner_uid, inner_gid): (u32, u32)) -> io::Result<()> {
        fs::write(format!("/proc/{pid}/uid_map"), format!("{inner_uid} {} 1", self.uid))?;
        fs::write(format!("/proc/{pid}/gid_map"), format!("{inner_gid} {} 1", self.gid))
    }
}

fn map_covers(map: &str, id: u32) -> bool {
    map.lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&id.into()))
    })
}
