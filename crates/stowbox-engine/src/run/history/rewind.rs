//! Takes files, and an agent's conversation, back to a checkpoint.
//!
//! When a tool call's checkpoint is taken, the agent has not yet written that call's result. So the
//! conversation is attached later, and replaces the checkpoint's own copy whenever that is restored.

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use stowbox_files::Root;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::notes::Notes;
use stowbox_model::progress::Injected;
use stowbox_snapshot::{Checkpoint, CheckpointOptions, Note};

use super::ignored;
use super::runs::RUN_LABEL;
use super::store::{History, is_project};
use crate::run::handle::Run;
use crate::state::crash;
use crate::state::trace::{self, OrWarn};

/// The name of the attachment that holds an exported conversation.
pub(crate) const CONVERSATION: &str = "conversation";

const MESSAGE: &str = "rewind to ";

/// Returns the last of the rewinds that followed the checkpoint `id`, before any run took another.
pub(crate) fn rewind_after<'a>(history: &'a [Checkpoint], id: &str) -> Option<&'a Checkpoint> {
    let later = history.iter().skip_while(|it| it.id != id).skip(1);
    let by_user = later.take_while(|it| !it.labels.contains_key(RUN_LABEL));
    by_user.filter(|it| it.message.starts_with(MESSAGE)).last()
}

/// Says whether a run's folders are here, and have been rewound since its last checkpoint.
pub(crate) fn is_rewound_since_end(run: &Run) -> Result<bool> {
    let history = History::local(&run.home, run.workspace.clone());
    let Some(id) = run.read(|entry| entry.record.checkpoint.clone()) else { return Ok(false) };
    Ok(history.has_checkpoints()?
        && !history.is_ahead_of_folders()?
        && rewind_after(&history.store.history(history.name())?, &id).is_some())
}

impl History {
    /// Rewinds the folders but for what is `injected`, or with `None` the history alone. If that
    /// fails halfway, they are put back.
    pub(crate) fn rewind(
        &self,
        id: &str,
        injected: Option<&Injected>,
        note: Note,
    ) -> Result<Checkpoint> {
        let (store, name) = (&self.store, self.name());
        let target = store.find(name, Some(id))?;
        let conversation = store.attachment(name, &target.id, CONVERSATION)?;
        if injected.is_some() {
            self.adopt_left_out(&target)?;
        }
        let mut left_out = self.left_out_now()?;
        left_out.extend(self.left_out_of(&target)?.unwrap_or_default());
        let whole = injected.map(|it| self.whole_folders(it)).transpose()?.unwrap_or_default();
        let folders = self.without_ignored(whole.clone())?;
        let noting = |message| self.inherit_repo(Note { message, ..note.clone() });
        let was_whole = !store.needs_restore(name)?;
        let mut unsaved = Vec::new();
        if let Some(injected) = injected.filter(|_| was_whole)
            && !self.ignored()?.is_empty()
        {
            let note = noting(format!("before the rewind to {}", target.id));
            unsaved = self
                .take(injected, CheckpointOptions { note, only_if_changed: true, watcher: None })?
                .skipped;
        }

        let mut noted = noting(format!("{MESSAGE}{}", target.id));
        noted.labels.extend(target.labels.clone().remove_entry(ignored::LABEL));
        let rewound = trace::step("rewind", || {
            crash::around(&self.home, "rewind", || store.rewind(name, &target.id, &folders, noted))
        });
        if rewound.is_err()
            && was_whole
            && store.needs_restore(name)?
            && let [.., before, _failed] = &store.history(name)?[..]
        {
            let message = format!("undo the failed rewind to {}", target.id);
            // If this fails too, the workspace stays marked, and the first error says why.
            if let Ok(undone) = store.rewind(name, &before.id, &folders, noting(message)) {
                self.record_left_out(&undone, &left_out)
                    .or_warn("record what a checkpoint left out");
            }
        }
        let rewound = rewound?;
        self.record_left_out(&rewound, &left_out)?;
        if let Some(conversation) = conversation {
            store.attach(name, &rewound.id, CONVERSATION, &conversation)?;
        }
        if let Some(project) = whole.iter().find(|folder| is_project(folder) && was_whole) {
            self.rewind_ignored(&target, project, &unsaved)?;
        }
        Ok(rewound)
    }

