//! The GraphQL operations that get the token.
//!
//! Every operation in a document must pass, whichever one the request names, and a fragment is
//! checked wherever it is spread.

use super::arguments::Argument;
use super::denial::Denial;
use super::document::{self, Document, Field, Selection};
use super::fields::Region;
use super::token_scope::{TokenScope, require_only};
use super::{json, search};
use crate::forge::authorship::JobChange;

/// Limits on a document with its fragments expanded. They also stop a cycle of fragments.
const MAX_SELECTIONS: usize = 10_000;
const MAX_DEPTH: usize = 48;

pub(super) fn check(scope: &TokenScope, body: &[u8]) -> Result<(), Denial> {
    let body = json::parse(body, &["query", "variables", "operationName"])?;
    let query = body["query"].as_str().ok_or_else(|| Denial::unreadable("it has no query"))?;
    let variables = &body["variables"];
    if !variables.is_object() && !variables.is_null() {
        return Err(Denial::unreadable("its variables are not an object"));
    }
    let document = document::parse(query)?;

    let mut walk = Walk { document: &document, selections: 0 };
    for operation in &document.operations {
        for root in walk.fields(&operation.selections, 0)? {
            let arguments = Argument::all(root, operation, variables);
            let region = match root.name.as_str() {
                "__typename" => Region::Schema,
                name if operation.is_mutation => mutation(scope, name, arguments)?,
                name => query_root(scope, name, arguments)?,
            };
            walk.descend(root, region, 1)?;
        }
    }
    Ok(())
}

fn query_root(scope: &TokenScope, name: &str, arguments: Argument) -> Result<Region, Denial> {
    match name {
        "__schema" | "__type" | "rateLimit" => return Ok(Region::Schema),
        "viewer" => return Ok(Region::Outside),
        "repository" => {
            scope.require_repository(arguments.text("owner"), arguments.text("name"))?
        }
        "node" => scope.require_pull_request(|ids| ids.node_id == arguments.text("id"))?,
        "search" => {
            let is_of_issues = matches!(arguments.text("type"), "ISSUE" | "ISSUE_ADVANCED");
            let repository = scope.repository.path();
            if !is_of_issues || !search::stays_in_repository(arguments.text("query"), &repository) {
                let what = format!(
                    "searches other than of issues in repo:{repository}, with no OR or NOT"
                );
                return Err(Denial::not_covered(what));
            }
        }
        _ => return Err(Denial::not_covered(format!("the query {name}"))),
    }
    Ok(Region::Inside)
}

fn mutation(scope: &TokenScope, name: &str, arguments: Argument) -> Result<Region, Denial> {
    scope.require_write_access()?;
    let (subject, settable): (_, &[&str]) = match name {
        "createPullRequest" => (
            "repositoryId",
            &["headRefName", "baseRefName", "title", "body", "draft", "maintainerCanModify"],
        ),
        "updatePullRequest" => ("pullRequestId", &["baseRefName", "title", "body"]),
        "convertPullRequestToDraft" | "markPullRequestReadyForReview" => ("pullRequestId", &[]),
        "addComment" => ("subjectId", &["body"]),
        _ => return Err(Denial::not_covered(format!("the mutation {name}"))),
    };
    let input = arguments.get("input").ok_or_else(|| Denial::unreadable("it has no input"))?;
    require_only(input.keys(), &[settable, &[subject, "clientMutationId"]].concat())?;
    if name == "createPullRequest" {
        scope.require_branch(input.text("headRefName"))?;
        scope.require_repository_id(|ids| ids.node_id == input.text(subject))?;
    } else {
        scope.require_pull_request(|ids| ids.node_id == input.text(subject))?;
    }
    match name {
        "createPullRequest" => scope.lookup.allow(JobChange::Open)?,
        "updatePullRequest" => scope.lookup.allow(JobChange::Edit)?,
        "markPullRequestReadyForReview" => scope.lookup.allow(JobChange::MarkReady)?,
        "addComment" => scope.lookup.allow(JobChange::Comment(input.text("body")))?,
        _ => {}
    }
    Ok(Region::Inside)
}

struct Walk<'a> {
    document: &'a Document,
    /// The number of selections visited.
    selections: usize,
}

impl<'a> Walk<'a> {
    /// Checks every selection under `parent`, whose object is in `region`.
    fn descend(&mut self, parent: &'a Field, region: Region, depth: usize) -> Result<(), Denial> {
        for field in self.fields(&parent.selections, depth)? {
            let next = region.follow(field).ok_or_else(|| {
                Denial::not_covered(format!("the field {} of {}", field.name, parent.name))
            })?;
            self.descend(field, next, depth + 1)?;
        }
        Ok(())
    }

    /// Lists the fields of one object, with its fragments spread out.
    fn fields(
        &mut self,
        selections: &'a [Selection],
        depth: usize,
    ) -> Result<Vec<&'a Field>, Denial> {
        self.selections += selections.len();
        if self.selections > MAX_SELECTIONS || depth > MAX_DEPTH {
            return Err(Denial::unreadable("its GraphQL is too large or too deeply nested"));
        }
        let mut fields = Vec::new();
        for selection in selections {
            match selection {
                Selection::Field(field) => fields.push(field),
                Selection::Group(group) => fields.extend(self.fields(group, depth + 1)?),
                Selection::Spread(name) => {
                    let missing = || Denial::unreadable(format!("it has no fragment {name}"));
                    let fragment = self.document.fragments.get(name).ok_or_else(missing)?;
                    fields.extend(self.fields(fragment, depth + 1)?);
                }
            }
        }
        Ok(fields)
    }
}
