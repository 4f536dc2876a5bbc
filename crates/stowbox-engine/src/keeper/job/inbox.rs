//! Fills `/inbox` with a job's task and attachments, or with the message that it answers.

use std::fs;

use serde_json::json;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::trigger::Trigger;
use stowbox_sandbox::{Bind, GeneratedFile};

use super::runner::JobRunner;
use crate::run::git_credentials;

pub(crate) fn fill_inbox(job: &JobRunner) -> Result<()> {
    if let Some(trigger) = &job.request.internal.trigger {
        return fill_with_message(job, trigger);
    }
    let attachments = job.attachments();
    if attachments.is_empty() && job.request.job.agent.is_none() {
        return Ok(());
    }
    let sources = job.request.job.attach.iter().zip(&attachments);
    let bind = |(source, target)| Bind::new(source, target, false).canonical();
    let mut binds: Vec<_> = sources.map(bind).collect();
    binds.extend(git_credentials::covers(&job.keeper.run, &binds)?);
    job.mount(binds)?;
    let input = json!({"task": job.request.job.task, "attachments": attachments});
    let mut files = vec![GeneratedFile::new("/inbox/input.json", format!("{input:#}\n"))];
    let uploaded = &attachments[job.request.job.attach.len()..];
    for (upload, path) in job.request.job.attachments.iter().zip(uploaded) {
        files.push(GeneratedFile::new(path, upload.bytes()?));
    }
    Ok(job.running.sandbox.place(files)?)
}

fn fill_with_message(job: &JobRunner, trigger: &Trigger) -> Result<()> {
    // As generated files they would be held in the sandbox's memory.
    let run = &job.keeper.run;
    let folder = run.home.scratch(&run.id).join("inbox");
    fs::create_dir_all(folder.join(Trigger::ATTACHMENTS)).cannot("make the inbox")?;
    for file in trigger.files() {
        let (path, content) = file?;
        fs::write(folder.join(path), content).cannot("fill the inbox")?;
    }
    let bind = |name: &str| Bind::new(folder.join(name), format!("/inbox/{name}"), false);
    job.mount(vec![bind(Trigger::ATTACHMENTS), bind(&trigger.original_name)])?;
    let input = GeneratedFile::new("/inbox/input.json", format!("{:#}\n", trigger.input));
    Ok(job.running.sandbox.place(vec![input])?)
}
