//! `sudo`, as it runs inside a sandbox.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_sandbox::{Account, Command, Stdio};

use super::request::{PREPARE_ROOT, ask};

/// The first argument with which stowbox's own program is `sudo`.
pub const SUDO_ARGUMENT: &str = "__sudo";

/// What a keeper has done for root.
#[derive(Serialize, Deserialize)]
pub(crate) struct RootSetup {
    /// Variables that root's commands get, unless they have their own.
    pub(crate) defaults: BTreeMap<String, String>,
    pub(crate) warning: Option<String>,
}

impl RootSetup {
    pub(crate) fn add_defaults(&self, env: &mut BTreeMap<String, String>) {
        for (name, value) in &self.defaults {
            // npm reads its variables in either case.
            if !env.keys().any(|given| given.eq_ignore_ascii_case(name)) {
                env.insert(name.clone(), value.clone());
            }
        }
    }
}

/// A command to run as another user.
pub struct Sudo {
    /// A name in `/etc/passwd`, or `#UID`.
    pub user: String,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The caller's variables, which it keeps.
    pub env: BTreeMap<String, String>,
    /// The caller's working directory.
    pub cwd: PathBuf,
}

impl Sudo {
    /// Runs the command on this process's stdio, and returns its exit code.
    pub fn run(self, warn: impl FnOnce(&str)) -> Result<i32> {
        let Self { user, command, mut env, cwd } = self;
        let passwd = fs::read("/etc/passwd").unwrap_or_default();
        let (name, account) = find_user(&String::from_utf8_lossy(&passwd), &user)?;
        if account == Account::ROOT {
            let setup: RootSetup = serde_json::from_str(&ask(PREPARE_ROOT, std::io::empty())?)
                .cannot("read the keeper's answer")?;
            setup.add_defaults(&mut env);
            setup.warning.as_deref().map(warn);
        }
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        env.extend(env.get("USER").cloned().map(|caller| ("SUDO_USER".into(), caller)));
        env.insert("SUDO_UID".into(), uid.to_string());
        env.insert("SUDO_GID".into(), gid.to_string());
        set_user_name(&mut env, &name);
        let command = Command { argv: command, env, cwd, stdio: Stdio::Pipes, account };
        Ok(stowbox_sandbox::sudo(command)?.code())
    }
}

pub(crate) fn set_user_name(env: &mut BTreeMap<String, String>, name: &str) {
    env.extend(["USER", "LOGNAME"].map(|variable| (variable.into(), name.into())));
}

fn find_user(passwd: &str, wanted: &str) -> Result<(String, Account)> {
    let number = wanted.strip_prefix('#').and_then(|uid| uid.parse().ok());
    let read = |line: &str| {
        let [name, _, uid, gid, ..] = line.split(':').collect::<Vec<_>>()[..] else { return None };
        Some((name.to_owned(), Account { uid: uid.parse().ok()?, gid: gid.parse().ok()? }))
    };
    let mut users = passwd.lines().filter_map(read).chain([("root".into(), Account::ROOT)]);
    (users.find(|(name, account)| name == wanted || Some(account.uid) == number))
        .or(number.map(|uid| (uid.to_string(), Account { uid, gid: uid })))
        .ok_or_else(|| Error::invalid(format_args!("/etc/passwd has no user {wanted}")))
}
