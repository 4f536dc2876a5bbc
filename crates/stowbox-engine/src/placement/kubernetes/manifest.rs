//! A sandbox's pod: the operator's template, with what differs from run to run filled in.
//!
//! The template has the containers `keeper` and `guest`, and the volumes `key` and `state`, the
//! second of which its init container mounts too. Its `activeDeadlineSeconds` is how far past its
//! first deadline a sandbox can be extended.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use stowbox_model::duration::until;
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::request::image::STANDARD;
use stowbox_model::request::{RunRequest, SandboxSpec};
use stowbox_sandbox::MountKind;
use stowbox_util::text::decode;

use super::Kubernetes;
use super::pod::volumes::{GUEST_VOLUME, shared_volume};
use crate::state::database::{PodPurpose, PodRow};

const RUN_LABEL: &str = "stowbox/run";

pub(super) struct PodTemplate(Value);

impl Kubernetes {
    /// It is read at each use, so a change needs no restart.
    pub(super) fn read_template(&self) -> Result<PodTemplate> {
        let action = format!("read the pod template {}", self.template.display());
        let bytes = fs::read(&self.template).cannot(&action)?;
        let pod = serde_json::from_str(&decode(&bytes).cannot(&action)?).cannot(&action)?;
        PodTemplate::new(pod).cannot(action)
    }
}

impl PodTemplate {
    pub(super) fn new(mut pod: Value) -> Result<Self> {
        let parts = [
            ("containers", "keeper"),
            ("containers", "guest"),
            ("volumes", "key"),
            ("volumes", "state"),
        ];
        for (list, name) in parts {
            named(&mut pod, list, name)
                .ok_or_else(|| Error::invalid(format_args!("spec.{list} has none named {name}")))?;
        }
        let mounts = named(&mut pod, "containers", "guest")
            .and_then(|guest| guest["volumeMounts"].as_array());
        let is_own =
            |mount: &&Value| shared_mounts().any(|own| own["mountPath"] == mount["mountPath"]);
        if let Some(mount) = mounts.into_iter().flatten().find(is_own) {
            return Err(Error::invalid(format_args!(
                "the guest mounts {}, which is stowbox's own",
                mount["mountPath"]
            )));
        }
        let template = Self(pod);
        // With no label of its own, every pod in the namespace would count as one with no record.
        if template.namespace().is_empty() || template.selector().is_empty() {
            return Err(Error::invalid(
                "metadata needs a namespace, and a label that starts with stowbox/",
            ));
        }
        Ok(template)
    }

    pub(super) fn namespace(&self) -> &str {
        self.0["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    /// Selects the pods of this installation, whichever version of the template they came from.
    pub(super) fn selector(&self) -> String {
        let labels = self.0["metadata"]["labels"].as_object().into_iter().flatten();
        let own = labels.filter(|(name, _)| name.starts_with("stowbox/"));
        Vec::from_iter(
            own.map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default())),
        )
        .join(",")
    }

    pub(super) fn room_to_extend(&self) -> Duration {
        Duration::from_secs(self.0["spec"]["activeDeadlineSeconds"].as_u64().unwrap_or(0))
    }

    pub(super) fn fill(&self, row: &PodRow, request: &RunRequest) -> Value {
        let mut pod = self.0.clone();
        pod["metadata"]["name"] = json!(row.name);
        pod["metadata"]["labels"][RUN_LABEL] = json!(row.run);
        pod["spec"]["activeDeadlineSeconds"] =
            json!(until(row.ends_at).as_secs().clamp(1, i32::MAX as u64));
        if let Some(key) = named(&mut pod, "volumes", "key") {
            key["secret"]["secretName"] = json!(row.name);
        }
        let limits = &request.sandbox.limits;
        // The keeper holds a sandbox to its disk limit. Kubernetes would evict it with no grace.
        if let Some((keeper, disk)) = named(&mut pod, "containers", "keeper").zip(limits.disk) {
            keeper["resources"]["requests"]["ephemeral-storage"] = json!(disk.0.to_string());
        }
        if let Some(guest) = named(&mut pod, "containers", "guest") {
            if let Some(image) = image_of(&request.sandbox) {
                guest["image"] = json!(image);
            }
            let mounts = guest["volumeMounts"].as_array().cloned().unwrap_or_default();
            guest["volumeMounts"] = mounts.into_iter().chain(shared_mounts()).collect();
            let memory = limits.memory.map(|size| ("memory", size.0.to_string()));
            let cpu = limits.cpus.map(|cpus| ("cpu", format!("{:.0}m", (cpus * 1000.0).ceil())));
            for (resource, amount) in memory.into_iter().chain(cpu) {
                guest["resources"]["requests"][resource] = json!(amount);
                guest["resources"]["limits"][resource] = json!(amount);
            }
        }
        if row.purpose != PodPurpose::Keep {
            // A finisher runs nothing of the run's image, which may be what failed.
            if let Some(containers) = pod["spec"]["containers"].as_array_mut() {
                containers.retain(|container| container["name"] != "guest");
            }
            pod["spec"]["initContainers"] = json!([]);
        }
        pod
    }
}

/// The mounts of plain-container mode. A guest with namespaces does not see them.
fn shared_mounts() -> impl Iterator<Item = Value> {
    shared_volume().mounts().into_iter().map(|(path, kind)| {
        json!({
            "name": "state",
            "mountPath": format!("/{path}"),
            "subPath": format!("{GUEST_VOLUME}/{path}"),
            "readOnly": kind != MountKind::Writable,
        })
    })
}

/// The template's own image replaces both `host` and `standard`.
fn image_of(sandbox: &SandboxSpec) -> Option<&str> {
    sandbox.image.as_deref().filter(|image| sandbox.has_image() && *image != STANDARD)
}

fn named<'a>(pod: &'a mut Value, list: &str, name: &str) -> Option<&'a mut Value> {
    let items = pod.get_mut("spec")?.get_mut(list)?.as_array_mut()?;
    items.iter_mut().find(|item| item["name"] == name)
}
