"""Who may do what on the fake forge, and where its repositories are.

It stands before both APIs and git, after the forges' documentation and their users' reports.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote, urlencode

from . import forks
from .github_app import INSTALLATION_ID, SLUG, App, has
from .state import TOKEN_OWNER, Forge, HttpError, Json, Request, Response, id_of

GIT_PATH = re.compile(r"/(.+?)(\.git)?(/info/refs|/git-(?:upload|receive)-pack)")


@dataclass
class Access:
    kind: str = ""  # The forge that it shows itself to be without a token: github or gitlab.
    sub_path: str = ""  # Where it is served, as in /gitlab.
    is_reader: bool = False  # The token's user may push only to their fork.
    push_denial: str = ""  # What a push is refused with.
    pull_refusal: tuple[int, str] | None = None  # What a new pull request is refused with.
    scopes: str | None = None  # Those of a classic GitHub token.
    facts: Json = field(default_factory=dict)  # Further fields of every repository.
    renamed: dict[str, str] = field(default_factory=dict)  # Old paths, and the new ones.
    app: App = field(default_factory=App)

    def admit(self, forge: Forge, request: Request, token: str) -> Request | Response:
        """Returns the answer, or else the request as the API or git is to see it."""
        if not request.path.startswith(f"{self.sub_path}/"):
            raise HttpError(404, "Not Found")
        request = replace(request, path=request.path.removeprefix(self.sub_path))
        is_for_app = re.fullmatch(r"/api/v3/(app/.*|.*/installation)", request.path)
        if is_for_app:
            self.app.authenticate(token)
        elif token != forge.token and not self.app.grant_of(token):
            return self.unauthorized(request)
        grant = self.app.grant_of(token)
        if request.path.startswith("/api/v4/"):
            return self.admit_gitlab(forge, request)
        if request.path.startswith("/api/"):
            return self.admit_github(forge, request, grant)
        return self.admit_git(request, grant)

    def unauthorized(self, request: Request) -> Response:
        headers = {"WWW-Authenticate": 'Basic realm="forge"'}
        if self.kind == "github":
            headers["X-GitHub-Enterprise-Version"] = "3.19.0"
        is_gitlab = self.kind == "gitlab" and request.path.startswith("/api/v4/")
        return Response(
            {"message": "401 Unauthorized" if is_gitlab else "Bad credentials"}, 401, headers
        )

    def redirect(self, status: int, path: str, request: Request) -> Response:
        target = f"{self.sub_path}{path}?{urlencode(request.query)}".rstrip("?")
        return Response({"message": "Moved Permanently"}, status, {"Location": target})

    def admit_git(self, request: Request, grant: Json | None) -> Request | Response:
        if not (parts := GIT_PATH.fullmatch(unquote(request.path))):
            return request
        repo, suffix, rest = parts.groups()
        if repo in self.renamed or not suffix:
            return self.redirect(301, f"/{self.renamed.get(repo, repo)}.git{rest}", request)
        if grant and repo not in grant["repos"]:
            return Response(b"Repository not found.", 404, {"Content-Type": "text/plain"})
        denial = self.push_denial
        if self.is_reader and repo != forks.fork_of(repo):
            denial = f"Permission to {repo}.git denied to {TOKEN_OWNER}."
        if grant and not has(grant["permissions"], "contents", "write"):
            denial = "Write access to repository not granted."
        if denial and "git-receive-pack" in (rest[1:], request.query.get("service")):
            return Response(denial.encode(), 403, {"Content-Type": "text/plain"})
        return request

    def admit_github(
        self, forge: Forge, request: Request, grant: Json | None
    ) -> Request | Response:
        match [unquote(segment) for segment in request.path.split("/")[3:]]:
            case ["app", "installations", number, "access_tokens"] if number == str(
                INSTALLATION_ID
            ):
                return self.app.issue(request.body)
            case ["users", name] if name == f"{SLUG}[bot]":
                return Response({"id": id_of(name), "login": name})
            case ["user"] if grant:
                raise HttpError(403, "Resource not accessible by integration")
            case ["repos", owner, name, *route]:
                repo = f"{owner}/{name}"
            case ["repositories", number, *route]:
                repo = forge.named(int(number))
            case _:
                return request
        if repo in self.renamed:
            path = "/".join(["/api/v3/repositories", str(id_of(self.renamed[repo])), *route])
            return self.redirect(301 if request.method == "GET" else 307, path, request)
        if grant and repo not in grant["repos"]:
            raise HttpError(404, "Not Found")
        forge.require_repo(repo)
        match request.method, *route:
            case ("GET",):
                permissions = {"pull": not grant, "push": not (grant or self.is_reader)}
                facts = {"id": id_of(repo), "node_id": f"R_{repo}", "full_name": repo}
                facts |= {"default_branch": forge.git(repo, "symbolic-ref", "--short", "HEAD")}
                headers = {} if self.scopes is None else {"X-OAuth-Scopes": self.scopes}
                return Response(facts | {"permissions": permissions} | self.facts, 200, headers)
            case "GET", "installation":
                return self.app.installation(repo)
            case "POST", "pulls" if grant and not has(
                grant["permissions"], "pull_requests", "write"
            ):
                raise HttpError(403, "Resource not accessible by integration")
            case "POST", "pulls" if self.pull_refusal:
                raise HttpError(*self.pull_refusal)
        path = "/".join(["/api/v3/repos", repo, *map(quote, route)])
        return forks.answer_github(forge, request, repo, route) or replace(request, path=path)

    def admit_gitlab(self, forge: Forge, request: Request) -> Request | Response:
        if not request.path.startswith("/api/v4/projects/"):
            return request
        project, *route = request.path.split("/")[4:]
        repo = forge.named(int(project)) if project.isdigit() else unquote(project)
        if repo in self.renamed and request.method != "GET":
            raise HttpError(405, "Non GET methods are not allowed for moved projects")
        if repo in self.renamed:
            path = "/".join(["/api/v4/projects", str(id_of(self.renamed[repo])), *route])
            return self.redirect(301, path, request)
        forge.require_repo(repo)
        match request.method, *route:
            case ("GET",):
                return Response({"id": id_of(repo), "path_with_namespace": repo} | self.facts)
            case "POST", "merge_requests" if self.pull_refusal:
                raise HttpError(*self.pull_refusal)
        path = "/".join(["/api/v4/projects", quote(repo, safe=""), *route])
        return forks.answer_gitlab(forge, request, repo, route) or replace(request, path=path)
