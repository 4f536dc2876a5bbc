"""A sandbox and its first command over HTTP, beside bubblewrap."""

from __future__ import annotations

import http.client
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rig import Rig, Row, medians, within
from sandboxes import BWRAP


@dataclass(frozen=True)
class Server:
    url: str
    token: str
    pid: int

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.url.removeprefix("http://"))


@contextmanager
def serving(rig: Rig) -> Iterator[Server]:
    token = rig.stowbox("token", "create", f"bench-{time.time_ns()}", "--e2b")
    argv = [str(rig.binary), "serve", "--quiet", "--json", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(argv, env=rig.env, cwd=rig.root, stdout=subprocess.PIPE) as process:
        try:
            greeting = json.loads(process.stdout.readline() if process.stdout else "")
            yield Server(greeting["url"], token, process.pid)
        finally:
            process.terminate()


def measure(rig: Rig) -> Iterator[Row]:
    with serving(rig) as server:
        connection = server.connect()

        def call(method: str, path: str, body: object = None) -> Any:
            headers = {"Authorization": f"Bearer {server.token}"}
            connection.request(method, f"/api/v1{path}", json.dumps(body), headers)
            response = connection.getresponse()
            answer = json.load(response)
            if response.status >= 300:
                raise RuntimeError(answer)
            return answer

        def create_and_run() -> float:
            start = time.perf_counter()
            path = f"/sandboxes/{call('POST', '/sandboxes')['id']}"
            exit_code = call("POST", f"{path}/exec", {"command": ["true"]})["exit_code"]
            elapsed = time.perf_counter() - start
            call("DELETE", path)
            if exit_code != 0:
                raise RuntimeError(f"`true` gave {exit_code}")
            return elapsed

        ours, theirs = medians(200, create_and_run, rig.timer(*BWRAP, "true"))
        yield within("Create and a first command, over REST", ours, "bwrap", theirs, 4)
