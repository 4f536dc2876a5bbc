"""A name server and two sites, one at a public address and one at a private one.

It runs in a network namespace that has both addresses, and prints a line once it listens.
Each connection's address and port, and the path of each request with a login, go to `sites.log`.

A name that starts with `after-N-` is public for N lookups, and then private. All others are public.
The sites serve the folder `site`, and an LFS server that has the file `site/content`.
Under /closed they want a login. Under /moved they redirect to the private site.
"""

import json
import re
import socket
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

PUBLIC, PRIVATE = "11.0.0.1", "10.0.0.1"


def log(line):
    with open("sites.log", "a", encoding="utf-8") as file:
        print(line, file=file)


class Handler(SimpleHTTPRequestHandler):
    def handle(self):
        address, port = self.server.server_address
        log(f"{address}:{port}")
        if port == 80:
            super().handle()

    def do_GET(self):
        if self.headers["Authorization"]:
            log(f"login {self.path}")
        if self.path.startswith("/moved/"):
            self.reply(302, {"Location": f"http://{PRIVATE}{self.path.removeprefix('/moved')}"})
        elif self.path.startswith("/closed") and not self.headers["Authorization"]:
            self.reply(401, {"WWW-Authenticate": "Basic realm=site"})
        else:
            super().do_GET()

    def do_POST(self):
        """Answers an LFS batch request with the content's address under the same first folder."""
        objects = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["objects"]
        folder = re.match("/moved|/closed|", self.path)[0]
        download = {"href": f"http://{self.headers['Host']}{folder}/content"}
        answer = {"objects": [it | {"actions": {"download": download}} for it in objects]}
        self.reply(200, {"Content-Type": "application/vnd.git-lfs+json"}, json.dumps(answer))

    def reply(self, status, headers, body=""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())


def answer_lookups(names):
    lookups = Counter()
    while True:
        query, client = names.recvfrom(512)
        end = query.index(0, 12) + 1
        name, record = query[12:end], b""
        if query[end : end + 2] == b"\0\1":
            lookups[name] += 1
            limit = re.search(rb"after-(\d+)-", name)
            address = PRIVATE if limit and lookups[name] > int(limit[1]) else PUBLIC
            record = bytes.fromhex("c00c 0001 0001 00000000 0004") + socket.inet_aton(address)
        head = query[:2] + bytes.fromhex(f"8180 0001 000{int(bool(record))} 0000 0000")
        names.sendto(head + query[12 : end + 4] + record, client)


names = socket.socket(type=socket.SOCK_DGRAM)
names.bind(("127.0.0.1", 53))
threading.Thread(target=answer_lookups, args=[names]).start()
for address in PUBLIC, PRIVATE:
    for port in 80, 443, 9418:
        server = ThreadingHTTPServer((address, port), partial(Handler, directory="site"))
        threading.Thread(target=server.serve_forever).start()
print("listening", flush=True)
