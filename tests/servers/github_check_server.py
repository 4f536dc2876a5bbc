#!/usr/bin/env python3
"""Checks exchanges with the fake GitHub against GitHub's own descriptions of its APIs.

POST /   Takes `method`, `target`, `request`, `status` and `answer`, and lists what is wrong.
"""

from __future__ import annotations

import argparse
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from github_check.graphql_api import GraphqlApi
from github_check.rest_api import RestApi


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, rest: list[RestApi], graphql: GraphqlApi) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.rest, self.graphql = rest, graphql

    def check(self, method: str, target: str, request: Any, status: int, answer: Any) -> list[str]:
        if target == "/api/graphql":
            return self.graphql.check(request, answer)
        target = target.removeprefix("/api/v3")
        # The fake stands for both products, except where it says which one it is.
        apis = [api for api in self.rest if target not in ("/", "/meta") or "ghes" in api.name]
        return [
            f"{api.name}: {fault}"
            for api in apis
            for fault in api.check(method, target, request, status, answer)
        ]


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        self.reply([])

    def do_POST(self) -> None:
        exchange = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(self.server.check(**exchange))

    def reply(self, faults: list[str]) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(faults).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests off stderr."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--graphql", type=Path, required=True, help="the GraphQL schema")
    parser.add_argument("openapi", type=Path, nargs="+", help="the OpenAPI descriptions")
    options = parser.parse_args()
    rest = [RestApi(path) for path in options.openapi]
    with Server(options.port, rest, GraphqlApi(options.graphql)) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
