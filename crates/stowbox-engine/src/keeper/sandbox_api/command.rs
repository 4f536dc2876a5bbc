//! Describes and starts the processes of the sandbox API.

use stowbox_model::error::Error;
use stowbox_model::sandbox_api::error::{OpError, OpErrorKind, OpResult};
use stowbox_sandbox::{Command, Process, USER_HOME};

use crate::keeper::sandbox::RunningSandbox;

/// Holds a process's `PATH` a second time, since many images' `/etc/profile` replaces that.
pub(super) const LOGIN_PATH: &str = "STOWBOX_LOGIN_PATH";

/// Describes `argv` as `user` runs it, starting in that user's home.
pub(super) fn command_as(
    running: &RunningSandbox,
    user: Option<&str>,
    argv: Vec<String>,
) -> OpResult<Command> {
    let unknown = |name: &str| {
        OpError::new(OpErrorKind::UnknownUser, format_args!("there is no user {name:?}"))
    };
    let user = user.map(|name| name.parse().map_err(|_| unknown(name))).transpose()?;
    let mut command = running.command_as(user, argv, None);
    command.cwd = USER_HOME.into();
    Ok(command)
}

pub(super) fn spawn(running: &RunningSandbox, command: Command) -> OpResult<Process> {
    use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    running.sandbox.spawn(command).map_err(|error| match &error {
        stowbox_sandbox::Error::Gone(_) => OpError::gone(),
        stowbox_sandbox::Error::Step { source, .. }
            if matches!(source.kind(), NotFound | NotADirectory | PermissionDenied) =>
        {
            OpError::invalid(Error::from(error))
        }
        _ => Error::from(error).into(),
    })
}
