#!/usr/bin/env python3
"""A fault-injecting proxy for an HTTP server on loopback. Prints `listening PORT`."""

from __future__ import annotations

import argparse
import re
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

HOP_HEADERS = {"connection", "content-length", "transfer-encoding"}


class Handler(BaseHTTPRequestHandler):
    options: argparse.Namespace
    lock = threading.Lock()

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.next_fault()
        if fault == "hang":
            self.rfile.read()
            return
        if fault == "throttle":
            return self.answer(429, [("Retry-After", "1")], b"")
        if fault == "slow":
            time.sleep(0.5)
        upstream = HTTPConnection("127.0.0.1", self.options.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        if fault != "lose":
            self.answer(response.status, response.getheaders(), response.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = relay

    def next_fault(self) -> str | None:
        options = self.options
        with self.lock:
            if options.count == 0 or not re.search(options.match, self.requestline):
                return None
            options.count -= 1
        print("fault", flush=True)
        return str(options.fault)

    def answer(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in HOP_HEADERS:
                self.send_header(name, value)
        stated = {name.lower(): value for name, value in headers}.get("content-length")
        self.send_header("Content-Length", stated or str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", type=int, help="the real server's port")
    parser.add_argument("fault", choices=["slow", "hang", "throttle", "lose"])
    parser.add_argument("match", help="a pattern for the request lines that it affects")
    parser.add_argument("count", type=int, help="how many requests it affects")
    Handler.options = parser.parse_args()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(f"listening {server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
