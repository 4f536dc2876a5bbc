//! Returns whether a search of issues stays in one repository, as those of `gh pr list` do.

/// GitHub's own limit is lower, but does not count qualifiers.
const MAX_QUERY_BYTES: usize = 1024;

/// Requires one `repo:` qualifier that applies to the whole query, and nothing that could widen it.
pub(super) fn stays_in_repository(query: &str, repository: &str) -> bool {
    if query.len() > MAX_QUERY_BYTES {
        return false;
    }
    let query = format!(" {} ", query.to_lowercase());
    let qualifier = format!(" repo:{} ", repository.to_lowercase());
    let Some((before, after)) = query.split_once(&qualifier) else { return false };
    [before, after].into_iter().all(|part| is_self_contained(part) && !widens(part))
}

/// Whether every quote and bracket that `part` opens is closed in it, and plainly so.
fn is_self_contained(part: &str) -> bool {
    let (mut depth, mut quoted) = (0_usize, false);
    for c in part.chars() {
        match c {
            '"' => quoted = !quoted,
            '(' if !quoted => depth += 1,
            ')' if !quoted && depth > 0 => depth -= 1,
            _ if c.is_alphanumeric() || " :-_./@#,<>=*+[]".contains(c) => {}
            _ => return false,
        }
    }
    depth == 0 && !quoted
}

fn widens(part: &str) -> bool {
    let has_operator =
        part.split([' ', '(', ')', '"']).any(|word| matches!(word, "or" | "not" | "-"));
    // A qualifier that lacks its value could take the `repo:` qualifier as one.
    has_operator
        || part.trim_end().ends_with([':', ','])
        || ["repo:", "org:", "owner:", "user:"].iter().any(|scope| part.contains(scope))
}
