//! Where each field of GitHub's GraphQL schema leads.
//!
//! Everything on GitHub is a few fields away from a repository (`owner { repositories }`), so a
//! field that leads to an object is refused unless it is listed here. A name may be in
//! [`STAYS_INSIDE`] only if it stays inside from every type that those fields reach.

use super::document::Field;

/// Where the object under a selection is, relative to the run's repository.
#[derive(Clone, Copy)]
pub(super) enum Region {
    /// A part of the run's repository.
    Inside,
    /// Something that the repository refers to: a person, a fork, a project, an issue elsewhere.
    /// It shows only what identifies it.
    Outside,
    /// A description of the API, with no one's data.
    Schema,
}

/// The fields that wrap the items of a list.
const PAGING: &str = "edges node nodes pageInfo";

const STAYS_INSIDE: &str = "
    annotations authors autoMergeRequest baseRef branchProtectionRule checkRuns checkSuite
    checkSuites codeOfConduct commentEdge comments commit commits contactLinks contexts
    defaultBranchRef entries files fundingLinks history issue issueOrPullRequest issues
    issueTemplates label labels languages latestRelease latestReviews licenseInfo mergeCommit
    milestone milestones object parents potentialMergeCommit primaryLanguage pullRequest
    pullRequests pullRequestTemplates reactionGroups ref refs release releaseAssets releases
    replyTo repositoryTopics reviewRequests reviews reviewThreads statusCheckRollup steps
    subIssuesSummary target tree workflow workflowRun";

/// These fields are on a repository, but their values belong to the token's owner.
const PRIVATE_SCALARS: &str = "tempCloneToken viewerPossibleCommitEmails";

const LEADS_OUTSIDE: &str = "
    assignableUsers assignedActors assignees author blockedBy blocking
    closedByPullRequestsReferences closingIssuesReferences committer enabledBy headRef
    headRepository headRepositoryOwner issueType mentionableUsers mergedBy owner parent
    projectCards projectItems projects projectsV2 repository requestedReviewer resolvedBy subIssues
    templateRepository topic user users watchers";

/// With no arguments, these lead only to what an outside thing belongs to.
const OUTSIDE_OBJECTS: &str = "column defaultBranchRef organization owner project repository user";

/// Names and states, and what `gh pr create` asks of a fork's parent.
const OUTSIDE_SCALARS: &str = "
    __typename closed color cursor databaseId date description email endCursor hasIssuesEnabled
    hasNextPage hasWikiEnabled id login name nameWithOwner number optionId resourcePath slug sshUrl
    state title totalCount url viewerPermission";

impl Region {
    /// Returns where `field` leads from here, or `None` if it may not be read.
    pub(super) fn follow(self, field: &Field) -> Option<Self> {
        let is_in = |names: &str| names.split_ascii_whitespace().any(|name| name == field.name);
        let is_scalar = field.selections.is_empty();
        match self {
            Self::Schema => Some(self),
            Self::Inside if is_scalar => (!is_in(PRIVATE_SCALARS)).then_some(self),
            Self::Inside if is_in(PAGING) || is_in(STAYS_INSIDE) => Some(self),
            Self::Inside => is_in(LEADS_OUTSIDE).then_some(Self::Outside),
            Self::Outside if is_scalar => is_in(OUTSIDE_SCALARS).then_some(self),
            // `gh pr view` reads the column that a pull request has in a project.
            Self::Outside if field.name == "fieldValueByName" => Some(self),
            Self::Outside => {
                let is_listed = is_in(PAGING) || is_in(OUTSIDE_OBJECTS);
                (is_listed && field.arguments.is_empty()).then_some(self)
            }
        }
    }
}
