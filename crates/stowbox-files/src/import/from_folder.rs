//! Reads a host folder as a sequence of entries.

use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::OFlags;

use super::context::{ReadContext, Visit};
use super::error::ImportError;
use super::item::{Attributes, Item, Kind, plain_path, with_progress};
use crate::dir::Dir;
use crate::walk::{Step, Walk};
use crate::{Progress, tree};

pub(super) fn read(
    top: &Dir,
    context: ReadContext<'_>,
    visit: &mut Visit<'_>,
) -> Result<ControlFlow<()>, ImportError> {
    let size = top.try_clone().and_then(tree::measure).map_err(|error| context.failed(error))?;
    let mut current = Progress { done: 0, total: size.bytes };
    let mut walk = top.try_clone().and_then(Walk::new).map_err(|error| context.failed(error))?;
    while let Some(step) = walk.step().map_err(|error| context.failed(error))? {
        let Step::Entry(name) = step else { continue };
        let path = plain_path(&walk.path().join(&name))?;
        let host_path = Path::join(context.path, &path);
        let failed = |source| ImportError::Read { path: host_path.clone(), source };
        let Some(metadata) = walk.dir().metadata(&name).map_err(failed)? else { continue };
        let mut content;
        let kind = if metadata.is_dir() {
            walk.dir().child(&name).and_then(|child| walk.enter(&name, child)).map_err(failed)?;
            Kind::Folder
        } else if metadata.is_symlink() {
            walk.dir().link_target(&name).map_err(failed)?.map_or(Kind::Special, Kind::Link)
        } else if metadata.is_file()
            && let Some(file) = walk.dir().regular_file(&name, OFlags::RDONLY).map_err(failed)?
        {
            content = with_progress(file, &mut current, context.progress);
            Kind::File(&mut content)
        } else {
            Kind::Special
        };
        let modified = metadata.modified().ok().and_then(|time| time.try_into().ok());
        let attributes = Attributes { mode: metadata.mode(), modified };
        if visit(Item { path, kind, attributes })?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}
