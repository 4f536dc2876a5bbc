//! Reads a pod's status in Kubernetes.

use serde_json::Value;

/// The reasons for a waiting container that will never start.
const PERMANENT_FAILURES: &[&str] = &[
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];

#[derive(Debug, PartialEq)]
pub(super) enum PodStatus {
    /// It runs or may yet, and waits for this if that is known.
    Alive(Option<String>),
    /// It does not exist or has ended, or a container of it never will start.
    Lost(String),
}

impl PodStatus {
    /// Once a pod `has_begun`, the keeper handles the exit of its guest.
    pub(super) fn of(pod: Option<&Value>, has_begun: bool) -> Self {
        let Some(pod) = pod else { return Self::Lost("it was deleted".into()) };
        let status = &pod["status"];
        let list = |name: &str| status[name].as_array().into_iter().flatten();
        if status["phase"] == "Failed" && status["reason"].is_string() {
            return Self::Lost(explain(status));
        }
        for container in list("initContainerStatuses").chain(list("containerStatuses")) {
            let (name, state) =
                (container["name"].as_str().unwrap_or_default(), &container["state"]);
            let (waiting, ended) = (&state["waiting"], &state["terminated"]);
            if PERMANENT_FAILURES.iter().any(|reason| waiting["reason"] == *reason) {
                return Self::Lost(explain(waiting));
            }
            if ended.is_object() && (name == "keeper" || (!has_begun && ended["exitCode"] != 0)) {
                let (code, why) = (&ended["exitCode"], explain(ended));
                return Self::Lost(format!("its {name} ended with code {code}: {why}"));
            }
        }
        let is_unplaced = |it: &&Value| it["type"] == "PodScheduled" && it["status"] == "False";
        Self::Alive(list("conditions").find(is_unplaced).map(explain))
    }
}

fn explain(state: &Value) -> String {
    let words = ["reason", "message"].map(|field| state[field].as_str().map(str::trim));
    Vec::from_iter(words.into_iter().flatten().filter(|words| *words != "Error")).join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_lost_only_once_waiting_cannot_help() {
        let with = |name: &str, state: Value| json!({"containerStatuses": [{"name": name, "state": state}]});
        let lost = |why: &str| PodStatus::Lost(why.into());
        let killed = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}});
        let unplaced = json!({"type": "PodScheduled", "status": "False", "message": "no room"});
        let cases = [
            (
                with("guest", json!({"waiting": {"reason": "ContainerCreating"}})),
                false,
                PodStatus::Alive(None),
            ),
            (json!({"conditions": [unplaced]}), false, PodStatus::Alive(Some("no room".into()))),
            (
                with("guest", json!({"waiting": {"reason": "ImagePullBackOff", "message": "no"}})),
                false,
                lost("ImagePullBackOff: no"),
            ),
            (with("guest", killed.clone()), true, PodStatus::Alive(None)),
            (
                with("guest", killed.clone()),
                false,
                lost("its guest ended with code 137: OOMKilled"),
            ),
            (with("keeper", killed), true, lost("its keeper ended with code 137: OOMKilled")),
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "full"}),
                true,
                lost("Evicted: full"),
            ),
        ];
        for (status, has_begun, expected) in cases {
            assert_eq!(PodStatus::of(Some(&json!({"status": status})), has_begun), expected);
        }
        assert_eq!(PodStatus::of(None, true), lost("it was deleted"));
    }
}
