"""What GitHub keeps around a pull request: comments, labels, reviewers and checks."""

from __future__ import annotations

from .state import Comment, Forge, HttpError, Json, Pull, Request, Response, id_of

COMMENT_KINDS = {
    ("issues", "comments"): {"conversation"},
    ("pulls", "reviews"): {"review", "pending"},
    ("pulls", "comments"): {"inline"},
}
NO_COLLABORATOR = "Reviews may only be requested from collaborators."


def answer(forge: Forge, request: Request, repo: str, route: list[str]) -> Response:
    match request.method, *route:
        case "GET", group, number, listing if (group, listing) in COMMENT_KINDS:
            kinds, pull = COMMENT_KINDS[group, listing], forge.pull(repo, number)
            listed = [comment(forge, pull, it) for it in pull.comments if it.kind in kinds]
            return request.page_of(listed)
        case "POST", "issues", number, "comments":
            pull = forge.pull(repo, number)
            return Response(comment(forge, pull, pull.add_comment(request.body["body"])), 201)
        case "POST", "pulls", number, "comments", thread, "replies":
            pull = forge.pull(repo, number)
            first = pull.first_of_thread(thread)
            place = {"kind": "inline", "path": first.path, "line": first.line, "reply_to": first.id}
            reply = pull.add_comment(request.body["body"], **place)
            return Response(comment(forge, pull, reply), 201)
        case "POST", "issues", number, "labels":
            pull = forge.pull(repo, number)
            pull.labels += [name for name in request.body["labels"] if name not in pull.labels]
            return Response([{"name": name} for name in pull.labels])
        case "POST", "pulls", number, "requested_reviewers":
            return Response(request_review(forge, forge.pull(repo, number), request.body), 201)
        case "GET", "commits", _, "check-runs":
            runs = [check_run(n, it) for n, it in enumerate(forge.checks) if "annotation" in it]
            return Response({"total_count": len(runs), "check_runs": runs})
        case "GET", "check-runs", number, "annotations":
            message = forge.checks[int(number)]["annotation"]
            place = {"path": "README.md", "start_line": 1}
            return Response([place | {"annotation_level": "failure", "message": message}])
        case "GET", "commits", _, "status":
            statuses = [status(it) for it in forge.checks if "annotation" not in it]
            return Response({"statuses": statuses})
    raise HttpError(404, "Not Found")


def user(name: str) -> Json:
    return {"id": id_of(name), "login": name}


def comment(forge: Forge, pull: Pull, given: Comment) -> Json:
    place = {"path": given.path, "line": given.line, "in_reply_to_id": given.reply_to}
    details: dict[str, Json] = {
        "conversation": {"created_at": given.time},
        "inline": {"created_at": given.time} | {k: v for k, v in place.items() if v is not None},
        "review": {"state": "COMMENTED", "submitted_at": given.time},
        "pending": {"state": "PENDING"},
    }
    return details[given.kind] | {
        "id": given.id,
        "user": user(given.author),
        "author_association": "OWNER" if pull.repo.startswith(f"{given.author}/") else "NONE",
        "body": given.body,
        "html_url": f"{forge.url}/{pull.repo}/pull/{pull.number}#issuecomment-{given.id}",
    }


def request_review(forge: Forge, pull: Pull, body: Json) -> Json:
    users = body.get("reviewers", [])
    teams = [f"{pull.repo.split('/')[0]}/{slug}" for slug in body.get("team_reviewers", [])]
    if pull.author in users:
        raise HttpError(422, "Review cannot be requested from pull request author.")
    if not all(map(forge.role, users)) or not forge.teams.keys() >= set(teams):
        raise HttpError(422, NO_COLLABORATOR)
    pull.reviewers += [name for name in users + teams if name not in pull.reviewers]
    return {
        "requested_reviewers": [user(name) for name in pull.reviewers if "/" not in name],
        "requested_teams": [{"slug": name.split("/")[1]} for name in pull.reviewers if "/" in name],
    }


def check_run(number: int, check: Json) -> Json:
    return {
        "id": number,
        "name": check["name"],
        "conclusion": "success" if check["passed"] else "failure",
        "html_url": None,
        "output": {"title": None, "summary": check["summary"], "annotations_count": 1},
    }


def status(check: Json) -> Json:
    state = "success" if check["passed"] else "failure"
    return {"context": check["name"], "state": state, "description": check["summary"]}
