//! Access to the files of an agent's workspace, local or remote. Their content is untrusted.

use stowbox_engine::mail::Mailbox;
use stowbox_engine::workspaces::{Entry, EntryKind, WorkspacePath, WorkspaceRef, Workspaces};
use stowbox_engine::{Error, ErrorKind, Result};
use stowbox_util::text::decode_lossy;

use crate::log::Log;
use crate::util::if_found;

const MAX_FILE_BYTES: u64 = 4 << 20;

pub(crate) struct WorkspaceFiles<'a> {
    workspaces: Workspaces<'a>,
    now: WorkspaceRef,
}

impl<'a> WorkspaceFiles<'a> {
    pub(crate) fn new(mailbox: &'a Mailbox, log: Log<'a>) -> Self {
        Self {
            workspaces: mailbox.engine.workspaces().with_notes(log.notes, log.warnings),
            now: WorkspaceRef { workspace: mailbox.account.workspace.clone(), checkpoint: None },
        }
    }

    /// Makes the workspace, unless it exists.
    pub(crate) fn set_up(&self) -> Result<()> {
        if if_found(self.workspaces.list_files(&self.now, &parse("/data")?))?.is_some() {
            return Ok(());
        }
        match self.workspaces.create(&self.now.workspace, None) {
            Err(error) if error.kind != ErrorKind::Conflict => Err(error),
            _ => Ok(()),
        }
    }

    /// Lists a folder's regular files, or one file. A missing path gives an empty list.
    pub(crate) fn list(&self, path: &str) -> Result<Vec<Entry>> {
        let mut all =
            if_found(self.workspaces.list_files(&self.now, &parse(path)?))?.unwrap_or_default();
        all.retain(|entry| entry.kind == EntryKind::File);
        Ok(all)
    }

    pub(crate) fn entry(&self, path: &str) -> Result<Option<Entry>> {
        Ok(self.list(path)?.pop())
    }

    /// Reads a file, or returns `None` if it is missing. A file larger than `limit` is an error.
    pub(crate) fn read(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(Entry { size, .. }) = self.entry(path)? else { return Ok(None) };
        let size = usize::try_from(size).ok().filter(|_| size <= limit);
        let mut bytes =
            vec![0; size.ok_or_else(|| Error::invalid(format_args!("{path} is too large")))?];
        self.workspaces.get_file(&self.now, &parse(path)?)?.write_to(&mut bytes.as_mut_slice())?;
        Ok(Some(bytes))
    }

    /// Reads a text file. A missing file reads as empty.
    pub(crate) fn text(&self, path: &str) -> Result<String> {
        let bytes = self.read(path, MAX_FILE_BYTES)?.unwrap_or_default();
        Ok(decode_lossy(&bytes).into_owned())
    }

    /// Writes files and then removes others, in one checkpoint.
    pub(crate) fn change(&self, write: &[(&str, &[u8])], remove: &[String]) -> Result<()> {
        let mut edit = self.workspaces.edit(&self.now.workspace, None)?;
        for (path, content) in write {
            edit.put(parse(path)?, *content, Default::default())?;
        }
        for path in remove {
            edit.remove(parse(path)?, false, Default::default())?;
        }
        edit.apply().map(drop)
    }

    pub(crate) fn write(&self, path: &str, text: &str) -> Result<()> {
        self.change(&[(path, text.as_bytes())], &[])
    }
}

fn parse(path: &str) -> Result<WorkspacePath> {
    Ok(WorkspacePath::parse(path)?)
}
