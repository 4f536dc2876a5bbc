"""GitHub's pull requests, and a little of what surrounds them, after its documentation.

Every repository has one issue and one workflow run, both numbered 900, for `gh` to read.
"""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from . import github_review, graphql
from .state import TOKEN_OWNER, Forge, HttpError, Json, Pull, Request, Response, id_of

NO_DRAFTS = "Draft pull requests are not supported in this repository."
TIME = "2026-01-01T00:00:00Z"
WORKFLOW = {"id": 900, "name": "CI", "state": "active", "path": ".github/workflows/ci.yml"}
PASSED = {"status": "completed", "conclusion": "success"}


def invalid(**error: str) -> HttpError:
    return HttpError(422, "Validation Failed", errors=[{"resource": "PullRequest", **error}])


def answer(forge: Forge, request: Request) -> Response:
    if "User-Agent" not in request.headers:
        raise HttpError(403, "Please make sure your request has a User-Agent header")
    match [unquote(segment) for segment in request.path.split("/")[2:]]:
        case ["graphql"]:
            return answer_graphql(forge, request.body)
        case ["v3", "user"]:
            return Response(github_review.user(TOKEN_OWNER))
        case ["v3", ""]:
            return Response({"current_user_url": f"{forge.url}/api/v3/user"})
        case ["v3", "meta"]:
            return Response({"installed_version": "3.19.0"})
        case ["v3", "repos", owner, name, *route]:
            forge.require_repo(f"{owner}/{name}")
            return answer_rest(forge, request, f"{owner}/{name}", route)
    raise HttpError(404, "Not Found")


def answer_rest(forge: Forge, request: Request, repo: str, route: list[str]) -> Response:
    run = {"id": 900, "workflow_id": 900, "display_title": "A run", "created_at": TIME} | PASSED
    run["jobs_url"] = f"repos/{repo}/actions/runs/900/jobs"  # Relative, so right for any host.
    match request.method, *route:
        case "GET", "pulls":
            state = request.query.get("state", "open")
            pulls = [pull for pull in forge.pulls_of(repo) if state in (pull.state, "all")]
            if ":" in (head := request.query.get("head", "")):
                pulls = [p for p in pulls if p.head == head.partition(":")[2] and not p.from_fork]
            return request.page_of([rest_pull(forge, pull) for pull in reversed(pulls)])
        case "POST", "pulls":
            return Response(rest_pull(forge, create(forge, repo, request.body)), 201)
        case "GET", "pulls", number if "diff" in request.headers.get("Accept", ""):
            pull = forge.pull(repo, number)
            return Response(forge.git(repo, "diff", f"{pull.base}...{pull.head}").encode() + b"\n")
        case "GET" | "PATCH", "pulls", number:
            pull = forge.pull(repo, number)
            vars(pull).update(fields(request.body))
            return Response(rest_pull(forge, pull))
        case "GET", "collaborators", user, "permission":
            return Response({"permission": forge.role(user) or "none"})
        case "GET", "readme":
            content = base64.b64encode(forge.git(repo, "show", "HEAD:README.md").encode())
            return Response({"name": "README.md", "content": content.decode()})
        case "GET", "actions", "workflows":
            return Response({"total_count": 1, "workflows": [WORKFLOW]})
        case "GET", "actions", "workflows", "900":
            return Response(WORKFLOW)
        case "GET", "actions", "runs":
            return Response({"total_count": 1, "workflow_runs": [run]})
        case "GET", "actions", "runs", "900":
            return Response(run)
        case "GET", "actions", "runs", "900", "jobs":
            return Response({"total_count": 1, "jobs": [{"id": 900, "name": "test"} | PASSED]})
        case "GET", "actions", "runs", "900", "artifacts":
            return Response({"total_count": 0, "artifacts": []})
        case "GET", "check-runs", "900", "annotations":
            return Response([])
    return github_review.answer(forge, request, repo, route)


def fields(body: Json) -> Json:
    for name, limit in (("title", 256), ("body", 65536)):
        if len(body.get(name, "")) > limit:
            raise invalid(message=f"{name} is too long (maximum is {limit} characters)")
    return {name: body[name] for name in ("title", "body", "base", "state") if name in body}


def create(forge: Forge, repo: str, body: Json) -> Pull:
    head, base, draft = body["head"].rpartition(":")[2], body["base"], bool(body.get("draft"))
    for side, branch in (("head", head), ("base", base)):
        if not forge.tip(repo, branch):
            raise invalid(field=side, code="invalid")
    if any(other.base == base for other in forge.open_pulls(repo, head)):
        raise invalid(message=f"A pull request already exists for {repo.split('/')[0]}:{head}.")
    if not forge.git(repo, "rev-list", "-1", f"refs/heads/{base}..refs/heads/{head}"):
        raise invalid(message=f"No commits between {base} and {head}")
    if draft and not forge.drafts:
        raise invalid(message=NO_DRAFTS)
    return forge.add_pull(repo, head=head, draft=draft, **fields(body))


def node_id(pull: Pull) -> str:
    return f"PR_{id_of(pull.repo)}_{pull.number}"


