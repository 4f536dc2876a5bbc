//! Reads the address of a pull request, as people paste it.

use std::fmt;

use url::Url;

use super::kind::ForgeKind;

/// A pull request's web page, without the tab, query or fragment that it was copied with.
#[derive(Debug, Clone)]
pub struct PullRequestUrl {
    /// The repository's web page, with no login.
    pub repository: String,
    /// The pull request's number there.
    pub number: u64,
    /// The forge whose addresses have this form. Any site can imitate one, so it earns no token.
    pub likely_kind: ForgeKind,
}

impl PullRequestUrl {
    /// Returns `None` if `text` is no such address.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches('<').trim_end_matches(['>', '.', ',', ')']);
        let scheme = if text.contains("://") { "" } else { "https://" };
        let url = Url::parse(&format!("{scheme}{text}")).ok()?;
        let segments: Vec<_> = url.path_segments()?.collect();
        let (at, number, likely_kind) = (2..segments.len()).find_map(|at| {
            let kind = match segments[at] {
                "pull" => ForgeKind::GitHub,
                "pulls" => ForgeKind::Gitea,
                "merge_requests" => ForgeKind::GitLab,
                _ => return None,
            };
            let number = segments.get(at + 1)?.trim_end_matches(".diff").trim_end_matches(".patch");
            Some((at, number.parse().ok()?, kind))
        })?;
        let path = segments[..at].strip_suffix(&["-"]).unwrap_or(&segments[..at]).join("/");
        let site = url.origin().ascii_serialization().replace("//www.github.com", "//github.com");
        let repository = format!("{site}/{path}");
        matches!(url.scheme(), "http" | "https").then_some(Self { repository, number, likely_kind })
    }

    /// Returns whether `text` is an address of the same pull request.
    pub fn is_named_by(&self, text: &str) -> bool {
        Self::parse(text).is_some_and(|other| {
            other.number == self.number && other.repository.eq_ignore_ascii_case(&self.repository)
        })
    }
}

impl fmt::Display for PullRequestUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let word = match self.likely_kind {
            ForgeKind::GitHub => "pull",
            ForgeKind::Gitea => "pulls",
            ForgeKind::GitLab => "-/merge_requests",
        };
        write!(f, "{}/{word}/{}", self.repository, self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_it_is_pasted() {
        let on_github = "https://github.com/acme/shop/pull/12";
        let on_gitlab = "https://gitlab.com/acme/web/shop/-/merge_requests/12";
        for (pasted, plain) in [
            ("https://github.com/acme/shop/pull/12/files?w=1#diff-3f2a", on_github),
            (" <https://ada:made-up@www.github.com/acme/shop/pull/12.diff>\r\n", on_github),
            ("github.com/acme/shop/pull/12/", on_github),
            ("https://gitlab.com/acme/web/shop/-/merge_requests/12/diffs#note_1", on_gitlab),
            ("https://gitlab.com/acme/web/shop/merge_requests/12", on_gitlab),
            (
                "http://git.test:3000/git/pull/1/pulls/2#c",
                "http://git.test:3000/git/pull/1/pulls/2",
            ),
        ] {
            assert_eq!(PullRequestUrl::parse(pasted).unwrap().to_string(), plain);
        }
        for other in ["3f2a", "https://github.com/acme/shop/issues/12", "ssh://a.test/a/b/pull/1"] {
            assert!(PullRequestUrl::parse(other).is_none(), "{other}");
        }
    }
}
