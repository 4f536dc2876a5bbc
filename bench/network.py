"""Downloads and `npm ci` through the proxy, beside the same outside, from servers on loopback."""

from __future__ import annotations

import base64
import json
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from rig import Rig, Row, medians, within

PACKAGES = ["eslint@9.17.0", "express@4.21.2", "jest@29.7.0", "typescript@5.7.2"]
NPM_FLAGS = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]


class Files(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def copyfile(self, source: Any, outputfile: Any) -> None:
        self.connection.sendfile(source)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    """Serves a folder, and gives its HOST:PORT."""
    with Server(("127.0.0.1", 0), partial(Files, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def measure(rig: Rig) -> Iterator[Row]:
    yield download(rig)
    yield npm_ci(rig)


def download(rig: Rig) -> Row:
    (rig.root / "big").write_bytes(os.urandom(1 << 20) * 1024)
    os.sync()
    with serving(rig.root) as site:
        inside = [str(rig.binary), "exec", rig.stowbox("create", "--allow", site), "--"]
        curl = ["curl", "-sf", "-o", "/dev/null", f"http://{site}/big"]
        # As with HTTPS, the client asks the proxy for a tunnel.
        tunnelled = rig.timer(*inside, *curl, "--proxytunnel", "--noproxy", "")
        ours, theirs = medians(7, tunnelled, rig.timer(*curl))
    return within("Download 1 GiB through the proxy", ours, "direct", theirs, 2)


def npm_ci(rig: Rig) -> Row:
    source = rig.cache / "npm-ci"
    if not (source / "package-lock.json").exists():
        source.mkdir(exist_ok=True)
        install = ["npm", "install", "--prefix", ".", "--cache", "cache", *NPM_FLAGS, *PACKAGES]
        subprocess.run(install, cwd=source, check=True, stdout=subprocess.DEVNULL)

    with serving(source / "cache/_cacache/content-v2") as site:
        sandbox = rig.stowbox("create", "-w", "npm", "--allow", site)
        inside, outside = rig.state / "workspaces/npm/project", rig.root / "outside"
        outside.mkdir()
        for project in (inside, outside):
            (project / "package.json").write_bytes((source / "package.json").read_bytes())
            (project / "package-lock.json").write_text(lock_for(source, site))

        def clear(project: Path) -> None:
            rig.clear(project / "node_modules", project / "cache")

        command = " ".join(["exec npm ci --cache cache", *NPM_FLAGS])
        in_sandbox = [str(rig.binary), "exec", sandbox, "--", "sh", "-c", command]
        ours, theirs = medians(
            5,
            rig.timer(*in_sandbox, before=partial(clear, inside)),
            rig.timer("sh", "-c", f"cd outside; {command}", before=partial(clear, outside)),
        )
    return within("`npm ci` with an empty cache", ours, "outside", theirs, 1.15)


def lock_for(source: Path, site: str) -> str:
    """Points each package at its tarball in npm's cache, where its hash is its name."""
    lock = json.loads((source / "package-lock.json").read_text())
    for package in lock["packages"].values():
        if "integrity" in package:
            kind, encoded = package["integrity"].split("-")
            digest = base64.b64decode(encoded).hex()
            package["resolved"] = f"http://{site}/{kind}/{digest[:2]}/{digest[2:4]}/{digest[4:]}"
    return json.dumps(lock)
