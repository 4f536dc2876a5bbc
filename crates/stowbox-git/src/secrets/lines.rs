//! Picks the text by which a secret file's content can be recognised in another file.

use std::collections::BTreeSet;

use super::attached::secrets_in_file;
use super::names::{NameClass, classify_name};
use super::settings::assignment;
use super::shape;

/// The minimum lengths of a distinctive line: of one word, and of several.
const SHORTEST_WORD: usize = 8;
const SHORTEST_PHRASE: usize = 20;
/// A longer line is looked for in parts.
const LONGEST_PART: usize = 128;

/// Returns the lines of the file at `path` that others would not have by chance, and its keys.
pub(crate) fn distinctive_parts(path: &[u8], content: &[u8]) -> BTreeSet<Vec<u8>> {
    let lines = content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let lines = lines.filter(|line| str::from_utf8(line).map_or(true, is_distinctive));
    let parts = lines.flat_map(|line| {
        let is_whole = line.len() <= LONGEST_PART && str::from_utf8(line).is_ok();
        let parts = line.chunks(LONGEST_PART).map(<[u8]>::trim_ascii);
        parts.filter(move |part| is_whole || (part.len() >= SHORTEST_PHRASE && is_varied(part)))
    });
    let path = String::from_utf8_lossy(path);
    let name = path.rsplit('/').next().unwrap_or_default();
    let values = secrets_in_file(name, content);
    parts.map(<[u8]>::to_vec).chain(values.into_iter().map(|(_, it)| it.into_bytes())).collect()
}

fn is_distinctive(line: &str) -> bool {
    if let Some((name, value)) = assignment(line.trim_end_matches(',')) {
        let is_word = value.len() < SHORTEST_PHRASE
            && (value.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-/".contains(&byte))
                || shape::words(value).count() == 1)
            && !(value.len() >= SHORTEST_WORD && shape::is_random(value));
        let is_secret = matches!(classify_name(name), NameClass::Secret | NameClass::Hinted);
        return !(shape::is_common(value) || shape::is_reference(value))
            && (is_secret || (value.len() >= SHORTEST_WORD && !is_word));
    }
    let is_heading = line.ends_with([':', '{', '[', '(', '='])
        && !line.ends_with("==")
        && !shape::is_random(line);
    let is_tag = shape::is_reference(line) && line.matches(['>', '"', ',']).count() <= 1;
    let is_frame = line.starts_with("#!") || line.starts_with("-----");
    line.len() >= if line.contains(' ') { SHORTEST_PHRASE } else { SHORTEST_WORD }
        && !(is_heading || is_tag || is_frame || shape::is_common(line))
}

/// Padding is the same in every binary file.
fn is_varied(part: &[u8]) -> bool {
    BTreeSet::from_iter(part).len() >= 10
}

#[cfg(test)]
mod tests {
    use super::distinctive_parts;

    #[test]
    fn lines_that_any_file_may_have_are_not_distinctive() {
        let text = "DEBUG=false\nNODE_ENV=production\nPORT=3000\nLOG_LEVEL=warning\nkind: Secret\n\
            apiVersion: v1\nmetadata:\n[production]\n</configuration>\n#!/bin/bash\nimport os\n\
            -----END CERTIFICATE-----\n\"type\": \"service_account\",\nDB_PASSWORD=\n\
            DB_PASSWORD=${PASSWORD}\nHOST=127.0.0.1\n############\n";
        let parts = distinctive_parts(b"a", text.as_bytes());
        assert_eq!(Vec::from_iter(parts.iter().map(|it| String::from_utf8_lossy(it))), [""; 0]);
    }

    #[test]
    fn passwords_addresses_and_prose_are_distinctive() {
        for line in [
            "DB_PASSWORD=otter",
            "HOST=db7.corp.internal",
            "<password>otter-42</password>",
            "We buy the other firm in March.",
            "Ann,Smith,91000",
        ] {
            let parts = distinctive_parts(b"a", format!("a\n  {line}\r\n").as_bytes());
            assert!(parts.contains(line.as_bytes()), "{line}");
        }
    }
}
