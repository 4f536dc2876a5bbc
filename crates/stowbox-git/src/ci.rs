//! Knows where CI systems keep their definitions, which run with the repository's CI secrets.
//!
//! Letter case is ignored, because it is on some runners' file systems.

use crate::repo_path::is_within;

/// Folders, from the root, in which every file counts.
const FOLDERS: [&str; 23] = [
    ".azure-pipelines",
    ".azuredevops/pipelines",
    ".buildkite",
    ".builds",
    ".circleci",
    ".forgejo/actions",
    ".forgejo/workflows",
    ".gitea/actions",
    ".gitea/workflows",
    ".github/actions",
    ".github/workflows",
    ".gitlab-ci",
    ".gitlab/ci",
    ".harness",
    ".jenkins",
    ".pipelines",
    ".semaphore",
    ".teamcity",
    ".tekton",
    ".woodpecker",
    ".zuul.d",
    "bamboo-specs",
    "zuul.d",
];

/// Files at a fixed place, without their extension. Dependabot's can send a secret to any registry.
const FILES: [&str; 15] = [
    ".appveyor",
    ".build",
    ".cirrus",
    ".drone",
    ".github/dependabot",
    ".travis",
    ".vela",
    ".woodpecker",
    ".zuul",
    "appveyor",
    "bitbucket-pipelines",
    "bitrise",
    "buildkite",
    "codemagic",
    "zuul",
];

/// Words that mark a file in any folder, as in `deploy.gitlab-ci.yml` or `cloudbuild-prod.yaml`.
const MARKS: [&str; 4] = ["azure-pipelines", "buildspec", "cloudbuild", "gitlab-ci"];
const EXTENSIONS: [&str; 5] = ["json", "jsonnet", "star", "yaml", "yml"];

/// Returns whether a file, link or submodule at `path` is part of a CI definition.
pub(crate) fn defines_ci(path: &[u8]) -> bool {
    let path = String::from_utf8_lossy(path).to_ascii_lowercase();
    let name = path.rsplit('/').next().unwrap_or(&path);
    let related = |folder: &&str| {
        let (path, folder) = (path.as_bytes(), folder.as_bytes());
        // A link in place of a folder above would swap all that is in it.
        is_within(path, folder) || is_within(folder, path)
    };
    let is_settings = |(stem, extension): (&str, &str)| {
        EXTENSIONS.contains(&extension)
            && (FILES.contains(&stem) || MARKS.iter().any(|mark| name.contains(mark)))
    };
    FOLDERS.iter().any(related)
        || path.rsplit_once('.').is_some_and(is_settings)
        // A workflow can use a local action from any folder.
        || matches!(name, "action.yml" | "action.yaml")
        || is_jenkinsfile(name)
}

fn is_jenkinsfile(name: &str) -> bool {
    name.split(['.', '-', '_']).any(|word| word == "jenkinsfile") && !name.ends_with(".md")
}

#[cfg(test)]
mod tests {
    use super::defines_ci;

    #[test]
    fn definitions_are_told_from_their_neighbours() {
        let definitions = ".github/workflows/ci.yml .GitHub/WORKFLOWS/x .github .github/workflows \
            .github/actions/setup/index.js tools/lint/action.yaml .github/dependabot.yml \
            .gitea/workflows/a.yaml .forgejo/workflows/a.yml .gitlab-ci.yml .gitlab/ci/test.yml \
            ci/deploy.gitlab-ci.yml .circleci/config.yml .travis.yml .drone.star Jenkinsfile \
            ci/Jenkinsfile.release azure-pipelines-pr.yml bitbucket-pipelines.yml";
        for path in definitions.split(' ') {
            assert!(defines_ci(path.as_bytes()), "{path}");
        }
        let others = ".github/CODEOWNERS .github/ISSUE_TEMPLATE/bug.yml .github/workflows.md .git \
            .gitlab/issue_templates/a.md docs/.github/workflows/ci.yml docs/gitlab-ci.md \
            src/action.rs transaction.yml docs/Jenkinsfile.md src/cloudbuild.rs build.yml";
        for path in others.split(' ') {
            assert!(!defines_ci(path.as_bytes()), "{path}");
        }
    }
}
