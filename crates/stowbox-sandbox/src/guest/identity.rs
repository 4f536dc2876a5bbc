//! Maps the sandbox's `user` to a user of the host.

use std::fs;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::process::{Gid, Pid, Uid, WaitOptions, getegid, geteuid, waitpid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::account::Account;
use crate::error::{StepContext, StepFailure};
use crate::spec::USER_ID;
use crate::subordinate::{COUNT, FIRST_INSIDE, SubordinateIds, map_covers, write_map};
use crate::sys::SingleThreaded;

/// Replaces root on the host. It is above the ranges that distributions and systemd assign, so it
/// owns nothing.
const ROOT_SUBSTITUTE_ID: u32 = 2_000_001_000;
/// For a container that has only the first 65,536 ids.
const NOBODY_ID: u32 = 65_534;

#[derive(Clone, Copy)]
pub(super) struct HostUser {
    uid: u32,
    gid: u32,
    /// The caller is root. Mapped to `user`, root could still read root's files, so an unprivileged
    /// id is used instead.
    pub(super) replaces_root: bool,
    pub(super) subordinate: Option<SubordinateIds>,
}

impl HostUser {
    pub(super) fn choose() -> Self {
        if !geteuid().is_root() {
            let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
            return Self { uid, gid, replaces_root: false, subordinate: None };
        }
        let ids = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        let id = if map_covers(&ids, ROOT_SUBSTITUTE_ID) { ROOT_SUBSTITUTE_ID } else { NOBODY_ID };
        Self { uid: id, gid: id, replaces_root: true, subordinate: None }
    }

    pub(super) fn with(self, subordinate: Option<SubordinateIds>) -> Self {
        Self { subordinate, ..self }
    }

    /// Writes the uid and gid maps of the guest's namespace. Returns whether they include
    /// subordinate ids.
    pub(super) fn map_into(self, guest: Pid) -> Result<bool, StepFailure> {
        let map = |kind: &str, own: u32, first: Option<u32>| -> io::Result<bool> {
            let own = format!("{USER_ID} {own} 1");
            // Under `no_new_privs`, as in many services, `newuidmap` and `newgidmap` do not work.
            let with =
                |first| write_map(guest, kind, &format!("{own}\n{FIRST_INSIDE} {first} {COUNT}"));
            if first.is_some_and(|first| with(first).is_ok()) {
                return Ok(true);
            }
            if kind == "gid" && !self.replaces_root {
                // The kernel requires this before an unprivileged user may write a gid map.
                fs::write(format!("/proc/{guest}/setgroups"), "deny")?;
            }
            fs::write(format!("/proc/{guest}/{kind}_map"), own).map(|()| false)
        };
        let has_uids = map("uid", self.uid, self.subordinate.map(|ids| ids.uid));
        let has_uids = has_uids.step("map the user")?;
        map("gid", self.gid, self.subordinate.filter(|_| has_uids).map(|ids| ids.gid))
            .step("map the user")
    }

    /// Switches the guest to `user`'s ids. It keeps its capabilities in the new namespace.
    pub(super) fn become_user(self) -> Result<(), StepFailure> {
        self.take_user_ids().step("become the sandbox's user")
    }

    pub(super) fn take_user_ids(self) -> io::Result<()> {
        if self.replaces_root {
            set_thread_groups(&[])?;
        }
        take_ids(Account::USER)
    }

    /// Returns a user namespace for an idmapped mount that shows `owner`'s files as this user's.
    pub(super) fn id_map_for(
        self,
        single_threaded: SingleThreaded,
        owner: (u32, u32),
    ) -> io::Result<OwnedFd> {
        let (mut hold, release) = io::pipe()?;
        let Some(holder) = single_threaded.fork(libc::CLONE_NEWUSER)? else {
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

    fn write_maps(self, pid: Pid, (uid_on_disk, gid_on_disk): (u32, u32)) -> io::Result<()> {
        let unchanged = |first: Option<u32>| {
            first.map(|first| format!("\n{first} {first} {COUNT}")).unwrap_or_default()
        };
        let uids = unchanged(self.subordinate.map(|ids| ids.uid));
        let gids = unchanged(self.subordinate.map(|ids| ids.gid));
        fs::write(format!("/proc/{pid}/uid_map"), format!("{uid_on_disk} {} 1{uids}", self.uid))?;
        fs::write(format!("/proc/{pid}/gid_map"), format!("{gid_on_disk} {} 1{gids}", self.gid))
    }
}

pub(super) fn take_ids(Account { uid, gid }: Account) -> io::Result<()> {
    // The kernel would read an id of -1 as "no change".
    if uid == u32::MAX || gid == u32::MAX {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    set_thread_res_gid(gid, gid, gid)?;
    Ok(set_thread_res_uid(uid, uid, uid)?)
}
