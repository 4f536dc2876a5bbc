//! `serve` and `token`.

use std::net::SocketAddr;

use clap::Subcommand;
use stowbox_engine::Result;
use stowbox_engine::server::{Token, TokenRequest};
use stowbox_server::BoundServer;

use super::Status;
use crate::context::Context;
use crate::ui::columns;
use crate::ui::records::relative;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ServerCommand {
    /// Serve the REST API, the E2B API and the dashboard
    #[command(after_help = "Example:\n  stowbox serve --listen 127.0.0.1:7700")]
    Serve {
        /// Listen on this address [default: 127.0.0.1:7700]
        #[arg(long, value_name = "ADDRESS:PORT")]
        listen: Option<SocketAddr>,
        /// Serve only the program that reads stdout, until it closes stdin
        #[arg(long, hide = true, conflicts_with = "listen")]
        private: bool,
    },
    /// Make, list and revoke a server's tokens
    #[command(subcommand, after_help = "Example:\n  stowbox token create ci --project shop")]
    Token(TokenCommand),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum TokenCommand {
    /// Make a token, and print it this once
    #[command(after_help = "Example:\n  export STOWBOX_TOKEN=$(stowbox token create laptop)")]
    Create {
        /// A name to know it by
        name: String,
        /// Let it see and use only this project
        #[arg(long, value_name = "NAME")]
        project: Option<String>,
        /// Let it change nothing
        #[arg(long)]
        read_only: bool,
        /// Give it the form that the E2B SDKs demand
        #[arg(long)]
        e2b: bool,
    },
    /// List the tokens
    #[command(after_help = "Example:\n  stowbox token ls")]
    Ls,
    /// Revoke a token
    #[command(after_help = "Example:\n  stowbox token rm laptop")]
    Rm {
        /// Its name
        name: String,
    },
}

impl ServerCommand {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        match self {
            Self::Serve { private: true, .. } => serve_privately(context),
            Self::Serve { listen, .. } => serve(context, listen),
            Self::Token(command) => command.run(context),
        }
        .map(|()| 0)
    }
}

fn serve(context: &Context, address: Option<SocketAddr>) -> Result<()> {
    let ui = &context.ui;
    let server = BoundServer::bind(context.local_engine()?, address)?;
    let startup_info = server.startup_info()?;
    ui.result(&startup_info, || {
        let sign_in = startup_info.sign_in.as_ref().map(|link| format!("Sign in at {link}\n"));
        format!("Serving at {}\n{}", startup_info.url, sign_in.unwrap_or_default())
    })?;
    server.serve()
}

fn serve_privately(context: &Context) -> Result<()> {
    let (server, token) = BoundServer::bind_private(context.local_engine()?)?;
    let startup_info = serde_json::json!({"url": server.url()?, "token": token});
    context.ui.result(&startup_info, || format!("{startup_info}\n"))?;
    server.serve()
}

impl TokenCommand {
    fn run(self, context: &Context) -> Result<()> {
        let ui = &context.ui;
        match self {
            Self::Create { name, project, read_only, e2b } => {
                let request = TokenRequest { name, project, read_only, e2b };
                let made = context.dispatch(
                    |engine| engine.tokens().create(request.clone()),
                    |server| server.post(&["tokens"], &request),
                )?;
                ui.result(&made, || format!("{}\n", made.token))
            }
            Self::Ls => {
                let tokens = context.dispatch(
                    |engine| engine.tokens().list(),
                    |server| server.list(&["tokens"], &()),
                )?;
                let header = ["NAME", "ACCESS", "PROJECT", "CREATED"].map(String::from);
                ui.result(&tokens, || columns([header].into_iter().chain(tokens.iter().map(row))))
            }
            Self::Rm { name } => {
                let token = context.dispatch(
                    |engine| engine.tokens().remove(&name),
                    |server| server.delete(&["tokens", &name], &()),
                )?;
                ui.note(&format!("Revoked {name}"));
                ui.result(&token, String::new)
            }
        }
    }
}

fn row(token: &Token) -> [String; 4] {
    let access = if token.read_only { "read-only" } else { "full" };
    let project = token.project.as_deref().unwrap_or("all");
    [token.name.clone(), access.into(), project.into(), relative(token.created_at)]
}
