//! Which variables hold a forge's token, by the rules of its own tool: `gh`, `glab` or `tea`.

use secrecy::SecretString;
use url::Url;

use super::kind::{ForgeKind, GITEA, GITHUB, GITHUB_ENTERPRISE, GITLAB};
use super::repository::Repository;
use crate::error::LookupError;

/// The current token, if there is one.
pub type TokenLookup = Result<Option<SecretString>, LookupError>;

impl Repository {
    /// The variables whose token is meant for this repository's site, the preferred one first.
    /// `variable` reads the environment, where a site may be named beside its token.
    pub fn token_variables<'a>(
        &self,
        variable: impl Fn(&str) -> Option<&'a str>,
    ) -> Vec<&'static str> {
        let unless_elsewhere = |tokens: &[&'static str]| match self.is_on_named_site(&variable) {
            Some(false) => Vec::new(),
            _ => tokens.into(),
        };
        match self.kind() {
            ForgeKind::GitHub => {
                let host = self.api_url().host_str().unwrap_or_default();
                let site = host.strip_prefix("api.").and_then(ForgeKind::detect);
                let is_hosted = site == Some(ForgeKind::GitHub);
                let mut names = Vec::from(if is_hosted { GITHUB } else { GITHUB_ENTERPRISE });
                // In Actions and Codespaces, GITHUB_TOKEN is that of the server that runs the job.
                match variable("GITHUB_SERVER_URL").map(|site| self.is_on(site.trim())) {
                    Some(true) if !is_hosted => names.push("GITHUB_TOKEN"),
                    Some(false) => names.retain(|name| *name != "GITHUB_TOKEN"),
                    _ => {}
                }
                names
            }
            ForgeKind::GitLab => unless_elsewhere(GITLAB),
            ForgeKind::Gitea => unless_elsewhere(GITEA),
        }
    }

    /// Returns whether this repository is on the site that the environment names for its kind of
    /// forge. `None` means that it names none.
    pub fn is_on_named_site<'a>(&self, variable: impl Fn(&str) -> Option<&'a str>) -> Option<bool> {
        let site = self.kind().site_variables().iter().find_map(|name| variable(name));
        site.map(|site| self.is_on(site.trim()))
    }

    /// Returns whether this repository is on `site`, which is a URL or `HOST[:PORT]`.
    fn is_on(&self, site: &str) -> bool {
        let url = if site.contains("://") { site.to_owned() } else { format!("https://{site}") };
        let other = Url::parse(&url).ok().and_then(|url| Self::new(self.kind(), &url, "a/b").ok());
        other.is_some_and(|other| other.api_url().authority() == self.api_url().authority())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ForgeKind::{GitHub, GitLab, Gitea};

    #[test]
    fn a_variable_s_token_is_for_the_sites_that_the_forge_s_tool_sends_it_to() {
        let (none, actions) = (("", ""), ("GITHUB_SERVER_URL", "https://git.corp.test"));
        let in_actions = [GITHUB_ENTERPRISE, &["GITHUB_TOKEN"]].concat();
        for (kind, site, (name, value), expected) in [
            (GitHub, "github.com", none, GITHUB),
            (GitHub, "ssh.github.com", ("GITHUB_SERVER_URL", "https://github.com"), GITHUB),
            (GitHub, "acme.ghe.com", none, GITHUB),
            (GitHub, "git.corp.test", none, GITHUB_ENTERPRISE),
            (GitHub, "git.corp.test", ("GH_HOST", "git.corp.test"), GITHUB_ENTERPRISE),
            (GitHub, "api.github.com.corp.test", none, GITHUB_ENTERPRISE),
            (GitHub, "git.corp.test", actions, &in_actions),
            (GitHub, "other.test", actions, GITHUB_ENTERPRISE),
            (GitHub, "github.com", actions, &["GH_TOKEN"]),
            (GitLab, "git.corp.test", none, GITLAB),
            (GitLab, "git.corp.test", ("GITLAB_HOST", "Git.Corp.test"), GITLAB),
            (GitLab, "gitlab.com", ("GITLAB_HOST", "git.corp.test"), &[]),
            (GitLab, "git.corp.test", ("GL_HOST", "https://git.corp.test:8443/"), &[]),
            (Gitea, "codeberg.org", none, GITEA),
            (Gitea, "codeberg.org", ("GITEA_INSTANCE_URL", "https://git.corp.test"), &[]),
        ] {
            let url = format!("https://{site}").parse().unwrap();
            let repository = Repository::new(kind, &url, "a/b").unwrap();
            let found = repository.token_variables(|asked| (asked == name).then_some(value));
            assert_eq!(found, expected, "{site} with {name}={value}");
        }
    }
}
