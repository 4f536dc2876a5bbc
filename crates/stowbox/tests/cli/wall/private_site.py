"""An HTTPS site that answers only to a key: a git remote, a package index and an event stream.

Usage: private_site.py CERTIFICATE_AND_KEY KEY LOG. It logs the path of each request.
"""

import base64
import gzip
import io
import json
import ssl
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

IDENTITY, KEY, LOG = sys.argv[1:]
CREDENTIALS = {KEY, f"Bearer {KEY}", "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()}
released = threading.Event()


def wheel():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("dep.py", "print('installed')")
        files.writestr("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1")
        files.writestr("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        files.writestr("dep-1.dist-info/RECORD", "")
    return archive.getvalue()


CRATE = {"name": "dep", "vers": "1.2.3", "deps": [], "features": {}, "cksum": "0" * 64}
FILES = {
    "/repo.git/info/refs": b"1" * 40 + b"\trefs/heads/main\n",
    "/repo.git/HEAD": b"ref: refs/heads/main\n",
    "/dep-1-py3-none-any.whl": wheel(),
    "/config.json": b'{"dl": "/crates", "auth-required": true}',
    "/3/d/dep": json.dumps(CRATE).encode(),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path, _, query = self.path.partition("?")
        with open(LOG, "a", encoding="utf-8") as log:
            print(path, file=log)
        if self.headers["Authorization"] not in CREDENTIALS:
            self.reply(401, {"WWW-Authenticate": "Basic realm=site"}, b"wrong key\n")
        elif path == "/redirect":
            self.reply(302, {"Location": query}, b"")
        elif path == "/gzip":
            self.reply(200, {"Content-Encoding": "gzip"}, gzip.compress(f"<{KEY}>\n".encode()))
        elif path == "/events":
            self.stream_events()
        else:
            if path == "/release":
                released.set()
            self.reply(200, {}, FILES.get(path, b"welcome\n"))

    def reply(self, status, headers, body):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def stream_events(self):
        """Sends the second event only after a request for /release."""
        released.clear()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"b\r\ndata: one\n\n\r\n")
        released.wait()
        self.wfile.write(b"b\r\ndata: two\n\n\r\n0\r\n\r\n")


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(IDENTITY)
server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", server.server_port)
server.serve_forever()
