"""A registry that holds `pad` 1.0.0 for npm (in any scope), for Python and for Cargo.

usage: registry.py [TOKEN]

With a token, every request must carry it. GET /control/requests lists the requests since the last
such call, and GET /control/fail/STATUS/COUNT makes the next COUNT requests fail.
"""

import base64
import gzip
import hashlib
import io
import json
import sys
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

TOKEN = sys.argv[1] if len(sys.argv) > 1 else ""
WHEEL_NAME = "pad-1.0.0-py3-none-any.whl"

requests: list[str] = []
failures: list[int] = []


def tarball(folder: str, files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(buffer.getvalue(), mtime=0)


def npm(name: str, site: str, wants_tarball: bool) -> bytes:
    manifest = {"name": name, "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest), "index.js": "module.exports = 'padded'"}
    package = tarball("package", files)
    if wants_tarball:
        return package
    dist = {
        "tarball": f"{site}/npm/{name}/-/pad-1.0.0.tgz",
        "integrity": "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode(),
    }
    versions = {"1.0.0": {**manifest, "dist": dist}}
    times = {"1.0.0": "2020-01-01T00:00:00Z"}
    index = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions, "time": times}
    return json.dumps(index).encode()


def wheel() -> bytes:
    files = {
        "pad.py": "WORD = 'padded'\n",
        "pad-1.0.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: pad\nVersion: 1.0.0\n",
        "pad-1.0.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "pad-1.0.0.dist-info/RECORD": "pad.py,,\n",
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return buffer.getvalue()


def content(path: str, site: str) -> bytes | None:
    name, _, file = path.removeprefix("/npm/").partition("/-/")
    if path.startswith("/npm/") and name.split("/")[-1] == "pad":
        return npm(name, site, wants_tarball=bool(file))
    manifest = '[package]\nname = "pad"\nversion = "1.0.0"\n'
    crate = tarball("pad-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": ""})
    checksum = hashlib.sha256(crate).hexdigest()
    release = {"name": "pad", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    config = {"dl": f"{site}/crates", "auth-required": bool(TOKEN)}
    return {
        "/simple/pad/": f'<!DOCTYPE html><a href="/files/{WHEEL_NAME}">{WHEEL_NAME}</a>'.encode(),
        f"/files/{WHEEL_NAME}": wheel(),
        "/cargo/config.json": json.dumps(config).encode(),
        "/cargo/3/p/pad": json.dumps(release).encode(),
        "/crates/pad/1.0.0/download": crate,
    }.get(path)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, body = self.answer(unquote(self.path))
        self.send_response(status)
        is_page = body.startswith(b"<")
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_PUT(self) -> None:
        self.do_GET()

    def answer(self, path: str) -> tuple[int, bytes]:
        if path.startswith("/control/fail/"):
            status, count = map(int, path.split("/")[3:])
            failures[:] = [status] * count
            return 200, b"{}"
        if path == "/control/requests":
            listed = json.dumps(requests).encode()
            requests.clear()
            return 200, listed
        requests.append(f"{self.command} {path}")
        if failures:
            return failures.pop(), b"{}"
        basic = base64.b64encode(f"me:{TOKEN}".encode()).decode()
        logins = (TOKEN, f"Bearer {TOKEN}", f"Basic {basic}")
        if TOKEN and self.headers["Authorization"] not in logins:
            return 401, b"{}"
        body = content(path, f"http://{self.headers['Host']}")
        return (404, b"{}") if body is None else (200, body)


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print("listening", server.server_port)
server.serve_forever()
