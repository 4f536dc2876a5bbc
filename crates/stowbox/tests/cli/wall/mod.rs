//! The wall between a sandbox and its host. `docs/security.md` names these tests.
//!
//! A test of something refused also shows that it exists, or works, outside.

mod escape_codes;
mod folders;
mod kernel;
mod links;
mod neighbours;
mod ordinary_work;
mod secrets;

use std::path::Path;
use std::process::Command;

use crate::support::{Running, TestEnv, required};

/// Returns the path of stowbox, for a script on the host.
fn binary(env: &TestEnv) -> String {
    env.command(&[]).get_program().to_str().unwrap().to_owned()
}

/// Runs a program on a new terminal, and returns all that the terminal was sent.
fn on_terminal(env: &TestEnv, argv: &[&str]) -> String {
    let mut command = env.program("python3");
    command.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).args(argv);
    Running::start(command).wait().success().stdout()
}

/// Returns the `--mount` value that puts the Rust toolchain at `/opt/tools`.
fn rust_mount(env: &TestEnv) -> String {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    tools_mount(env, Path::new(str::from_utf8(&sysroot).unwrap().trim()))
}

/// Returns the `--mount` value that puts Node 22 at `/opt/tools`.
pub(crate) fn node_mount(env: &TestEnv) -> String {
    tools_mount(env, Path::new(&required("STOWBOX_TEST_NODE")).parent().unwrap())
}

/// The prefix may be in a folder that only root can enter, so this mounts a copy.
fn tools_mount(env: &TestEnv, prefix: &Path) -> String {
    let copy = env.make_folder("tools");
    let copies_with = |flags| {
        let mut command = Command::new("cp");
        command.arg(flags).args([prefix.join("bin"), prefix.join("lib")]).arg(&copy);
        command.output().unwrap().status.success()
    };
    assert!(copies_with("-al") || copies_with("-af"));
    "tools:/opt/tools".into()
}
