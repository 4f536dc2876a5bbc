//! Reads `Authentication-Results`, of RFC 8601.

use super::is_aligned;

/// Says whether the header is `receiver`'s, and has DMARC or DKIM pass for `domain`.
pub(super) fn authenticates(header: &str, receiver: &str, domain: &str) -> bool {
    let Some(text) = without_comments(&header.to_ascii_lowercase()) else { return false };
    let mut clauses = text.split(';');
    let author = clauses.next().and_then(|first| first.split_whitespace().next());
    author.is_some_and(|author| author.eq_ignore_ascii_case(receiver))
        && clauses.any(|clause| passes(clause, domain))
}

fn passes(clause: &str, domain: &str) -> bool {
    let tight = clause.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let words: Vec<_> = tight.split_whitespace().collect();
    let domain_in = |property: &str| {
        words.iter().find_map(|word| word.strip_prefix(property)?.rsplit('@').next())
    };
    match words.first().copied() {
        Some("dmarc=pass") => domain_in("header.from=") == Some(domain),
        Some("dkim=pass") => (domain_in("header.d=").or_else(|| domain_in("header.i=")))
            .is_some_and(|signer| is_aligned(signer, domain)),
        _ => false,
    }
}

/// Blanks comments, and separators in quoted strings: both may contain the sender's own text.
fn without_comments(header: &str) -> Option<String> {
    let (mut text, mut depth, mut is_quoted) = (String::new(), 0_usize, false);
    let mut characters = header.chars();
    while let Some(next) = characters.next() {
        match next {
            '\\' => drop(characters.next()),
            '"' if depth == 0 => is_quoted = !is_quoted,
            _ if is_quoted => {
                text.push(if next.is_alphanumeric() || ".-@".contains(next) { next } else { '_' })
            }
            '(' => depth += 1,
            ')' => {
                depth = depth.checked_sub(1)?;
                text.push(' ');
            }
            _ if depth == 0 => text.push(next),
            _ => {}
        }
    }
    (depth == 0 && !is_quoted).then_some(text)
}

#[cfg(test)]
mod tests {
    fn authenticates(header: &str) -> bool {
        super::authenticates(header, "mx.test", "mail.a.test")
    }

    #[test]
    fn a_pass_for_the_senders_domain_vouches() {
        for header in [
            "mx.test; dmarc=pass (p=NONE sp=QUARANTINE) header.from=mail.a.test",
            "MX.test 1;\r\n\tspf=fail;\r\n\tDKIM = Pass header.i=@a.test header.s=s1 header.b=ab==",
            "mx.test (v1); dkim=pass (2048-bit (rsa) key) header.d=\"mail.a.test\"",
        ] {
            assert!(authenticates(header), "{header}");
        }
    }

    #[test]
    fn nothing_else_does() {
        for header in [
            "other.test; dmarc=pass header.from=mail.a.test",
            "mx.test; spf=pass smtp.mailfrom=me@mail.a.test",
            "mx.test; dmarc=fail header.from=mail.a.test",
            "mx.test; dmarc=pass header.from=b.test",
            "mx.test; dmarc=pass",
            "mx.test; dkim=pass header.d=b.test header.i=@mail.a.test",
            "mx.test; dkim=pass header.d=l.a.test",
            "mx.test; dkim=pass header.d=test",
            "mx.test; spf=none (from x; dmarc=pass header.from=mail.a.test )",
            "mx.test; spf=none (from \\); dmarc=pass header.from=mail.a.test )",
            "mx.test; spf=none (from ); dmarc=pass header.from=mail.a.test )",
            "mx.test; spf=none smtp.mailfrom=\"x; dmarc=pass header.from=mail.a.test \"@b.test",
        ] {
            assert!(!authenticates(header), "{header}");
        }
    }
}
