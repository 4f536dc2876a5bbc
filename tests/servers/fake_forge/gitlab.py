"""GitLab's merge requests, discussions, members and statuses, after its API's documentation."""

from __future__ import annotations

import re
from urllib.parse import unquote

from .state import TOKEN_OWNER, Comment, Forge, HttpError, Json, Pull, Request, Response, id_of

ACCESS_LEVELS = {"read": 20, "write": 30, "admin": 50}
DRAFT_TITLE = re.compile(r"\[draft\]|\(draft\)|draft:", re.IGNORECASE)


def answer(forge: Forge, request: Request) -> Response:
    match request.path.split("/")[3:]:
        case ["user"]:
            return Response(user(TOKEN_OWNER))
        case ["users"]:
            name = request.query["username"]
            return Response([user(name)] if forge.role(name) else [])
        case ["groups", group, "members"]:
            if (members := forge.teams.get(unquote(group))) is None:
                raise HttpError(404, "404 Group Not Found")
            return request.page_of([user(name) for name in members])
    project, *route = request.path.removeprefix("/api/v4/projects/").split("/")
    repo = unquote(project)
    forge.require_repo(repo)
    match request.method, *route:
        case "GET", "merge_requests":
            found = [merge_request(forge, pull) for pull in forge.pulls_of(repo)]
            for key in request.query.keys() & {"state", "source_branch", "target_branch"}:
                found = [item for item in found if item[key] == request.query[key]]
            return request.page_of(found[::-1])
        case "POST", "merge_requests":
            return Response(merge_request(forge, create(forge, repo, request.body)), 201)
        case "GET" | "PUT", "merge_requests", number:
            pull = forge.pull(repo, number)
            vars(pull).update(fields(request.body))
            pull.labels += filter(None, request.body.get("add_labels", "").split(","))
            if (ids := request.body.get("reviewer_ids")) is not None:
                pull.reviewers = [name for name in forge.roles if id_of(name) in ids]
            return Response(merge_request(forge, pull))
        case "GET", "merge_requests", number, "discussions":
            return request.page_of(discussions(forge.pull(repo, number)))
        case "POST", "merge_requests", number, "notes":
            return Response(note(forge.pull(repo, number).add_comment(request.body["body"])), 201)
        case "POST", "merge_requests", number, "discussions", thread, "notes":
            pull = forge.pull(repo, number)
            first = pull.first_of_thread(thread.removeprefix("d"))
            return Response(note(pull.add_comment(request.body["body"], reply_to=first.id)), 201)
        case "GET", "repository", "commits", _, "statuses":
            return request.page_of([status(check) for check in forge.checks])
        case "GET", "members", "all", user_id:
            for name in (TOKEN_OWNER, *forge.roles):
                if str(id_of(name)) == user_id:
                    level = ACCESS_LEVELS[forge.role(name) or ""]
                    return Response(user(name) | {"access_level": level})
    raise HttpError(404, "404 Not found")


def fields(body: Json) -> Json:
    names = {"title": "title", "description": "body", "target_branch": "base"}
    changes = {ours: body[theirs] for theirs, ours in names.items() if theirs in body}
    if "title" in body:
        if len(body["title"]) > 255:
            raise HttpError(400, {"title": ["is too long (maximum is 255 characters)"]})
        changes["draft"] = bool(DRAFT_TITLE.match(body["title"]))
    if len(body.get("description", "").encode()) > 1 << 20:
        raise HttpError(400, {"description": ["is too long"]})
    return changes


def create(forge: Forge, repo: str, body: Json) -> Pull:
    head = body["source_branch"]
    if not forge.tip(repo, head):
        raise HttpError(400, {"source_branch": ["does not exist"]})
    for other in forge.open_pulls(repo, head):
        if other.base == body["target_branch"]:
            clash = "Another open merge request already exists for this source branch"
            raise HttpError(409, [f"{clash}: !{other.number}"])
    return forge.add_pull(repo, head=head, **fields(body))


def merge_request(forge: Forge, pull: Pull) -> Json:
    return {
        "id": 5000 + pull.number,
        "iid": pull.number,
        "web_url": f"{forge.url}/{pull.repo}/-/merge_requests/{pull.number}",
        "title": pull.title,
        "description": pull.body,
        "draft": pull.draft,
        "state": "opened" if pull.state == "open" else pull.state,
        "author": user(pull.author),
        "labels": pull.labels,
        "reviewers": [user(name) for name in pull.reviewers],
        "sha": forge.tip(pull.repo, pull.head),
        "source_branch": pull.head,
        "target_branch": pull.base,
        "source_project_id": id_of("fork" if pull.from_fork else pull.repo),
        "target_project_id": id_of(pull.repo),
    }


def user(name: str) -> Json:
    return {"id": id_of(name), "username": name, "state": "active"}


def status(check: Json) -> Json:
    return {
        "name": check["name"],
        "status": "success" if check["passed"] else "failed",
        "description": check["summary"],
        "target_url": None,
        "allow_failure": False,
    }


def discussions(pull: Pull) -> list[Json]:
    threads: dict[int, list[Comment]] = {}
    for comment in pull.comments:
        threads.setdefault(comment.reply_to or comment.id, []).append(comment)
    return [
        {"id": f"d{first}", "notes": [note(it) | {"resolved": thread[0].resolved} for it in thread]}
        for first, thread in threads.items()
    ]


def note(comment: Comment) -> Json:
    position = {"new_path": comment.path, "new_line": comment.line, "old_line": None}
    return {
        "id": comment.id,
        "author": user(comment.author),
        "body": comment.body,
        "created_at": comment.time,
        "system": comment.kind == "system",
        "internal": comment.kind == "internal",
    } | ({"position": position} if comment.kind == "inline" else {})
