#!/usr/bin/env python3
"""A fake of the part of Resend's API that stowbox uses. Its one argument is the API key.

Tests steer it with POST /control: {"inbound": {ID: RAW}} adds received mail, and
{"refusals": [[STATUS, NAME]]} answers the next sends. The answer lists what was sent.
"""

from __future__ import annotations

import json
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
Response = tuple[int, Json | str]

LOCK = threading.Lock()
INBOUND: dict[str, str] = {}
REFUSALS: list[tuple[int, str]] = []
SENT: dict[str, Json] = {}  # By idempotency key.


def error(status: int, name: str) -> Response:
    return status, {"statusCode": status, "name": name, "message": name.replace("_", " ")}


def send(key: str, mail: Json) -> Response:
    if REFUSALS:
        return error(*REFUSALS.pop(0))
    if not all(mail.get(field) for field in ("from", "to", "subject", "text")):
        return error(422, "missing_required_field")
    if not 1 <= len(key) <= 256:
        return error(400, "invalid_idempotency_key")
    if SENT.setdefault(key, mail) != mail:
        return error(409, "invalid_idempotent_request")
    return 200, {"id": f"sent-{list(SENT).index(key)}"}


class Handler(BaseHTTPRequestHandler):
    def route(self, body: Json) -> Response:
        folder, _, name = self.path.rpartition("/")
        login = self.headers["Authorization"]
        if self.path == "/control":
            INBOUND.update(body.get("inbound", {}))
            REFUSALS.extend(body.get("refusals", []))
            return 200, {"sent": list(SENT.values())}
        if folder == "/download":
            return error(400, "the_key_leaked") if login else (200, INBOUND[name])
        if login != f"Bearer {sys.argv[1]}" or not self.headers["User-Agent"]:
            return error(403, "validation_error")
        if self.path == "/emails" and self.command == "POST":
            return send(self.headers.get("Idempotency-Key", ""), body)
        if folder == "/emails":
            return 200, {"id": name, "message_id": f"<{name}@resend.test>"}
        if folder == "/emails/receiving" and name in INBOUND:
            url = f"http://{self.headers['Host']}/download/{name}"
            return 200, {"id": name, "raw": {"download_url": url}}
        return error(404, "not_found")

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with LOCK:
            status, answer = self.route(body)
        content = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(f"listening {server.server_port}", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()
