//! Answers programs inside the sandbox. Nothing that they send is trusted.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use stowbox_agents::HookCall;
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_sandbox::Sandbox;

use crate::keeper::inside::request::{
    MAX_REQUEST_BYTES, PREPARE_ROOT, PROPOSE_LEARNING, REQUEST_PORT, TOOL_CALL_ENDED,
};
use crate::keeper::sandbox::network::listen_on;
use crate::keeper::shared::Keeper;
use crate::run::learnings;

const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves one request at a time, which bounds what the sandbox can make its keeper do.
pub(crate) fn listen(keeper: &Arc<Keeper>, sandbox: &Sandbox) -> Result<()> {
    let listener = listen_on(sandbox, REQUEST_PORT)?;
    keeper.spawn(move |keeper| {
        for connection in listener.incoming() {
            let Ok(mut stream) = connection else {
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            let answer = serde_json::to_vec(&answer(&keeper, &stream)).unwrap_or_default();
            // A program that has disconnected needs no answer.
            let _ = stream.write_all(&answer);
        }
    });
    Ok(())
}

fn answer(keeper: &Keeper, stream: &TcpStream) -> Result<String> {
    let mut request = Vec::new();
    (stream.set_read_timeout(Some(READ_TIMEOUT)))
        .and_then(|()| stream.take(MAX_REQUEST_BYTES + 1).read_to_end(&mut request))
        .cannot("read the request")?;
    let (running, run) = (keeper.running()?, &keeper.run);
    let text = String::from_utf8_lossy(request.get(1..).unwrap_or_default());
    let text = running.masker.mask(&text);
    match request.first() {
        Some(&TOOL_CALL_ENDED) => {
            let call = HookCall::parse(text.as_bytes())?;
            running.timeline.call_ended(run, &running.masker, &running.checkpoints, call)?;
            Ok(String::new())
        }
        Some(&PROPOSE_LEARNING) => {
            let project = run.request.sandbox.project.as_deref();
            let new = run
                .with_database(|database| learnings::propose(database, project, &run.id, &text))?;
            Ok(new.id)
        }
        Some(&PREPARE_ROOT) => {
            serde_json::to_string(running.superuser.prepare(&running.sandbox)).cannot("answer sudo")
        }
        _ => Err(Error::invalid("the keeper knows no such request")),
    }
}
