"""A proxy for an S3 server, which removes If-None-Match from each request.

Usage: s3_relay.py ENDPOINT SECRET_ACCESS_KEY

The header is among those that a client signs, so each request is signed again.
"""

import hashlib
import hmac
import http.client
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

ENDPOINT, SECRET = sys.argv[1:]


def sign(method: str, target: str, headers: dict[str, str]) -> str:
    """Returns the Authorization header of Signature Version 4."""
    pattern = r"Credential=([^/]+)/([^,]+), ?SignedHeaders=([^,]+)"
    found = re.search(pattern, headers["authorization"])
    assert found
    key_id, scope, signed = found.groups()
    names = [name for name in signed.split(";") if name in headers]
    path, _, query = target.partition("?")
    pairs = sorted(parse_qsl(query, keep_blank_values=True))
    request = [
        method,
        path,
        "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in pairs),
        "".join(f"{name}:{headers[name]}\n" for name in names),
        ";".join(names),
        headers["x-amz-content-sha256"],
    ]
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    text = f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n{digest}"
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    fields = f"Credential={key_id}/{scope}, SignedHeaders={';'.join(names)}, Signature={key.hex()}"
    return f"AWS4-HMAC-SHA256 {fields}"


class Relay(BaseHTTPRequestHandler):
    def relay(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        headers.pop("if-none-match", None)
        headers["authorization"] = sign(self.command, self.path, headers)
        body = self.rfile.read(int(headers.get("content-length", 0)))
        server = http.client.HTTPConnection(urlsplit(ENDPOINT).netloc)
        server.request(self.command, self.path, body, headers)
        answer = server.getresponse()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.read())

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay


if __name__ == "__main__":
    relay = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
    print("listening", relay.server_port)
    relay.serve_forever()
