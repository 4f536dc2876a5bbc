//! What kind of sandbox a keeper has. The keeper asks for capabilities, and never for the kind.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stowbox_sandbox::Spec;

/// The kinds of sandbox.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum SandboxKind {
    /// New namespaces beside the keeper.
    Namespaces,
    /// New namespaces inside a container that is running already, whose image has these variables.
    Container { variables: BTreeMap<String, String> },
    /// Such a container as it is, since it may make no namespaces. `program` runs stowbox there.
    PlainContainer { variables: BTreeMap<String, String>, program: String },
}

/// What a kind of sandbox can do.
pub(super) struct SandboxCapabilities<'a> {
    /// It builds its own root with mounts. Otherwise the workspace's files are moved into place.
    pub(super) can_mount: bool,
    /// Its programs and libraries are the keeper's own, unless the run names an image.
    pub(super) has_host_programs: bool,
    /// The kernel counts its processes apart from others of the same user.
    pub(super) has_own_process_count: bool,
    /// The command that runs stowbox inside, if the keeper cannot mount its own program there.
    pub(super) program: Option<&'a str>,
}

impl SandboxKind {
    pub(super) fn capabilities(&self) -> SandboxCapabilities<'_> {
        let program = match self {
            Self::Namespaces | Self::Container { .. } => None,
            Self::PlainContainer { program, .. } => Some(program.as_str()),
        };
        SandboxCapabilities {
            can_mount: program.is_none(),
            has_host_programs: matches!(self, Self::Namespaces),
            has_own_process_count: program.is_none(),
            program,
        }
    }

    /// Returns the root and the variables that the sandbox comes with, if it has its own.
    pub(super) fn own_root(&self) -> Option<(Spec, BTreeMap<String, String>)> {
        let (variables, root): (_, fn(&str) -> Spec) = match self {
            Self::Namespaces => return None,
            Self::Container { variables } => (variables, Spec::container),
            Self::PlainContainer { variables, .. } => (variables, Spec::plain_container),
        };
        let shell = variables.get("SHELL").map_or("/bin/sh", String::as_str);
        Some((root(shell), variables.clone()))
    }
}
