//! Measures a change, and finds the conflict markers that it adds.

use std::io::{self, BufRead, BufReader};

use crate::process::Runnable;
use crate::{ChangeSize, Error, Oid, Result, RunRepo};

#[derive(Default)]
pub(super) struct Measure {
    pub(super) size: ChangeSize,
    pub(super) conflicted: Vec<Vec<u8>>,
}

/// Compares `commit` with its merge base with `base`, as a pull request does.
pub(super) fn measure(repo: &RunRepo, base: Option<&Oid>, commit: &Oid) -> Result<Measure> {
    let whole = || diff(repo, &format!("{}..{commit}", repo.spec.format.empty_tree()));
    match base.map(|base| diff(repo, &format!("{base}...{commit}"))) {
        // The two have no merge base.
        None | Some(Err(Error::Failed { .. })) => whole(),
        Some(measure) => measure,
    }
}

fn diff(repo: &RunRepo, range: &str) -> Result<Measure> {
    let call = repo.git(&["diff", "--unified=0", "--no-prefix", "--find-renames", range, "--"]);
    let mut patch = call.config("core.quotePath", "false").start(io::empty())?;
    let measure =
        read_patch(BufReader::new(&mut patch)).map_err(|source| patch.interrupted(source))?;
    patch.finish()?.success().map(|_| measure)
}

fn read_patch(patch: impl BufRead) -> io::Result<Measure> {
    let mut measure = Measure::default();
    let (mut header, mut path) = (Vec::new(), Vec::new());
    let (mut in_hunk, mut conflict_open) = (false, false);
    for line in patch.split(b'\n') {
        let line = line?;
        match line.first() {
            Some(b'd') if line.starts_with(b"diff --git ") => {
                // A file that changes type has the same header twice.
                measure.size.files += u64::from(line != header);
                (header, in_hunk, conflict_open) = (line, false, false);
            }
            Some(b'@') => in_hunk = true,
            Some(b'+') if !in_hunk => {
                path = line.get(4..).unwrap_or_default().trim_ascii_end().to_vec()
            }
            Some(b'+') => {
                measure.size.insertions += 1;
                conflict_open |= line.starts_with(b"+<<<<<<< ");
                if conflict_open
                    && line.starts_with(b"+>>>>>>> ")
                    && measure.conflicted.last() != Some(&path)
                {
                    measure.conflicted.push(path.clone());
                }
            }
            Some(b'-') if in_hunk => measure.size.deletions += 1,
            _ => {}
        }
    }
    Ok(measure)
}
