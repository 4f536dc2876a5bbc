//! Rootless Linux sandboxes: namespaces, a root built from a [`Spec`], and commands inside.
//!
//! A sandbox starts in three stages that exchange typed messages. [`Launcher`] runs a fresh copy of
//! the program, which calls [`guest_main`]; that copy makes the namespaces and leaves the *guest*,
//! their PID 1, as the caller's child; the guest builds the root, gives up every privilege and then
//! starts commands on request. The guest ends when its socket closes, and the kernel then ends
//! everything inside.
//!
//! This crate is mechanism only. It knows nothing of workspaces, git, agents or the database.

mod account;
mod channel;
mod container;
mod error;
mod fence;
mod gauge;
mod guest;
mod host_image;
mod image;
mod lock;
mod lodging;
mod process;
mod protocol;
mod restraints;
mod restriction;
mod sandbox;
mod spec;
mod subordinate;
mod sudo;
mod switchboard;
#[allow(unsafe_code)]
mod sys;
mod tether;

pub use account::Account;
pub use channel::{Channel, Frame};
pub use container::{Container, Meeting};
pub use error::Error;
pub use fence::{ProcessId, kill_marked};
pub use gauge::{Census, Gauge};
pub use guest::{cell_main, container_main, guest_main, in_cell};
pub use host_image::login_shell;
pub use image::Overlay;
pub use lock::SlotLock;
pub use lodging::{Lodging, Place};
pub use process::{Command, Exit, Process, Remote, Stdio, WindowSize};
pub use restraints::Restraints;
pub use restriction::Restriction;
pub use sandbox::{Guest, Launcher, Sandbox};
pub use spec::{Bind, File, Spec, USER_HOME, USER_ID, USER_NAME};
pub use subordinate::SubordinateIds;
pub use sudo::sudo;
pub use switchboard::{JUNCTION, Switchboard};
pub use sys::{detach_from_caller, keep_no_large_buffers, release_free_memory};
