//! Finds out whether a NetworkPolicy holds this pod. Kubernetes accepts one that nothing enforces.

use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use stowbox_model::error::{Cannot, Error, ErrorKind, Result};

use crate::placement::kubernetes::calls::ProbeTargets;

pub(super) const WARNING: &str = "its pod may make no namespaces, so it relies on the \
    NetworkPolicy, has no root, and reaches other hosts only through the proxy's variables";

/// Longer than TCP takes to repeat a lost first packet.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Some networks apply a policy a moment after the pod has started.
const TIME_TO_APPLY: Duration = Duration::from_secs(8);
const TRIES: u32 = 16;

/// Refuses a sandbox that could have no namespaces, for the reason `refusal`, unless one does.
pub(super) fn require(refusal: &stowbox_sandbox::Error, targets: &ProbeTargets) -> Result<()> {
    if is_enforced(targets, TIME_TO_APPLY)? {
        return Ok(());
    }
    let cause = Error::from_cause(ErrorKind::Failed, refusal, None);
    let message = format!(
        "the sandbox cannot have a network namespace of its own ({cause}), and no \
         NetworkPolicy keeps it from the cluster, since it reached {}",
        targets.closed,
    );
    Err(Error::new(ErrorKind::Failed, message).with_hint(
        "Give its pod the chart's seccomp profile on a node that allows user namespaces, or use a \
         network that enforces the chart's NetworkPolicy.",
    ))
}

fn is_enforced(&ProbeTargets { open, closed }: &ProbeTargets, timeout: Duration) -> Result<bool> {
    for _ in 0..TRIES {
        if TcpStream::connect_timeout(&closed, CONNECT_TIMEOUT).is_err() {
            // That says nothing if the server has just gone.
            let reached = TcpStream::connect_timeout(&open, CONNECT_TIMEOUT).map(|_| true);
            return reached.cannot(format_args!("reach {open}")).map_err(Error::into_temporary);
        }
        thread::sleep(timeout / TRIES);
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, TcpListener};

    use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};

    use super::*;

    #[test]
    fn a_policy_holds_only_if_one_port_answers_and_the_other_does_not() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let answering = listener.local_addr().unwrap();
        let deaf = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        bind(&deaf, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        let silent = SocketAddr::try_from(getsockname(&deaf).unwrap()).unwrap();

        let probe = |open, closed| is_enforced(&ProbeTargets { open, closed }, Duration::ZERO);
        assert_eq!(probe(answering, silent), Ok(true));
        assert_eq!(probe(answering, answering), Ok(false));
        assert_eq!(probe(silent, silent).unwrap_err().kind, ErrorKind::Temporary);
    }
}
