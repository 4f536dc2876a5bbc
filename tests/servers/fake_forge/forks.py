"""The fork of the token's user, and the pull requests that come from it."""

from __future__ import annotations

from . import github, gitlab
from .state import TOKEN_OWNER, Forge, HttpError, Json, Pull, Request, Response, id_of

# Both APIs give this as the repository of a pull request that is `from_fork`.
FORK_ID = id_of("fork")


def fork_of(repo: str) -> str:
    return f"{TOKEN_OWNER}/{repo.rpartition('/')[2]}"


def exists(forge: Forge, repo: str) -> bool:
    return (forge.repos / f"{fork_of(repo)}.git").is_dir()


def make(forge: Forge, repo: str) -> None:
    paths = [str(forge.repos / f"{name}.git") for name in (repo, fork_of(repo))]
    forge.git(repo, "clone", "--bare", *paths)


def open_pull(forge: Forge, repo: str, head: str, fields: Json) -> Pull:
    if not forge.tip(fork_of(repo), head):
        raise HttpError(422, "the fork has no such branch")
    return forge.add_pull(repo, head=head, from_fork=True, **fields)


def answer_github(forge: Forge, request: Request, repo: str, route: list[str]) -> Response | None:
    owner, _, branch = (request.query | request.body).get("head", "").partition(":")
    match request.method, *route:
        case "POST", "forks":
            make(forge, repo)
            return Response({"id": FORK_ID, "full_name": fork_of(repo)}, 202)
        case "POST", "pulls" if owner == TOKEN_OWNER and branch:
            pull = open_pull(forge, repo, branch, github.fields(request.body))
            return Response(github.rest_pull(forge, pull), 201)
        case "GET", "pulls" if branch and owner != repo.partition("/")[0]:
            pulls = [p for p in forge.pulls_of(repo) if p.from_fork and p.head == branch]
            return request.page_of(
                [github.rest_pull(forge, p) for p in pulls if owner == TOKEN_OWNER]
            )
    return None


def answer_gitlab(forge: Forge, request: Request, repo: str, route: list[str]) -> Response | None:
    project = {"id": FORK_ID, "path_with_namespace": fork_of(repo), "namespace": {"kind": "user"}}
    match request.method, *route:
        case "GET", "forks":
            return request.page_of([project] if exists(forge, repo) else [])
        case "POST", "fork" if exists(forge, repo):
            raise HttpError(409, {"name": ["has already been taken"]})
        case "POST", "fork":
            make(forge, repo)
            return Response(project, 201)
        case "POST", "merge_requests" if "target_project_id" in request.body:
            parent = forge.named(request.body["target_project_id"])
            if repo != fork_of(parent):
                raise HttpError(422, ["Source project is not a fork of the target project"])
            fields = gitlab.fields(request.body)
            pull = open_pull(forge, parent, request.body["source_branch"], fields)
            return Response(gitlab.merge_request(forge, pull), 201)
    return None
