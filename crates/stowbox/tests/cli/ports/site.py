"""A dev server on the address that is given: it echoes requests and WebSocket messages."""

import base64
import hashlib
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGE = b"""<script>
const socket = new WebSocket(`ws://${location.host}/socket`);
socket.onopen = () => socket.send("ping");
socket.onmessage = ({data}) => fetch("/report", {
  method: "POST", body: `${data} ${location.pathname}${location.search} [${document.cookie}]`});
</script>"""
released = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/socket":
            self.echo_one_message()
        elif self.path == "/stream":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\none\n")
            released.wait()
            self.wfile.write(b"two\n")
            self.close_connection = True
        elif self.path.startswith("/page"):
            self.reply(PAGE)
        else:
            if self.path == "/release":
                released.set()
            headers = {name.lower(): value for name, value in self.headers.items()}
            self.reply(json.dumps({"path": self.path, "headers": headers}).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/report":
            Path("partial").write_bytes(body)
            Path("partial").rename("report")
        self.reply(body)

    def reply(self, body):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n")
        self.wfile.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    def echo_one_message(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n")
        self.wfile.write(b"Sec-WebSocket-Accept: %s\r\n\r\n" % accept)
        length, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        message = bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(length)))
        self.wfile.write(bytes([0x81, length]) + message)


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET


server = Server((sys.argv[1], 8000), Handler)
Path("listening").touch()
server.serve_forever()
