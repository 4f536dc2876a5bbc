#!/usr/bin/env python3
"""A proxy for a registry on loopback. Prints `listening PORT`, then each layer's request.

It can ask for tokens and hand downloads to another origin, as public registries do, and misbehave.
"""

from __future__ import annotations

import argparse
import base64
import json
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TOKEN = "made-up-registry-token"
# Only the sample's first layer is larger.
LARGE = 100_000


class Handler(BaseHTTPRequestHandler):
    options: argparse.Namespace
    lock = threading.Lock()

    def do_GET(self) -> None:
        login, given = self.options.login, self.headers.get("Authorization")
        port = self.connection.getsockname()[1]
        if self.path.startswith("/token?"):
            is_known = given == f"Basic {base64.b64encode(login.encode()).decode()}"
            is_scoped = "service=gate&scope=repository%3Asample%3Apull" in self.path
            status = 200 if is_known and is_scoped else 401
            self.answer(status, {}, json.dumps({"token": TOKEN}).encode())
        elif self.path.startswith("/storage/"):
            if given:
                return self.answer(400, {}, b"the token has left its registry")
            self.relay(self.path.removeprefix("/storage"))
        elif login and given != f"Bearer {TOKEN}":
            challenge = f'Bearer realm="http://127.0.0.1:{port}/token",service="gate"'
            self.answer(401, {"WWW-Authenticate": challenge}, b"")
        elif login and "/blobs/" in self.path:
            self.answer(307, {"Location": f"http://localhost:{port}/storage{self.path}"}, b"")
        else:
            self.relay(self.path)

    def relay(self, path: str) -> None:
        upstream = HTTPConnection(self.options.upstream)
        upstream.request("GET", path, headers=dict(self.headers))
        response = upstream.getresponse()
        body = response.read()
        passed = {name: value for name, value in response.getheaders() if name.startswith("Cont")}
        fault = self.next_fault() if len(body) > LARGE else None
        if fault == "busy":
            return self.answer(503, {}, b"")
        if fault == "corrupt":
            body = body[:-1] + bytes([body[-1] ^ 1])
        elif fault:
            body = body[: len(body) // 2]
        self.answer(response.status, passed, body)
        if fault == "stall":
            print("stalled", flush=True)
            self.rfile.read()

    def next_fault(self) -> str | None:
        with self.lock:
            print("layer", self.headers.get("Range", "whole"), flush=True)
            return str(self.options.faults.pop(0)) if self.options.faults else None

    def answer(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", help="the real registry's address")
    parser.add_argument("faults", nargs="*", help="busy, cut, corrupt or stall, one a download")
    parser.add_argument("--login", help="the USER:PASSWORD that gets a token")
    Handler.options = parser.parse_args()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(f"listening {server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
