//! Hides the secrets that runs were given from those who read a workspace.
//!
//! Transcripts are masked for everyone, patches for a server's callers, and all files for a
//! read-only token. Any other caller can run a command there, and may write back what it reads, so
//! it gets files and archives as they are. A mask is as long as its value, so sizes and ranges stay
//! true.
//!
//! A token does not get what should be masked for it and cannot be: compressed files, and anything
//! of a workspace whose secrets are in another machine's database.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Cursor, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use stowbox_agents::AgentKind;
use stowbox_egress::Masker;
use stowbox_files::{Entry, Root, WorkspacePath};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::record::Record;
use stowbox_snapshot::Snapshot;

use super::unmaskable::Blanking;
use super::{WorkspaceRef, Workspaces, checkpoint_paths};
use crate::config::exposed::ExposedSecrets;
use crate::run::secret_tags;
use crate::run::workspace::SECRET_TAGS;

/// Where stowbox records what was said and run. Each agent has a folder of its own too.
const TRANSCRIPTS: [(Root, &str); 2] = [(Root::Data, "events"), (Root::Data, "sessions")];
/// The longest escape of one byte is JSON's `\u0000`.
const MAX_ESCAPE: usize = 6;

/// What a caller reads.
#[derive(Clone, Copy)]
pub(super) enum ReadKind<'a> {
    File(&'a WorkspacePath),
    Listing,
    Archive,
    Patch,
}

pub(super) struct Masking {
    masker: Masker,
    /// No value takes more bytes than this.
    longest: u64,
    /// Unknown to the caller, who could otherwise test guesses against a file's tag.
    pub(super) salt: Vec<u8>,
}

impl Workspaces<'_> {
    fn is_masked(&self, what: ReadKind) -> bool {
        match what {
            ReadKind::File(path) => self.engine.principal.is_read_only() || is_transcript(path),
            ReadKind::Listing | ReadKind::Archive => self.engine.principal.is_read_only(),
            ReadKind::Patch => self.engine.principal.token().is_some(),
        }
    }

    /// Refuses a token what is masked for it, if the files that `open` opens have had a secret
    /// which this database lacks.
    pub(super) fn check_secrets_are_known(
        &self,
        name: &WorkspaceName,
        what: ReadKind,
        open: impl FnOnce(&WorkspacePath) -> Result<Vec<u8>>,
    ) -> Result<()> {
        if self.engine.principal.token().is_none() || !self.is_masked(what) {
            return Ok(());
        }
        let had = match open(&WorkspacePath::parse(Root::Data.mount_point().join(SECRET_TAGS))?) {
            Err(error) if error.kind == ErrorKind::NotFound => return Ok(()),
            file => secret_tags::parse(&file?),
        };
        let row = self.engine.database()?.workspace(name)?;
        let exposed = row
            .map(|row| ExposedSecrets::of(&self.engine.home, &row))
            .transpose()?
            .unwrap_or_default();
        let known: BTreeSet<_> = exposed.values().map(|value| secret_tags::of(value)).collect();
        if had.is_subset(&known) {
            return Ok(());
        }
        let hint = "Use the machine that ran the workspace, or export it with a token that is not read-only.";
        Err(Error::forbidden(format_args!("{name} has had secrets that this server cannot mask"))
            .with_hint(hint))
    }

    /// Does the same for a checkpoint.
    pub(super) fn check_snapshot(
        &self,
        name: &WorkspaceName,
        what: ReadKind,
        snapshot: &Snapshot,
    ) -> Result<()> {
        self.check_secrets_are_known(name, what, |path| {
            let (stored, mut bytes) = (checkpoint_paths::find_file(snapshot, path)?.0, Vec::new());
            snapshot.read_range(&stored, 0..secret_tags::MAX_BYTES, &mut bytes)?;
            Ok(bytes)
        })
    }

    /// Returns how to mask what this caller reads of a workspace, unless there is nothing to mask.
    pub(super) fn masking(&self, name: &WorkspaceName, what: ReadKind) -> Result<Option<Masking>> {
        let row =
            if self.is_masked(what) { self.engine.database()?.workspace(name)? } else { None };
        let Some(row) = row else { return Ok(None) };
        let Some(salt) = row.exposed.clone() else { return Ok(None) };
        let exposed = ExposedSecrets::of(&self.engine.home, &row)?;
        // A transcript may hold a tool's JSON as a string in its own.
        let in_json = |value: &String| {
            let quoted = serde_json::Value::from(value.as_str()).to_string();
            [value.clone(), quoted[1..quoted.len() - 1].to_owned()]
        };
        let values: Vec<_> = exposed.values().flat_map(in_json).collect();
        let longest = (values.iter().map(String::len).max().unwrap_or(0) * MAX_ESCAPE) as u64;
        Ok(Some(Masking { masker: Masker::keeping_length(values)?, longest, salt }))
    }

    /// Masks a patch of a run's commits, whose unchanged lines no check has seen.
    pub(crate) fn mask_patch(&self, record: &Record, mut patch: Vec<u8>) -> Result<Vec<u8>> {
        let (name, is_read_only) = (&record.workspace, self.engine.principal.is_read_only());
        // A later workspace of that name knows nothing of the run's secrets.
        let row = self.engine.database()?.workspace(name)?;
        if row.is_some_and(|row| record.ended_at.is_none_or(|end| end >= row.created_at)) {
            let present = WorkspaceRef { workspace: name.clone(), checkpoint: None };
            self.check_can_mask(&present, ReadKind::Patch)?;
        } else if is_read_only {
            let message = format!("{name} is gone, so this server cannot mask its secrets");
            return Err(Error::forbidden(message).with_hint(
                "Read the branch on the remote, or use a token that is not read-only.",
            ));
        }
        if is_read_only {
            patch = without_binary_content(&patch);
        }
        Ok(match self.masking(name, ReadKind::Patch)? {
            Some(Masking { masker, .. }) => mask_bytes(&masker, &patch),
            None => patch,
        })
    }

    /// Has a snapshot's archives and patches masked for this caller.
    pub(super) fn masked(
        &self,
        name: &WorkspaceName,
        what: ReadKind,
        snapshot: Snapshot,
    ) -> Result<Snapshot> {
        // Names are masked, in an archive and in a list of changes alike, as in a listing.
        self.check_snapshot(name, ReadKind::Listing, &snapshot)?;
        let Some(Masking { masker, .. }) = self.masking(name, what)? else { return Ok(snapshot) };
        if matches!(what, ReadKind::Archive) {
            (self.warnings)(
                "the token is read-only, so secrets are masked in this archive, and git's objects, \
                 archives and compressed files hold only zeros",
            );
        }
        let snapshot = match self.engine.principal.is_read_only().then(|| masker.clone()) {
            Some(masker) => snapshot.with_name_filter(move |path| mask_path(&masker, path)),
            None => snapshot,
        };
        Ok(snapshot.with_filter(move |inner| {
            let inner = Blanking::new(inner);
            Box::new(MaskedReader { inner, masker: masker.clone(), ready: Cursor::default() })
        }))
    }
}

