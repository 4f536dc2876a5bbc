"""Checks where sandboxes can go. It runs in a network of its own, in which it is every site."""

import http.server
import json
import os
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
from e2b import Sandbox, SandboxException

assert "11.0.0.1" in Path("/proc/net/fib_trie").read_text(), "this is not the test's own network"


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        key = ",".join(self.headers.get_all("X-Key", [])).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(key)))
        self.end_headers()
        self.wfile.write(key)


def reached(sandbox):
    sites = "one.test other.test 11.0.0.1 11.1.0.1 private.test 10.0.0.1"
    script = f"for it in {sites}; do curl -fso /dev/null $it:8000 && echo $it; done; true"
    return sandbox.commands.run(script).stdout.split()


def check_rules():
    everything = ["one.test", "other.test", "11.0.0.1", "11.1.0.1"]
    closed = {"deny_out": ["0.0.0.0/0"]}
    assert reached(Sandbox.create(allow_internet_access=False)) == []
    assert reached(Sandbox.create(network={"deny_out": ["11.1.0.0/16"]})) == everything[::2]
    sandbox = Sandbox.create()
    assert reached(sandbox) == everything
    for network, expected in [
        (closed, []),
        ({**closed, "allow_out": ["one.test", "private.test"]}, ["one.test"]),
        ({**closed, "allow_out": ["11.1.0.1"]}, ["11.1.0.1"]),
        ({**closed, "allow_out": ["11.1.0.0/16"]}, everything[1::2]),
        ({"deny_out": ["11.0.0.0/8"], "allow_out": ["one.test"]}, ["one.test"]),
        ({"allow_internet_access": False}, []),
        ({}, everything),
    ]:
        sandbox.update_network(network)
        assert reached(sandbox) == expected, (network, reached(sandbox))


def check_headers():
    def keys_seen(sandbox):
        urls = "https://one.test https://other.test http://one.test:8000"
        script = f"for it in {urls}; do curl -fsH 'X-Key: own' $it || printf refused; echo; done"
        return sandbox.commands.run(script).stdout.split()

    def rules(key):
        return {"one.test": [{"transform": {"headers": {"X-Key": key}}}]}

    first, later = Sandbox.create(network={"rules": rules("made-up-key")}), Sandbox.create()
    assert keys_seen(first) == ["made-up-key", "own", "own"]
    first.pause(keep_memory=False)
    assert subprocess.run(["grep", "-r", "made-up-key", os.environ["STOWBOX_HOME"]]).returncode == 1
    assert keys_seen(first.connect()) == ["made-up-key", "own", "own"]
    for network, expected in [
        ({"rules": rules("added")}, ["added", "own", "own"]),
        ({}, ["own"] * 3),
        ({"rules": rules("added"), "allow_internet_access": False}, ["refused"] * 3),
    ]:
        later.update_network(network)
        assert keys_seen(later) == expected, (network, keys_seen(later))
    pytest.raises(SandboxException, later.update_network, {"rules": rules("a\r\nb: c")})


def make_certificates():
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
    site = "-addext subjectAltName=DNS:one.test,DNS:other.test -addext basicConstraints=CA:FALSE"
    for arguments in [
        "-subj /CN=ca -keyout ca.key -out ca.pem",
        f"-subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key {site}",
    ]:
        subprocess.run(f"{new} {arguments}".split(), check=True, capture_output=True)
    os.environ["SSL_CERT_FILE"] = os.path.abspath("ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("site.pem", "site.key")
    return context


plain, secure = (http.server.ThreadingHTTPServer(("", port), Site) for port in (8000, 443))
secure.socket = make_certificates().wrap_socket(secure.socket, server_side=True)
for site in (plain, secure):
    threading.Thread(target=site.serve_forever, daemon=True).start()
with subprocess.Popen([os.environ["STOWBOX"], "serve", "--json"], stdout=subprocess.PIPE) as server:
    try:
        url = json.loads(server.stdout.readline())["url"]
        os.environ.update(E2B_API_URL=url, E2B_SANDBOX_URL=url)
        check_rules()
        check_headers()
    finally:
        server.terminate()
