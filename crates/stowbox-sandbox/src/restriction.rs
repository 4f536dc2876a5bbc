//! Explains why a host refuses user namespaces, and how to lift that.

use std::fs;

/// A setting of the host that keeps this user from making a sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Restriction {
    /// Ubuntu 24.04 and later.
    #[error("AppArmor restricts unprivileged user namespaces")]
    AppArmor,
    /// Older Debian kernels and hardened ones.
    #[error("unprivileged user namespaces are turned off")]
    TurnedOff,
    /// `user.max_user_namespaces`, or a related sysctl.
    #[error("the limit on user namespaces is zero or has been reached")]
    Limit,
    /// Most often a container's seccomp profile or masked `/proc`.
    #[error("the system refuses user namespaces or mounts in them")]
    Other,
}

impl Restriction {
    /// Returns the likely cause of a start that failed with `errno`, if it is a restriction.
    pub(crate) fn behind(errno: i32) -> Option<Self> {
        Self::diagnose(errno, rustix::process::geteuid().is_root(), sysctl)
    }

    /// Returns whether Ubuntu's AppArmor restriction is on. A program with its own profile is
    /// exempt.
    pub fn apparmor_rule_is_on() -> bool {
        sysctl(APPARMOR_SYSCTL) == Some(1)
    }

    fn diagnose(errno: i32, is_root: bool, sysctl: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let is = |name, value| !is_root && sysctl(name) == Some(value);
        match errno {
            libc::ENOSPC => Some(Self::Limit),
            libc::EPERM | libc::EACCES if is("kernel/unprivileged_userns_clone", 0) => {
                Some(Self::TurnedOff)
            }
            libc::EPERM | libc::EACCES if is(APPARMOR_SYSCTL, 1) => Some(Self::AppArmor),
            libc::EPERM | libc::EACCES => Some(Self::Other),
            _ => None,
        }
    }

    /// Returns the exact steps that lift the restriction.
    pub fn fix(self) -> String {
        match self {
            Self::AppArmor => {
                let program = fs::read_link("/proc/self/exe").unwrap_or_else(|_| "stowbox".into());
                format!(
                    "Give stowbox a profile of its own:\n  \
                     echo 'abi <abi/4.0>, profile stowbox {program:?} flags=(unconfined) {{ userns, }}' \
                     | sudo tee /etc/apparmor.d/stowbox\n  \
                     sudo apparmor_parser -r /etc/apparmor.d/stowbox"
                )
            }
            Self::TurnedOff => "Run `sudo sysctl -w kernel.unprivileged_userns_clone=1`.".into(),
            Self::Limit => "Run `sudo sysctl -w user.max_user_namespaces=16384`.".into(),
            Self::Other => "In a container, allow them: `docker run --security-opt \
                            seccomp=unconfined --security-opt apparmor=unconfined --security-opt \
                            systempaths=unconfined --user 1000`."
                .into(),
        }
    }
}

const APPARMOR_SYSCTL: &str = "kernel/apparmor_restrict_unprivileged_userns";

fn sysctl(name: &str) -> Option<u64> {
    fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_traced_to_the_setting_behind_it() {
        let ubuntu = |name: &str| (name == APPARMOR_SYSCTL).then_some(1);
        let hardened = |name: &str| name.ends_with("userns_clone").then_some(0);
        let diagnose = Restriction::diagnose;
        assert_eq!(
            diagnose(libc::EACCES, false, &ubuntu as &dyn Fn(&str) -> _),
            Some(Restriction::AppArmor)
        );
        assert_eq!(diagnose(libc::EPERM, false, &hardened), Some(Restriction::TurnedOff));
        assert_eq!(diagnose(libc::EPERM, true, &ubuntu), Some(Restriction::Other));
        assert_eq!(diagnose(libc::ENOSPC, false, &ubuntu), Some(Restriction::Limit));
        assert_eq!(diagnose(libc::ENOMEM, false, &ubuntu), None);
    }
}
