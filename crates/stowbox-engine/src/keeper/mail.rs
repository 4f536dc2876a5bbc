//! Fills `/inbox` with the mail that a run answers.

use std::fs;

use stowbox_sandbox::{Bind, GeneratedFile};

use super::job::Job;
use crate::model::error::{Attempt, Result};
use crate::model::mail::turn::MailTurn;

pub(super) fn fill_inbox(job: &Job, turn: &MailTurn) -> Result<()> {
    // As generated files they would be held in the sandbox's memory.
    let run = &job.keeper.run;
    let folder = run.home.scratch(&run.id).join("inbox");
    fs::create_dir_all(folder.join(MailTurn::ATTACHMENTS)).cannot("make the inbox")?;
    for file in turn.files() {
        let (path, content) = file?;
        fs::write(folder.join(path), content).cannot("fill the inbox")?;
    }
    let bind = |name: &str| Bind::new(folder.join(name), format!("/inbox/{name}"), false);
    job.mount(vec![bind(MailTurn::ATTACHMENTS), bind(MailTurn::ORIGINAL)])?;
    let input = GeneratedFile::new("/inbox/input.json", format!("{:#}\n", turn.input));
    Ok(job.live.sandbox.place(vec![input])?)
}