def rest_pull(forge: Forge, pull: Pull) -> Json:
    return {
        "id": 5000 + pull.number,
        "node_id": node_id(pull),
        "number": pull.number,
        "html_url": f"{forge.url}/{pull.repo}/pull/{pull.number}",
        "title": pull.title,
        "body": pull.body,
        "draft": pull.draft,
        "state": pull.state,
        "user": github_review.user(pull.author),
        "head": {
            "ref": pull.head,
            "sha": forge.tip(pull.repo, pull.head),
            "repo": {"id": id_of("fork" if pull.from_fork else pull.repo)},
        },
        "base": {"ref": pull.base, "repo": {"id": id_of(pull.repo)}},
    }


def connection(nodes: list[Json]) -> Json:
    return {"nodes": nodes, "totalCount": len(nodes), "pageInfo": {"hasNextPage": False}}


def pull_node(forge: Forge, pull: Pull) -> Json:
    check = {"__typename": "CheckRun", "name": "test"} | {k: v.upper() for k, v in PASSED.items()}
    commit = {"commit": {"statusCheckRollup": {"contexts": connection([check])}}}
    comments = [{"author": {"login": c.author}, "body": c.body} for c in pull.comments]
    threads = [
        {"isResolved": c.resolved, "comments": connection([{"fullDatabaseId": str(c.id)}])}
        for c in pull.comments
        if c.kind == "inline" and c.reply_to is None
    ]
    return {
        "__typename": "PullRequest",
        "id": node_id(pull),
        "number": pull.number,
        "url": f"{forge.url}/{pull.repo}/pull/{pull.number}",
        "title": pull.title,
        "body": pull.body,
        "state": pull.state.upper(),
        "isDraft": pull.draft,
        "isCrossRepository": pull.from_fork,
        "headRefName": pull.head,
        "baseRefName": pull.base,
        "commits": connection([commit]),
        "comments": connection(comments),
        "reviewThreads": connection(threads),
    }


def repository_node(forge: Forge, repo: str) -> Json:
    forge.require_repo(repo)
    owner, name = repo.split("/")
    issue = {"__typename": "Issue", "id": "I_900", "number": 900, "title": "An issue"}

    def by_number(arguments: Json) -> Json:
        number = arguments["number"]
        return issue if number == 900 else pull_node(forge, forge.pull(repo, number))

    def pull_requests(arguments: Json) -> Json:
        head = arguments.get("headRefName")
        pulls = [pull for pull in forge.pulls_of(repo) if head in (None, pull.head)]
        return connection([pull_node(forge, pull) for pull in pulls])

    return {
        "id": f"R_{repo}",
        "name": name,
        "owner": {"login": owner},
        "viewerPermission": "ADMIN",
        "hasIssuesEnabled": True,
        "defaultBranchRef": {"name": forge.git(repo, "symbolic-ref", "--short", "HEAD")},
        "issues": connection([issue]),
        "issueOrPullRequest": by_number,
        "pullRequest": by_number,
        "pullRequests": pull_requests,
    }


def answer_graphql(forge: Forge, body: Json) -> Response:
    def pull_by_id(wanted: str) -> Pull:
        for pull in forge.pulls:
            if node_id(pull) == wanted:
                return pull
        raise HttpError(404, f"Could not resolve to a node with the global id of '{wanted}'")

    def mutation(change: Callable[[Json], Pull]) -> Callable[[Json], Json]:
        return lambda arguments: {"pullRequest": pull_node(forge, change(arguments["input"]))}

    def create_pull(given: Json) -> Pull:
        sides = {"head": given["headRefName"], "base": given["baseRefName"]}
        return create(forge, given["repositoryId"].removeprefix("R_"), given | sides)

    def update(given: Json, **changes: Any) -> Pull:
        if changes.get("draft") and not forge.drafts:
            raise HttpError(422, NO_DRAFTS)
        pull = pull_by_id(given["pullRequestId"])
        vars(pull).update(fields(given) | changes)
        return pull

    def add_comment(given: Json) -> Pull:
        pull = pull_by_id(given["subjectId"])
        pull.add_comment(given["body"])
        return pull

    root = {
        "viewer": {"login": TOKEN_OWNER},
        "repository": lambda given: repository_node(forge, f"{given['owner']}/{given['name']}"),
        "node": lambda given: pull_node(forge, pull_by_id(given["id"])),
        "createPullRequest": mutation(create_pull),
        "updatePullRequest": mutation(update),
        "convertPullRequestToDraft": mutation(lambda given: update(given, draft=True)),
        "markPullRequestReadyForReview": mutation(lambda given: update(given, draft=False)),
        "addComment": mutation(add_comment),
    }
    try:
        return Response({"data": graphql.execute(body, root)})
    except HttpError as failed:
        kind = "NOT_FOUND" if failed.answer.status == 404 else "UNPROCESSABLE"
        error = failed.answer.body.get("errors", [failed.answer.body])[0]
        return Response({"data": None, "errors": [{"type": kind, "message": error.get("message")}]})
