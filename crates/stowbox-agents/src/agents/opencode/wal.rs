//! Reads a SQLite database that another process may be writing, without SQLite opening its files.
//!
//! SQLite opens by path, follows links, and maps memory that the writer shares. So the file and its
//! write-ahead log are read as bytes, and the log's committed pages are laid over the file's. The
//! log's format is at <https://sqlite.org/fileformat2.html#walformat>.

use std::io::{self, Read};
use std::path::Path;

use cap_std::fs::Dir;
use stowbox_util::if_reachable;

use crate::beneath;
use crate::conversation::MAX_SIZE;

const HEADER: usize = 32;
const FRAME_HEADER: usize = 24;
const ATTEMPTS: usize = 5;

/// Returns the database as of its last commit, or `None` if there is none.
pub(super) fn read(home: &Dir, database: &Path, log: &Path) -> io::Result<Option<Vec<u8>>> {
    let whole = |path| {
        Ok::<_, io::Error>(
            if_reachable(beneath::read(home, path, MAX_SIZE))?.map(|file| file.bytes),
        )
    };
    let header = || {
        let mut header = Vec::new();
        if let Some(file) = if_reachable(beneath::open(home, log))? {
            file.take(HEADER as u64).read_to_end(&mut header)?;
        }
        Ok::<_, io::Error>(header)
    };
    for _ in 0..ATTEMPTS {
        let before = header()?;
        let Some(mut image) = whole(database)? else { return Ok(None) };
        let frames = whole(log)?.unwrap_or_default();
        // Until the log restarts, which changes its header, it holds every page that has changed.
        if header()? == before {
            replay(&frames, &mut image)?;
            return Ok(Some(image));
        }
    }
    Err(io::Error::other("it changes faster than it can be read"))
}

fn replay(log: &[u8], image: &mut Vec<u8>) -> io::Result<()> {
    let Some((header, frames)) = log.split_at_checked(HEADER) else { return Ok(()) };
    let (big_endian, page_size) = (word(header, 0) & 1 == 1, word(header, 8) as usize);
    let mut sums = checksum((0, 0), &header[..24], big_endian);
    if sums != (word(header, 24), word(header, 28)) || !(512..=65536).contains(&page_size) {
        return Ok(());
    }
    let mut uncommitted = Vec::new();
    for frame in frames.chunks_exact(FRAME_HEADER + page_size) {
        let page = &frame[FRAME_HEADER..];
        sums = checksum(checksum(sums, &frame[..8], big_endian), page, big_endian);
        if frame[8..16] != header[16..24] || sums != (word(frame, 16), word(frame, 20)) {
            break;
        }
        uncommitted.push((word(frame, 0) as usize, page));
        let size = word(frame, 4) as usize * page_size;
        if size as u64 > MAX_SIZE {
            return Err(io::ErrorKind::FileTooLarge.into());
        } else if size > 0 {
            image.resize(size, 0);
            for (number, page) in uncommitted.drain(..) {
                let slot =
                    number.checked_sub(1).and_then(|n| image.chunks_exact_mut(page_size).nth(n));
                slot.into_iter().for_each(|slot| slot.copy_from_slice(page));
            }
        }
    }
    Ok(())
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

fn checksum(start: (u32, u32), bytes: &[u8], big_endian: bool) -> (u32, u32) {
    bytes.chunks_exact(8).fold(start, |(first, second), pair| {
        let [a, b] =
            [0, 4].map(|at| word(pair, at)).map(|n| if big_endian { n } else { n.swap_bytes() });
        let first = first.wrapping_add(a).wrapping_add(second);
        (first, second.wrapping_add(b).wrapping_add(first))
    })
}

#[cfg(test)]
mod tests {
    use rusqlite::Connection;

    use super::*;

    #[test]
    fn a_live_database_reads_as_of_its_last_commit() {
        let folder = tempfile::TempDir::new().unwrap();
        let home = Dir::open_ambient_dir(folder.path(), cap_std::ambient_authority()).unwrap();
        let rows_seen = || {
            home.write("copy", read(&home, Path::new("db"), Path::new("db-wal")).unwrap().unwrap())
                .unwrap();
            let copy = Connection::open(folder.path().join("copy")).unwrap();
            let count =
                "SELECT count(*) FROM t WHERE (SELECT * FROM pragma_integrity_check) = 'ok'";
            copy.query_row(count, [], |row| row.get::<_, i64>(0)).unwrap()
        };
        let writer = Connection::open(folder.path().join("db")).unwrap();
        // A small cache spills uncommitted pages to the log, and the log often starts over.
        let setup = "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA cache_size = 2;
                     PRAGMA wal_autocheckpoint = 40; CREATE TABLE t (x)";
        writer.execute_batch(setup).unwrap();
        for rows in 0..12 {
            writer.execute_batch("BEGIN; INSERT INTO t VALUES (zeroblob(60000))").unwrap();
            assert_eq!(rows_seen(), rows);
            writer.execute_batch("COMMIT").unwrap();
            assert_eq!(rows_seen(), rows + 1);
        }
    }
}
