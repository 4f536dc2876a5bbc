"""The fake forge's state, which both of its APIs share."""

from __future__ import annotations

import itertools
import os
import subprocess
import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.message import Message
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

Json = dict[str, Any]

TOKEN_OWNER = "stowbox"
COMMENT_IDS = itertools.count(1000)


@dataclass(frozen=True)
class Response:
    body: Any  # Bytes are sent as they are, anything else as JSON.
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class HttpError(Exception):
    def __init__(self, status: int, message: Any, **more: Any) -> None:
        self.answer = Response({"message": message, **more}, status)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: Json
    headers: Message

    def page_of(self, items: list[Json]) -> Response:
        size = min(int(self.query.get("per_page", 20)), 100)
        number = int(self.query.get("page", 1))
        headers = {}
        if number * size < len(items):
            query = urlencode(self.query | {"page": str(number + 1)})
            headers["Link"] = f'<http://{self.headers["Host"]}{self.path}?{query}>; rel="next"'
        return Response(items[(number - 1) * size : number * size], headers=headers)


@dataclass
class Comment:
    author: str
    body: str
    kind: str = "conversation"  # Or: review, pending, inline; on GitLab, system or internal.
    path: str | None = None
    line: int | None = None
    reply_to: int | None = None  # The id of the first comment of its thread.
    resolved: bool = False  # Of a thread's first comment.
    id: int = field(default_factory=lambda: next(COMMENT_IDS))
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat())


@dataclass
class Pull:
    repo: str
    number: int
    head: str
    base: str
    title: str = ""
    body: str = ""
    draft: bool = False
    state: str = "open"
    from_fork: bool = False
    author: str = TOKEN_OWNER
    labels: list[str] = field(default_factory=list)
    reviewers: list[str] = field(default_factory=list)  # A team is written ORG/NAME.
    comments: list[Comment] = field(default_factory=list)

    def add_comment(self, body: str, **fields: Any) -> Comment:
        """Adds a comment by the token's owner."""
        self.comments.append(Comment(TOKEN_OWNER, body, **fields))
        return self.comments[-1]

    def first_of_thread(self, comment_id: str) -> Comment:
        for comment in self.comments:
            if str(comment.id) == comment_id and comment.reply_to is None:
                return comment
        raise HttpError(404, "Not Found")


def id_of(name: str) -> int:
    """A stable number for a user or a repository."""
    return zlib.crc32(name.encode())


@dataclass
class Forge:
    repos: Path
    token: str
    url: str
    drafts: bool = True
    roles: dict[str, str] = field(default_factory=dict)  # User name to read, write or admin.
    teams: dict[str, list[str]] = field(default_factory=dict)  # Team name to members.
    # Of every commit. Each has `name`, `passed`, `summary`, and `annotation` if it is a check run.
    checks: list[Json] = field(default_factory=list)
    pulls: list[Pull] = field(default_factory=list)

    def role(self, user: str) -> str | None:
        return "admin" if user == TOKEN_OWNER else self.roles.get(user)

    def require_repo(self, repo: str) -> None:
        if not (self.repos / f"{repo}.git").is_dir():
            raise HttpError(404, "Not Found")

    def named(self, repo_id: int) -> str:
        paths = (path.relative_to(self.repos) for path in self.repos.glob("*/*.git"))
        for repo in (str(path).removesuffix(".git") for path in paths):
            if id_of(repo) == repo_id:
                return repo
        raise HttpError(404, "Not Found")

    def pulls_of(self, repo: str) -> list[Pull]:
        return [pull for pull in self.pulls if pull.repo == repo]

    def open_pulls(self, repo: str, head: str) -> list[Pull]:
        """Returns the open pull requests from the repository's own branch `head`."""
        wanted = ("open", head, False)
        return [p for p in self.pulls_of(repo) if (p.state, p.head, p.from_fork) == wanted]

    def pull(self, repo: str, number: int | str) -> Pull:
        for pull in self.pulls_of(repo):
            if str(pull.number) == str(number):
                return pull
        raise HttpError(404, "Not Found")

    def add_pull(self, repo: str, **fields: Any) -> Pull:
        self.pulls.append(Pull(repo, len(self.pulls_of(repo)) + 1, **fields))
        return self.pulls[-1]

    def git(self, repo: str, *arguments: str) -> str:
        """Git's output, which is empty if it failed."""
        return subprocess.run(
            ["git", "--git-dir", self.repos / f"{repo}.git", *arguments],
            env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"},
            capture_output=True,
            text=True,
            check=False,
        ).stdout.strip()

    def tip(self, repo: str, branch: str) -> str:
        return self.git(repo, "rev-parse", "--verify", "--quiet", f"refs/heads/{branch}")
