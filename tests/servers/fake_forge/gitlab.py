"""GitLab's merge requests, notes and members, after its REST API's documentation."""

from __future__ import annotations

import re
from urllib.parse import unquote

from .state import TOKEN_OWNER, Comment, Forge, HttpError, Json, Pull, Request, Response, id_of

ACCESS_LEVELS = {"read": 20, "write": 30, "admin": 50}
DRAFT_TITLE = re.compile(r"\[draft\]|\(draft\)|draft:", re.IGNORECASE)


def answer(forge: Forge, request: Request) -> Response:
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
        case "PUT", "merge_requests", number:
            pull = forge.pull(repo, number)
            vars(pull).update(fields(request.body))
            return Response(merge_request(forge, pull))
        case "GET", "merge_requests", number, "notes":
            notes = [note(comment) for comment in forge.pull(repo, number).comments]
            return request.page_of(notes if request.query.get("sort") == "asc" else notes[::-1])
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
        "source_branch": pull.head,
        "target_branch": pull.base,
        "source_project_id": id_of("fork" if pull.from_fork else pull.repo),
        "target_project_id": id_of(pull.repo),
    }


def user(name: str) -> Json:
    return {"id": id_of(name), "username": name, "state": "active"}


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
