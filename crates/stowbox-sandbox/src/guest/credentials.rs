//! Applies a command's account, limits and seccomp filters between `fork` and `exec`.
//!
//! An account other than `user` is a nested user namespace, in which `user` has that account's ids.
//! So root is still the same user on the host, and all that it writes is that user's. The namespace
//! owns no other, so capabilities in it give no control over mounts or the network.
//!
//! With subordinate ids, root's namespace maps those too, and the other accounts share it.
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
use crate::error::{StepContext, StepFailure};
use crate::limits::PreparedLimits;
use crate::spec::USER_ID;
use crate::subordinate::{COUNT, FIRST_INSIDE};
use crate::sys::{self, SingleThreaded};

/// The capabilities of root inside. Never add `SETFCAP`: through an idmapped mount, it could leave
/// a file with capabilities on the host.
const ROOT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);
/// Namespaces count against the host user's quota, which other sandboxes need too.
const MAX_ACCOUNTS: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(30);

/// The user namespace of each account that a command has run as.
pub(super) struct AccountNamespaces {
    limits: Arc<PreparedLimits>,
    /// Whether the guest intercepts root's `chmod` to strip set-id bits. If not, such a call is
    /// refused.
    pub(super) strips_setid: bool,
    has_subordinates: bool,
    can_nest: bool,
    namespaces: HashMap<Account, Arc<OwnedFd>>,
}

#[derive(Clone)]
pub(super) struct ProcessCredentials {
    limits: Arc<PreparedLimits>,
    strips_setid: bool,
    has_subordinates: bool,
    account: Account,
    namespace: Option<Arc<OwnedFd>>,
}

impl AccountNamespaces {
    /// Must be called while the guest still has the capabilities to map subordinate ids.
    pub(super) fn new(
        single_threaded: SingleThreaded,
        limits: PreparedLimits,
        has_subordinates: bool,
    ) -> Result<Self, StepFailure> {
        let mut accounts = Self { has_subordinates, can_nest: true, ..Self::only_user(limits) };
        if has_subordinates {
            accounts.of(single_threaded, Account::ROOT)?;
        }
        Ok(accounts)
    }

    /// For a plain container, where every command runs as `user`.
    pub(super) fn only_user(limits: PreparedLimits) -> Self {
        Self {
            limits: Arc::new(limits),
            strips_setid: false,
            has_subordinates: false,
            can_nest: false,
            namespaces: HashMap::new(),
        }
    }

    pub(super) fn of(
        &mut self,
        single_threaded: SingleThreaded,
        account: Account,
    ) -> Result<ProcessCredentials, StepFailure> {
        let holder =
            if self.has_subordinates && account != Account::USER { Account::ROOT } else { account };
        if holder != Account::USER && !self.namespaces.contains_key(&holder) {
            let made = self.make_namespace(single_threaded, holder);
            let made = made.step(format_args!("become user {} in the sandbox", holder.uid))?;
            self.namespaces.insert(holder, Arc::new(made));
        }
        Ok(ProcessCredentials {
            limits: Arc::clone(&self.limits),
            strips_setid: self.strips_setid,
            has_subordinates: self.has_subordinates,
            account,
            namespace: self.namespaces.get(&holder).cloned(),
        })
    }

    fn make_namespace(
        &self,
        single_threaded: SingleThreaded,
        account: Account,
    ) -> io::Result<OwnedFd> {
        if !self.can_nest {
            return Err(io::Error::other("its container may make no namespaces"));
        }
        if self.namespaces.len() == MAX_ACCOUNTS {
            return Err(io::Error::other(format!("it has had {MAX_ACCOUNTS} users already")));
        }
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(TIMEOUT))?;
        let Some(holder) = single_threaded.fork(libc::CLONE_NEWUSER)? else {
            if self.limits.apply().is_err() {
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

/// Keeps a new namespace alive. Its id maps can be written only while this process is dumpable,
/// which lets commands trace it, so it first drops to their privileges.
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

impl ProcessCredentials {
    pub(super) fn apply(&self) -> io::Result<()> {
        self.limits.apply()?;
        let is_root = self.account.is_root();
        if let Some(namespace) = &self.namespace {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;
            let needs_capabilities = is_root || self.has_subordinates;
            keep_only(if needs_capabilities { ROOT_CAPABILITIES } else { CapabilitySet::empty() })?;
            if needs_capabilities && !is_root {
                // Leaving uid 0 drops the capabilities.
                set_thread_groups(&[])?;
                take_ids(self.account)?;
            }
        }
        if is_root {
            filters::apply(if self.has_subordinates {
                filters::FAKE_SUCCESS_FOR_USER
            } else {
                filters::FAKE_SUCCESS
            })?;
        }
        let is_stripped = is_root && self.strips_setid;
        filters::apply(if is_stripped { filters::REFUSE_ROOT } else { filters::REFUSE })
    }
}
