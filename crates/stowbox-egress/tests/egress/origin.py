"""A web server for the proxy's tests, which can also play the host's own proxy.

Usage: origin.py ADDRESS LOG [CERTIFICATE_AND_KEY]. It prints its port, and logs each request
as a line of JSON.
"""

import gzip
import json
import shutil
import socket
import ssl
import sys
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

ADDRESS, LOG, *IDENTITY = sys.argv[1:]
released = threading.Event()
kept: list[bytes] = []


def gzipped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(wbits=31)
    for piece in pieces:
        yield packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH)
    yield packer.flush()


def held(first: bytes, second: bytes) -> Iterator[bytes]:
    """Sends the second part only after a request for /release."""
    yield first
    released.wait()
    yield second


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.record(body)
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        credential = self.headers.get("Authorization", "").encode()
        match url.path.split("/")[1]:
            case "echo":
                kept.append(credential)
                self.reply([b"<", *(bytes([byte]) for byte in credential), b">"])
            case "kept":
                self.reply(kept)
            case "big":
                self.reply([b"x" * (1 << 20)] * 8 + [credential])
            case "events":
                self.reply(held(b"data: one\n\n", b"data: " + credential + b"\n\n"))
            case "release":
                released.set()
                self.reply([])
            case "redirect":
                self.reply([], 302, Location=self.query["to"])
            case "private.git" if not credential:
                self.reply([], 401, **{"WWW-Authenticate": "Basic realm=git"})
            case "private.git":
                self.reply([b"1" * 40 + b"\trefs/heads/main\n"] if "refs" in url.path else [])
            case "socket":
                self.echo_raw()
            case "model":
                time.sleep(float(self.query.get("delay", 0)))
                parts = [self.headers.get(name, "").encode() for name in ("X-Reply", "X-Later")]
                first, second = (part.replace(b"~", b"\n") for part in parts)
                pieces = held(first, second) if second else [bytes([byte]) for byte in first]
                self.reply(pieces, int(self.query.get("status", 200)))
            case _:
                self.reply([b"hello"])

    do_GET = do_HEAD = do_POST = do_DELETE = answer

    def do_CONNECT(self) -> None:
        """As a proxy, leads every tunnel to the same port on loopback."""
        self.record(b"")
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.rsplit(":")[-1]))) as server:
            self.send_response(200)
            self.end_headers()
            outgoing = (self.connection.makefile("rb", 0), server.makefile("wb", 0))
            threading.Thread(target=shutil.copyfileobj, args=outgoing, daemon=True).start()
            shutil.copyfileobj(server.makefile("rb", 0), self.wfile)

    def echo_raw(self) -> None:
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.end_headers()
        self.wfile.write(self.rfile.read().upper())
        self.close_connection = True

    def reply(self, pieces: Iterable[bytes], status: int = 200, **headers: str) -> None:
        """Sends a response in the form that the query asks for: `coding`, `chunked`, `cut`."""
        credential = self.headers.get("Authorization", "none")
        self.send_response(status, f"Seen {credential}")
        headers["X-Seen"] = credential
        if coding := self.query.get("coding"):
            headers["Content-Encoding"] = coding
        if self.path.startswith("/events"):
            headers["Content-Type"] = "text/event-stream"
        if "chunked" in self.query:
            headers["Transfer-Encoding"] = "chunked"
            pieces = gzipped(pieces) if coding else pieces
            pieces = (b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces if piece)
        else:
            whole = b"".join(pieces)
            if coding:
                whole = (
                    zlib.compress(whole) if coding == "deflate" else gzip.compress(whole, mtime=7)
                )
            headers["Content-Length"] = str(len(whole))
            pieces = [] if self.command == "HEAD" else [whole]
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece)
        if "cut" in self.query:
            self.close_connection = True
        elif "chunked" in self.query:
            self.wfile.write(b"0\r\n\r\n")

    def record(self, body: bytes) -> None:
        entry = {name.lower(): value for name, value in self.headers.items()}
        entry |= {"target": self.path, "body": body.decode(), "peer": str(self.client_address)}
        with open(LOG, "a", encoding="utf-8") as log:
            log.write(json.dumps(entry) + "\n")

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def server_bind(self) -> None:
        """Binds without looking up its own name."""
        self.socket.bind(self.server_address)


server = Server((ADDRESS, 0), Handler)
if IDENTITY:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(IDENTITY[0])
    # Like many small servers, this one accepts nobody while it waits for a handshake.
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.socket.getsockname()[1], flush=True)
server.serve_forever()
