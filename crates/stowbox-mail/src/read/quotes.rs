//! Strips the quoted history from a reply. When in doubt, text is kept.

use stowbox_engine::mail::Incoming;

const REPLY_PREFIXES: &[&str] = &["re", "aw", "sv", "antw", "odp", "回复"];
const FORWARD_PREFIXES: &[&str] = &["fwd", "fw", "wg", "tr", "rv", "enc", "doorst", "转发"];
const FORWARD_MARKS: &[&str] =
    &["forwarded message", "weitergeleitete nachricht", "message transféré", "mensaje reenviado"];
/// The verb of an attribution line, such as "On DATE, NAME wrote:", in several languages.
const WROTE: &[&str] = &[
    "wrote",
    "writes",
    "schrieb",
    "écrit",
    "escribió",
    "escreveu",
    "scritto",
    "schreef",
    "skrev",
    "napisał",
    "пишет",
    "写道",
];
/// The first header of the history that Outlook quotes, in several languages.
const FROM: &[&str] =
    &["from", "von", "de", "da", "van", "från", "fra", "od", "от", "发件人", "差出人"];

pub(super) fn new_text(text: &str, mail: &Incoming) -> String {
    let prefix = label(&mail.subject).unwrap_or_default();
    let is_reply = mail.in_reply_to.is_some() || REPLY_PREFIXES.contains(&prefix.as_str());
    let lines: Vec<&str> = text.lines().map(str::trim_end).collect();
    let whole = || lines.join("\n").trim().to_owned();
    let history = (0..lines.len()).find(|at| is_reply && starts_unmarked_history(&lines[*at..]));
    let own = &lines[..history.unwrap_or(lines.len())];
    // Forwarded text is kept, since it is the point of the mail.
    if FORWARD_PREFIXES.contains(&prefix.as_str()) || own.iter().any(|line| starts_forward(line)) {
        return whole();
    }
    let new = without_quote(own, is_reply).join("\n");
    let new =
        new.trim_start().trim_end_matches(|next: char| next.is_whitespace() || "_─".contains(next));
    if new.is_empty() { whole() } else { new.to_owned() }
}

/// Drops the final quoted block. Quotes with inline answers are kept.
fn without_quote<'a>(lines: &[&'a str], is_reply: bool) -> Vec<&'a str> {
    let is_own = |line: &&str| !line.is_empty() && !line.starts_with('>');
    let Some(last) = lines.iter().rposition(|line| line.starts_with('>')) else {
        return lines.to_vec();
    };
    let start = lines[..last].iter().rposition(is_own).map_or(0, |own| own + 1);
    let (before, after) = (&lines[..start], &lines[last + 1..]);
    let only_signature_follows = after.iter().copied().find(is_own).is_none_or(|line| line == "--");
    let before = match attribution(before, is_reply) {
        Some(count) => &before[..before.len() - count],
        None if is_reply && only_signature_follows => before,
        None => return lines.to_vec(),
    };
    let end = before.iter().rposition(|line| !line.is_empty()).map_or(0, |last| last + 1);
    [&before[..end], after].concat()
}

/// Says how many of the last `lines` are "On DATE, NAME wrote:", which a client may have wrapped.
fn attribution(lines: &[&str], is_reply: bool) -> Option<usize> {
    let has_date = |text: &str| text.contains(|next: char| next.is_ascii_digit());
    let last = lines.last().filter(|line| line.ends_with([':', '：']))?;
    let is_wrapped = match lines {
        [.., earlier, _] => {
            let opens = ["On ", "Am ", "Le ", "El ", "Em ", "Il ", "Op "];
            let is_opening = |line: &str| opens.iter().any(|word| line.starts_with(word));
            is_opening(earlier) && has_date(earlier) && !is_opening(last)
        }
        _ => false,
    };
    let count = 1 + usize::from(is_wrapped);
    let text = lines[lines.len() - count..].join(" ");
    let has_verb = WROTE.iter().any(|verb| text.contains(verb));
    ((has_verb && is_reply) || (has_date(&text) && (has_verb || text.contains('@'))))
        .then_some(count)
}

fn starts_unmarked_history(lines: &[&str]) -> bool {
    let mut next = lines.iter().skip(1).take(4).filter(|line| !line.is_empty()).map(|it| label(it));
    let is_headers = label(lines[0]).is_some_and(|name| FROM.contains(&name.as_str()))
        && next.next().flatten().is_some()
        && next.next().flatten().is_some();
    is_headers || lines[0].trim_matches(['-', ' ']).eq_ignore_ascii_case("original message")
}

fn starts_forward(line: &str) -> bool {
    let is_set_off = line.starts_with("--") || line.ends_with(':');
    is_set_off
        && !line.starts_with('>')
        && FORWARD_MARKS.iter().any(|mark| line.to_lowercase().contains(mark))
}

/// Returns `name`, in lower case, of a line such as `Name: value`.
fn label(line: &str) -> Option<String> {
    let name = line.split_once([':', '：'])?.0.trim_matches(['*', ' ']);
    (name.len() <= 30 && !name.starts_with('>')).then(|| name.to_lowercase())
}
