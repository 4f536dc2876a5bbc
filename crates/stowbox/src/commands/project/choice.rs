//! The flags that choose a project.

use clap::Args;
use serde_json::{Value, json};
use stowbox_engine::{Error, Result};

use crate::context::Context;

#[derive(Args)]
pub(crate) struct ProjectChoice {
    /// Act on this project [default: the settings' `name`]
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// Act as if the settings named no project
    #[arg(long, conflicts_with = "project")]
    global: bool,
}

impl ProjectChoice {
    pub(super) fn resolve(self, context: &Context) -> Result<Option<String>> {
        if !self.global {
            return self.project.map_or_else(
                || Ok(context.local_engine()?.defaults()?.sandbox.project),
                |name| Ok(Some(name)),
            );
        }
        // A server reads "no project" as the token's own project, so `--global` must be refused
        // here.
        let token: Option<Value> =
            context.remote()?.map(|server| server.get(&["me"], &())).transpose()?;
        match token.as_ref().and_then(|token| token["project"].as_str()) {
            Some(own) => {
                Err(Error::forbidden(format_args!("this token is only for project {own}")))
            }
            None => Ok(None),
        }
    }
}

/// Returns the query that lists the secrets or learnings for the runs of `project`.
pub(super) fn query_for(project: Option<&str>) -> Value {
    json!({"project": project, "global": project.is_none()})
}
