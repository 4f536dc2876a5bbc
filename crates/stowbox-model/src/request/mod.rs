//! What a caller asks for.

mod access;
mod commits;
mod git;
pub mod image;
mod internal;
mod job;
mod options;
mod process;
mod rules;
mod run;
mod sandbox;
pub mod setup;
mod upload;

pub use access::{AllowRule, Mount};
pub use commits::CommitSpec;
pub use git::{GitSpec, PullRequestSettings};
pub use internal::{E2bSettings, Internal, Lineage};
pub use job::{JobSpec, Resume};
pub use options::RunOptions;
pub use process::{ExecRequest, Terminal, User};
pub use process::{check_process, workdir_outside};
pub use run::RunRequest;
pub use sandbox::SandboxSpec;
pub use upload::Upload;
