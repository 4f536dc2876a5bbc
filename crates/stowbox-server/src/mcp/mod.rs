//! An MCP server on stdin and stdout, whose tools work in sandboxes.
//!
//! The model chooses only a sandbox's task: all other options come from the [`SandboxTemplate`].
//! The model can use only the sandboxes that it created, and they end with this process.

mod sandboxes;
mod tools;
mod truncated;

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use stowbox_engine::{Cannot, Engine, Result, RunRequest, SessionControl};

use sandboxes::Sandboxes;
use tools::{Call, TOOLS};

/// Serves one client until it closes stdin, and then stops its sandboxes.
pub fn serve(engine: Engine, request: RunRequest) -> Result<()> {
    let sandboxes = Arc::new(Sandboxes::new(engine, request)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.cannot("start the MCP server")?;
    let served = runtime.block_on(async {
        let server = McpServer(Arc::clone(&sandboxes)).serve(rmcp::transport::stdio());
        let server = server.await.cannot("greet an MCP client on stdin")?;
        server.waiting().await.cannot("serve the MCP client").map(drop)
    });
    let stopped = sandboxes.stop_all();
    // A thread may still be waiting to read stdin.
    runtime.shutdown_background();
    served.and(stopped)
}

struct McpServer(Arc<Sandboxes>);

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("stowbox", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions(self.0.request()))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(TOOLS.iter().map(|tool| (tool.describe)()).collect()))
    }

    async fn call_tool(
        &self,
        CallToolRequestParams { name, arguments, .. }: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = TOOLS.iter().find(|tool| tool.name == name);
        let unknown = || ErrorData::invalid_params(format!("there is no tool {name}"), None);
        let (run, control) = (tool.ok_or_else(unknown)?.run, SessionControl::default());
        let call = Call { sandboxes: Arc::clone(&self.0), control: control.clone() };
        let work = tokio::task::spawn_blocking(move || run(&call, arguments.unwrap_or_default()));
        let Some(outcome) = context.ct.run_until_cancelled(work).await else {
            control.detach();
            return Err(ErrorData::internal_error("the call was cancelled", None));
        };
        // Errors are returned as tool results, since the model does not see protocol errors.
        let result = match outcome.cannot(format_args!("run {name}")).flatten() {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(error.explained())]),
        };
        Ok(result.into())
    }
}

fn instructions(request: &RunRequest) -> String {
    let project = match (&request.git.repo, &request.sandbox.dir) {
        (Some(_), _) if request.git.no_push => "a clone of the user's repository",
        (Some(_), _) => "a clone of the user's repository. `stop` pushes your work to a branch",
        (None, Some(_)) => "the user's own folder, where your changes show at once",
        (None, None) => "a folder for your work",
    };
    let hosts: Vec<_> = request.sandbox.allow.iter().map(ToString::to_string).collect();
    let list = |items: &[String]| if items.is_empty() { "none".into() } else { items.join(", ") };
    format!(
        "These tools work in isolated Linux sandboxes. Call `create` first. /workspace is \
         {project}. Take a `checkpoint` before a risky step, so that you can `rewind` to it.\n\
         Hosts that may be reached: {}. Secrets, each a variable that works with its own hosts: {}. \
         Only the user can change these.",
        list(&hosts),
        list(&request.sandbox.secrets),
    )
}