/// Git compresses the binary files in a patch, so no value can be masked there.
fn without_binary_content(patch: &[u8]) -> Vec<u8> {
    let (mut kept, mut is_binary) = (Vec::new(), false);
    for line in patch.split_inclusive(|byte| *byte == b'\n') {
        is_binary &= !line.starts_with(b"diff --git ");
        if line == b"GIT binary patch\n" {
            is_binary = true;
            kept.extend(b"Binary files differ\n");
        } else if !is_binary {
            kept.extend(line);
        }
    }
    kept
}

fn mask_path(masker: &Masker, path: &Path) -> PathBuf {
    OsString::from_vec(mask_bytes(masker, path.as_os_str().as_bytes())).into()
}

fn mask_bytes(masker: &Masker, bytes: &[u8]) -> Vec<u8> {
    let mut masker = masker.clone();
    let start = masker.push(bytes);
    [start.into_owned(), masker.finish()].concat()
}

fn is_transcript(path: &WorkspacePath) -> bool {
    let is_in =
        |(root, folder): (Root, &str)| path.root() == root && path.relative().starts_with(folder);
    let conversations = AgentKind::ALL.map(|agent| (Root::Home, agent.conversation_folder()));
    // Claude keeps its memory there too, which people edit.
    TRANSCRIPTS.into_iter().chain(conversations).any(is_in)
        && Path::extension(path.as_ref()).is_none_or(|it| it != "md")
}

impl Masking {
    pub(super) fn entry(&self, entry: Entry) -> Entry {
        let mask = |path: &Path| mask_path(&self.masker, path);
        Entry { name: mask(&entry.name), target: entry.target.as_deref().map(mask), ..entry }
    }

    /// Streams `range` of a file of `size` bytes. `read` is asked for more than that, since a value
    /// may lie across either end.
    pub(super) fn write_range(
        self,
        range: Range<u64>,
        size: u64,
        out: &mut dyn Write,
        read: impl FnOnce(Range<u64>, &mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let wider = range.start.saturating_sub(self.longest)..size.min(range.end + self.longest);
        let mut window = MaskedRange { masker: self.masker, position: wider.start, range, out };
        read(wider, &mut window)?;
        let rest = window.masker.finish();
        window.pass_on(&rest).cannot("send the file")
    }
}

/// Masks all that is written to it, and passes on the part that lies in `range`.
struct MaskedRange<'a> {
    masker: Masker,
    position: u64,
    range: Range<u64>,
    out: &'a mut dyn Write,
}

impl MaskedRange<'_> {
    fn pass_on(&mut self, masked: &[u8]) -> io::Result<()> {
        let [start, end] = [self.range.start, self.range.end].map(|place| {
            let offset = usize::try_from(place.saturating_sub(self.position));
            offset.unwrap_or(usize::MAX).min(masked.len())
        });
        self.position += masked.len() as u64;
        self.out.write_all(&masked[start..end])
    }
}

impl Write for MaskedRange<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let masked = self.masker.push(bytes);
        self.pass_on(&masked).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

struct MaskedReader<R> {
    inner: R,
    masker: Masker,
    ready: Cursor<Vec<u8>>,
}

impl<R: Read> Read for MaskedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.position() == self.ready.get_ref().len() as u64 && !buffer.is_empty() {
            let count = self.inner.read(buffer)?;
            if count == 0 {
                self.ready = Cursor::new(self.masker.finish());
                break;
            }
            self.ready = Cursor::new(self.masker.push(&buffer[..count]).into_owned());
        }
        self.ready.read(buffer)
    }
}
