//! `mcp`.

use clap::Args;
use stowbox_engine::Result;

use super::Status;
use super::options::SandboxOptions;
use crate::context::Context;

#[derive(Args)]
#[command(
    after_help = "Example:\n  claude mcp add stowbox -- stowbox mcp --dir . --allow api.example.com"
)]
pub(crate) struct Mcp {
    #[command(flatten)]
    options: SandboxOptions,
}

impl Mcp {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let engine = context.engine()?;
        let request = engine.requests().for_sandbox(self.options.into_options(context)?)?;
        stowbox_server::mcp::serve(engine, request).map(|()| 0)
    }
}
