//! Rootless Linux sandboxes: namespaces, a root built from a [`Spec`], and commands inside.
//!
//! A sandbox starts in three stages that exchange typed messages. [`Launcher`] runs a fresh copy of
//! the program, which calls [`guest_main`]; that copy makes the namespaces and leaves the *guest*,
//! their PID 1, as the caller's child; the guest builds the root, drops every privilege and then
//! starts commands on request. The guest ends when its socket closes, and the kernel then ends
//! everything inside.
//!
//! This crate is mechanism only. It knows nothing of workspaces, git, agents or the database.

mod account;
mod channel;
mod command;
mod container;
mod error;
mod guest;
mod host_image;
mod image;
mod limits;
mod lock;
mod loopback_socket;
mod process;
mod process_id;
mod protocol;
mod restriction;
mod sandbox;
mod spec;
mod stats_reader;
mod subordinate;
mod sudo;
#[allow(unsafe_code)]
mod sys;
mod transparent_proxy;
mod volume;

pub use account::Account;
pub use channel::{Channel, Frame};
pub use command::{Command, Exit, Stdio, WindowSize};
pub use container::{Container, Handshake};
pub use error::Error;
pub use guest::{container_main, guest_main, landlock_command, landlock_main};
pub use host_image::login_shell;
pub use image::Overlay;
pub use limits::ProcessLimits;
pub use lock::SlotLock;
pub use process::{Process, Signaller};
pub use process_id::{ProcessId, kill_marked};
pub use restriction::Restriction;
pub use sandbox::{Guest, Launcher, Sandbox};
pub use spec::{Bind, GeneratedFile, Spec, USER_HOME, USER_ID, USER_NAME};
pub use stats_reader::{ProcessStats, StatsReader};
pub use subordinate::SubordinateIds;
pub use sudo::sudo;
pub use sys::{detach_from_caller, keep_no_large_buffers, release_free_memory};
pub use transparent_proxy::{TRANSPARENT_PROXY_ADDRESS, TransparentProxy};
pub use volume::{MountKind, SharedVolume};
