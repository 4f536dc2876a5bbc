#!/usr/bin/env python3
"""A fake of GitHub (/api/v3, /api/graphql) and GitLab (/api/v4), with git over HTTP.

It serves each bare repository REPOS/PATH.git at /PATH.git, and prints `listening PORT`.
Every request needs the token, but for these, with which a test steers it:

GET  /_fake/pulls     The pull requests, as in `fake_forge.state.Pull`.
GET  /_fake/requests  The `method`, `target` and `body` of each API request so far.
POST /_fake/pulls     Adds a `Pull`, or replaces the fields given of one with that number.
POST /_fake/comments  Adds a `Comment` to the pull request named by `repo` and `number`.
POST /_fake/settings  Sets fields of `fake_forge.state.Forge`, such as `token` or `roles`.
POST /_fake/access    Sets fields of `fake_forge.access.Access`, such as `renamed`.
POST /_fake/app       Sets fields of `fake_forge.github_app.App`, which a GET gives.
POST /_fake/fail      Replaces the planned failure with a `Failure`.

With --check, each exchange with the GitHub API is shown to github_check_server.py. Once one has a
fault, every request is refused with it, so that a client which ignores an error cannot hide it.
"""

from __future__ import annotations

import argparse
import base64
import json
import os
import re
import subprocess
import threading
from dataclasses import asdict, dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote
from urllib.request import ProxyHandler, build_opener

from fake_forge import github, gitlab
from fake_forge.access import Access
from fake_forge.state import Comment, Forge, HttpError, Json, Request, Response


@dataclass
class Failure:
    """A failure of the next `count` requests that have `match` in "METHOD TARGET"."""

    count: int = 1
    match: str = ""
    status: int = 500
    message: str = "planned failure"
    headers: dict[str, str] = field(default_factory=dict)
    drop: bool = False  # Carry the request out, then hang up without answering.


class Server(ThreadingHTTPServer):
    def __init__(self, port: int, repos: Path, token: str, check_url: str) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.forge = Forge(repos, token, f"http://127.0.0.1:{self.server_port}")
        self.access = Access()
        self.failure = Failure(count=0)
        self.requests: list[Json] = []
        self.lock = threading.Lock()
        self.check_url = check_url
        self.faults: list[str] = []

    def check(self, method: str, target: str, body: bytes, answer: Response) -> None:
        """Notes how an exchange departs from GitHub's descriptions of its APIs."""
        if not self.check_url or not target.startswith(("/api/v3", "/api/graphql")):
            return
        # GitHub's guide says that any route may redirect, to one with the repository's id. Its
        # description lists neither.
        if answer.status in (301, 307):
            return
        exchange = {
            "method": method,
            "target": re.sub(r"/repositories/\d+", "/repos/owner/name", target),
            "request": json.loads(body or b"null"),
            "status": answer.status,
            "answer": None if isinstance(answer.body, bytes) else answer.body,
        }
        try:
            opener = build_opener(ProxyHandler({}))
            faults = json.load(opener.open(self.check_url, json.dumps(exchange).encode()))
        except OSError as error:
            faults = [f"the check failed: {error}"]
        self.faults += [f"{method} {target}: {fault}" for fault in faults]

    def take_failure(self, request_line: str) -> Failure | None:
        with self.lock:
            if self.failure.count == 0 or self.failure.match not in request_line:
                return None
            self.failure.count -= 1
            return self.failure

    def control(self, route: str, body: Json) -> Any:
        match route:
            case "GET pulls":
                return [asdict(pull) for pull in self.forge.pulls]
            case "GET requests":
                return self.requests
            case "POST pulls" if "number" in body:
                vars(self.forge.pull(body["repo"], body["number"])).update(body)
            case "POST pulls":
                return asdict(self.forge.add_pull(**body))
            case "POST comments":
                pull = self.forge.pull(body.pop("repo"), body.pop("number"))
                pull.comments.append(Comment(**body))
            case "POST settings":
                vars(self.forge).update(body)
            case "POST access":
                vars(self.access).update(body)
            case "GET app":
                return asdict(self.access.app)
            case "POST app":
                vars(self.access.app).update(body)
            case "POST fail":
                self.failure = Failure(**body)
            case _:
                raise HttpError(404, "no such control")
        return {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def serve(self) -> None:
        body = self.read_body()
        failure = None
        if not self.path.startswith("/_fake/"):
            failure = self.server.take_failure(f"{self.command} {self.path}")
        if failure and not failure.drop:
            self.reply(Response({"message": failure.message}, failure.status, failure.headers))
            return
        try:
            answer = self.answer(body)
        except HttpError as failed:
            answer = failed.answer
        self.server.check(self.command, self.path, body, answer)
        if self.server.faults:
            answer = Response({"message": f"not GitHub's API: {self.server.faults}"}, 400)
        if failure:
            self.close_connection = True
        else:
            self.reply(answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def answer(self, body: bytes) -> Response:
        path, _, query = self.path.partition("?")
        if path.startswith("/_fake/"):
            route = f"{self.command} {path.removeprefix('/_fake/')}"
            with self.server.lock:
                return Response(self.server.control(route, json.loads(body or b"{}")))
        is_api = "/api/" in path
        fields = json.loads(body or b"{}") if is_api else {}
        request = Request(self.command, path, dict(parse_qsl(query)), fields, self.headers)
        with self.server.lock:
            if is_api and self.token():
                self.server.requests.append(
                    {"method": self.command, "target": self.path, "body": body.decode()}
                )
            admitted = self.server.access.admit(self.server.forge, request, self.token())
            if isinstance(admitted, Response):
                return admitted
            if is_api:
                api = gitlab if admitted.path.startswith("/api/v4/") else github
                answer: Response = api.answer(self.server.forge, admitted)
                return answer
        return self.run_git_backend(unquote(admitted.path), query, body)

    def token(self) -> str:
        scheme, _, credentials = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            return base64.b64decode(credentials).decode().partition(":")[2]
        return credentials or self.headers.get("PRIVATE-TOKEN", "")

    def run_git_backend(self, path: str, query: str, body: bytes) -> Response:
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_PROJECT_ROOT": str(self.server.forge.repos),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "token",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": str(len(body)),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, capture_output=True, check=False
        ).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        headers.pop("Content-Length", None)
        return Response(content, int(headers.pop("Status", "200")[:3]), headers)

    def read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def reply(self, answer: Response) -> None:
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        self.send_response(answer.status)
        for name, value in (headers | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests off stderr."""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repos", type=Path, required=True, help="folder of bare repositories")
    parser.add_argument("--token", required=True, help="the one token to accept")
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--check", default="", help="the URL of github_check_server.py")
    options = parser.parse_args()
    with Server(options.port, options.repos.resolve(), options.token, options.check) as server:
        print("listening", server.server_port, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