    /// Imports the conversation of the checkpoint `id` into HOME, and says whether it did. No agent
    /// may be running there.
    pub(crate) fn put_conversation_back(&self, id: &str, warn: Notes) -> Result<bool> {
        let export = self.store.attachment(self.name(), id, CONVERSATION)?;
        let is_own_home = self.workspace.host_folder(Root::Home).is_none();
        let Some(export) = export.filter(|_| is_own_home) else { return Ok(false) };
        let home = Dir::open_ambient_dir(self.workspace.folder(Root::Home), ambient_authority())
            .cannot("open the workspace's home")?;
        // What an agent left in HOME can be in the way. The files are still worth having.
        let imported = stowbox_agents::import_conversation(&home, &export)
            .cannot(format_args!("put back the conversation of the checkpoint {id}"));
        Ok(imported.inspect_err(|error| warn(&error.message)).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::run::workspace::Workspace;
    use crate::{Engine, Principal, Variables, WorkspaceName};

    const TRANSCRIPT: &str = ".claude/projects/-workspace/s1.jsonl";

    fn machine(scratch: &Path, name: &str) -> Engine {
        let paths = [("STOWBOX_HOME", name), ("STOWBOX_STORE", "bucket")];
        let variables =
            paths.map(|(key, path)| (key.into(), scratch.join(path).display().to_string()));
        Engine::open(Variables(variables.into()), scratch.into(), Principal::User).unwrap()
    }

    fn history(engine: &Engine, name: &WorkspaceName) -> History {
        History::local(&engine.home, Workspace::new(&engine.home, name.clone()))
    }

    #[test]
    fn an_attached_conversation_comes_back_with_its_checkpoint_wherever_that_is_restored() {
        let scratch = tempfile::tempdir().unwrap();
        let (here, there) = (machine(scratch.path(), "here"), machine(scratch.path(), "there"));
        let [name, fork, lazy] = ["w", "fork", "lazy"].map(|name| name.parse().unwrap());
        let fail = |warning: &str| panic!("{warning}");
        let workspaces = here.workspaces().with_notes(&|_| {}, &fail);
        let path = format!("/home/user/{TRANSCRIPT}").parse().unwrap();
        let write = |text: &str| workspaces.put_file(&name, &path, text.as_bytes()).unwrap();
        let transcript = |engine: &Engine, name| {
            // Taking a checkpoint fills the folders.
            engine.workspaces().with_notes(&|_| {}, &fail).checkpoint(name, None).unwrap();
            let home = history(engine, name).workspace.folder(Root::Home);
            std::fs::read_to_string(home.join(TRANSCRIPT)).unwrap()
        };

        workspaces.create(&name, None).unwrap();
        write("call\n");
        let call = workspaces.checkpoint(&name, None).unwrap().id;
        let header = serde_json::json!({"version": 1, "agent": "claude", "session": "s1", "path": TRANSCRIPT});
        let export = format!("{header}\ncall\nresult\n");
        history(&here, &name).store.attach("w", &call, CONVERSATION, export.as_bytes()).unwrap();
        write("call\nresult\nanother call\n");

        workspaces.fork(&format!("w@{call}").parse().unwrap(), &fork).unwrap();
        assert_eq!(transcript(&there, &fork), "call\nresult\n");
        workspaces.fork(&format!("w@{call}").parse().unwrap(), &lazy).unwrap();
        workspaces.rewind(&lazy, &call, false).unwrap();
        assert_eq!(transcript(&here, &lazy), "call\nresult\n");
        there.workspaces().with_notes(&|_| {}, &fail).rewind(&name, &call, false).unwrap();
        assert_eq!(transcript(&here, &name), "call\nresult\n");
        write("later\n");
        workspaces.rewind(&name, &call, false).unwrap();
        assert_eq!(transcript(&here, &name), "call\nresult\n");
    }
}
