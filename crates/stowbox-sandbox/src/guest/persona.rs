//! What a command takes on between `fork` and `exec`: its account, its restraints and its filters.
//!
//! An account other than `user` is a nested user namespace, in which `user` has that account's ids.
//! So root is still the same user on the host, and all that it writes is that user's. The namespace
//! owns no other, so capabilities in it give no power over mounts or the network.
//!
//! With subordinate ids, root's namespace holds those too, and the other accounts live in it.
//!
//! Invariant: no process that a command can control holds more than [`ROOT_CAPABILITIES`].

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{DumpableBehavior, Pid, set_dumpable_behavior};
use rustix::thread::{
    CapabilitySet, LinkNameSpaceType, move_into_link_name_space, set_thread_groups,
};

use super::confine::keep_only;
use super::filters;
use super::identity::take_ids;
use crate::account::Account;
use crate::error::{Failure, Step};
use crate::restraints::Harness;
use crate::spec::USER_ID;
use crate::subordinate::{COUNT, FIRST_INSIDE};
use crate::sys::{self, SingleThreaded};

/// `SETFCAP` must never be among these: through an idmapped mount, it would leave a file that has
/// capabilities on the host.
const ROOT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);
/// Namespaces count against the host user's allowance, which other sandboxes need too.
const MOST_ACCOUNTS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(30);

/// The accounts that have been asked for so far.
pub(super) struct Personas {
    harness: Arc<Harness>,
    /// Whether the guest hears of root's `chmod`. If not, set-id bits are refused as anyone's are.
    pub(super) are_modes_mended: bool,
    has_subordinates: bool,
    can_nest: bool,
    namespaces: HashMap<Account, Arc<OwnedFd>>,
}

#[derive(Clone)]
pub(super) struct Persona {
    harness: Arc<Harness>,
    are_modes_mended: bool,
    has_subordinates: bool,
    account: Account,
    namespace: Option<Arc<OwnedFd>>,
}

impl Personas {
    /// Call it while the guest has its capabilities, which it takes to map subordinate ids.
    pub(super) fn new(
        alone: SingleThreaded,
        harness: Harness,
        has_subordinates: bool,
    ) -> Result<Self, Failure> {
        let mut personas = Self { has_subordinates, can_nest: true, ..Self::only_user(harness) };
        if has_subordinates {
            personas.of(alone, Account::ROOT)?;
        }
        Ok(personas)
    }

    /// For a guest that can make no namespace.
    pub(super) fn only_user(harness: Harness) -> Self {
        Self {
            harness: Arc::new(harness),
            are_modes_mended: false,
            has_subordinates: false,
            can_nest: false,
            namespaces: HashMap::new(),
        }
    }

    pub(super) fn of(
        &mut self,
        alone: SingleThreaded,
        account: Account,
    ) -> Result<Persona, Failure> {
        let holder =
            if self.has_subordinates && account != Account::USER { Account::ROOT } else { account };
        if holder != Account::USER && !self.namespaces.contains_key(&holder) {
            let made = self.make_namespace(alone, holder);
            let made = made.step(format_args!("become user {} in the sandbox", holder.uid))?;
            self.namespaces.insert(holder, Arc::new(made));
        }
        Ok(Persona {
            harness: Arc::clone(&self.harness),
            are_modes_mended: self.are_modes_mended,
            has_subordinates: self.has_subordinates,
            account,
            namespace: self.namespaces.get(&holder).cloned(),
        })
    }

    fn make_namespace(&self, alone: SingleThreaded, account: Account) -> io::Result<OwnedFd> {
        if !self.can_nest {
            return Err(io::Error::other("its container may make no namespaces"));
        }
        if self.namespaces.len() == MOST_ACCOUNTS {
            return Err(io::Error::other(format!("it has had {MOST_ACCOUNTS} users already")));
        }
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        let Some(holder) = alone.fork(libc::CLONE_NEWUSER)? else {
            if self.harness.put_on().is_err() {
                std::process::exit(1);
            }
            sys::finish_with_only(theirs.as_fd(), (), hold)
        };
        drop(theirs);
        let namespace = ours
            .read_exact(&mut [0])
            .and_then(|()| map_ids(holder, account, self.has_subordinates));
        sys::kill(holder.as_raw_pid(), libc::SIGKILL);
        namespace
    }
}

/// Keeps a new namespace alive. Its maps can be written only if it is dumpable, which lets commands
/// trace it, so it first becomes as powerless as they are.
fn hold(guest: BorrowedFd, (): ()) {
    let is_open = keep_only(CapabilitySet::empty()).is_ok()
        && filters::apply(filters::REFUSE).is_ok()
        && set_dumpable_behavior(DumpableBehavior::Dumpable).is_ok();
    if is_open && rustix::io::write(guest, b"1").is_ok() {
        let _ = rustix::io::read(guest, &mut [0]);
    }
}

fn map_ids(holder: Pid, account: Account, has_subordinates: bool) -> io::Result<OwnedFd> {
    let mut others = String::new();
    if has_subordinates {
        others = format!("\n1 {FIRST_INSIDE} {}", COUNT - 1);
    } else {
        fs::write(format!("/proc/{holder}/setgroups"), "deny")?;
    }
    fs::write(format!("/proc/{holder}/uid_map"), format!("{} {USER_ID} 1{others}", account.uid))?;
    fs::write(format!("/proc/{holder}/gid_map"), format!("{} {USER_ID} 1{others}", account.gid))?;
    Ok(File::open(format!("/proc/{holder}/ns/user"))?.into())
}

impl Persona {
    pub(super) fn put_on(&self) -> io::Result<()> {
        self.harness.put_on()?;
        let is_root = self.account.is_root();
        if let Some(namespace) = &self.namespace {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;
            let needs_power = is_root || self.has_subordinates;
            keep_only(if needs_power { ROOT_CAPABILITIES } else { CapabilitySet::empty() })?;
            if needs_power && !is_root {
                // The capabilities go with root's id.
                set_thread_groups(&[])?;
                take_ids(self.account)?;
            }
        }
        if is_root {
            filters::apply(if self.has_subordinates {
                filters::PRETEND_USER
            } else {
                filters::PRETEND
            })?;
        }
        let is_mended = is_root && self.are_modes_mended;
        filters::apply(if is_mended { filters::REFUSE_ROOT } else { filters::REFUSE })
    }
}
