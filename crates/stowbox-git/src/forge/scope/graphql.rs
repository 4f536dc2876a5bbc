//! The GraphQL operations that get the token.
//!
//! Every operation in a document must pass, whichever one the request names, and a fragment is
//! judged at each place where it is spread.

use super::arguments::Argument;
use super::document::{self, Document, Field, Selection};
use super::fields::Place;
use super::{Denial, TokenScope, json, require_only, search};

/// Limits on a document with its fragments spread out, which a cycle of them also runs into.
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
            let place = match root.name.as_str() {
                "__typename" => Place::Schema,
                name if operation.is_mutation => mutation(scope, name, arguments)?,
                name => query_root(scope, name, arguments)?,
            };
            walk.descend(root, place, 1)?;
        }
    }
    Ok(())
}

fn query_root(scope: &TokenScope, name: &str, arguments: Argument) -> Result<Place, Denial> {
    match name {
        "__schema" | "__type" | "rateLimit" => return Ok(Place::Schema),
        "viewer" => return Ok(Place::Outside),
        "repository" => {
            scope.require_repository(arguments.text("owner"), arguments.text("name"))?
        }
        "node" => scope.require_pull_request(|ids| ids.node_id == arguments.text("id"))?,
        "search" => {
            let is_of_issues = matches!(arguments.text("type"), "ISSUE" | "ISSUE_ADVANCED");
            let repository = scope.repository.path();
            if !is_of_issues || !search::is_confined(arguments.text("query"), &repository) {
                let what =
                    format!("searches but of issues, in repo:{repository}, with no OR or NOT");
                return Err(Denial::not_covered(what));
            }
        }
        _ => return Err(Denial::not_covered(format!("the query {name}"))),
    }
    Ok(Place::Inside)
}

fn mutation(scope: &TokenScope, name: &str, arguments: Argument) -> Result<Place, Denial> {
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
    Ok(Place::Inside)
}

struct Walk<'a> {
    document: &'a Document,
    /// How many have been visited.
    selections: usize,
}

impl<'a> Walk<'a> {
    /// Checks all that is selected under `parent`, which is at `place`.
    fn descend(&mut self, parent: &'a Field, place: Place, depth: usize) -> Result<(), Denial> {
        for field in self.fields(&parent.selections, depth)? {
            let next = place.follow(field).ok_or_else(|| {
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
