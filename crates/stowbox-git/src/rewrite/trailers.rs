//! Adds `Co-authored-by` and `Signed-off-by` to a commit's message.

use super::commit::Commit;
use crate::CommitRules;

const CO_AUTHOR: &[u8] = b"Co-authored-by: ";
const SIGNOFF: &[u8] = b"Signed-off-by: ";

/// Gives `commit` the trailers and the committer that `rules` ask for.
pub(super) fn amend(commit: &mut Commit, rules: &CommitRules) {
    let Commit { author, committer, message, .. } = commit;
    if let Some(person) = rules.co_author.as_ref().filter(|person| !author.is(person)) {
        add(message, CO_AUTHOR, person.to_string().as_bytes());
    }
    if rules.certifies() {
        committer.name = rules.committer.name.clone().into();
        committer.email = rules.committer.email.clone().into();
    }
    if rules.signoff {
        // Some checks of the Developer Certificate of Origin accept only the author's.
        add(message, SIGNOFF, &author.address());
        add(message, SIGNOFF, &committer.address());
    }
}

/// Returns whether `copy` is `original`, followed by nothing but trailers that [`amend`] adds.
pub(super) fn differs_only_by_trailers(original: &[u8], copy: &[u8]) -> bool {
    let is_added = |line: &[u8]| {
        line.trim_ascii().is_empty() || line.starts_with(CO_AUTHOR) || line.starts_with(SIGNOFF)
    };
    copy.strip_prefix(original.trim_ascii_end()).is_some_and(|rest| lines(rest).all(is_added))
}

/// Adds a trailer to the block at the end, which is all that git and the forges read.
fn add(message: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    let trailer = [name, value].concat();
    let text = message.trim_ascii_end();
    let all: Vec<_> = lines(text).map(<[u8]>::trim_ascii_end).collect();
    // The first paragraph is the subject, however it looks.
    let last = all.iter().rposition(|line| line.is_empty()).map(|blank| &all[blank + 1..]);
    let block = last.filter(|last| last.iter().all(|line| is_trailer(line))).unwrap_or_default();
    if !block.iter().any(|line| line.eq_ignore_ascii_case(&trailer)) {
        let gap: &[u8] = if block.is_empty() { b"\n\n" } else { b"\n" };
        *message = [text, gap, &trailer, b"\n"].concat();
    }
}

fn is_trailer(line: &[u8]) -> bool {
    let name = line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'-');
    let length = name.count();
    (length > 0 && line[length..].starts_with(b": "))
        || line.starts_with(b"(cherry picked from commit ")
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trailer_joins_the_last_block_once() {
        for (before, after) in [
            ("Fix it\n", "Fix it\n\nSigned-off-by: A <a>\n"),
            ("fix: it", "fix: it\n\nSigned-off-by: A <a>\n"),
            ("Fix\n\nWhy: it\nbroke.\n\n", "Fix\n\nWhy: it\nbroke.\n\nSigned-off-by: A <a>\n"),
            ("Fix\n\nRefs: #1\n", "Fix\n\nRefs: #1\nSigned-off-by: A <a>\n"),
            ("Fix\r\n\r\nRefs: #1\r\n", "Fix\r\n\r\nRefs: #1\nSigned-off-by: A <a>\n"),
            ("Fix\n\nsigned-off-by: A <a>\n", "Fix\n\nsigned-off-by: A <a>\n"),
        ] {
            let mut message = before.as_bytes().to_vec();
            for _ in 0..2 {
                add(&mut message, SIGNOFF, b"A <a>");
                assert_eq!(String::from_utf8_lossy(&message), after);
            }
            assert!(differs_only_by_trailers(before.as_bytes(), &message));
        }
    }

    #[test]
    fn a_reworded_commit_is_no_copy() {
        assert!(!differs_only_by_trailers(b"Fix\n", b"Fix it\n"));
        assert!(!differs_only_by_trailers(b"Fix\n", b"Fix\n\nIt broke.\n"));
        assert!(!differs_only_by_trailers(b"Fix\n\nSigned-off-by: A <a>\n", b"Fix\n"));
    }
}
