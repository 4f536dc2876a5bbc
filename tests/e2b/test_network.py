import os
from urllib.parse import urlsplit

import httpx
import pytest
from e2b import SandboxException
from flavours import output, until

SERVER = os.environ["E2B_API_URL"]
GITEA = urlsplit(os.environ["REPOSITORY"]).netloc
ECHO = """
from http.server import *
class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 \\r\\nConnection: upgrade\\r\\n")
            self.wfile.write(b"Upgrade: websocket\\r\\n\\r\\n")
            return self.wfile.write(self.rfile.read(4).upper())
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path}\\n{self.headers}".lower().encode())
HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()
"""


def visit(sandbox, port=8000, **headers):
    return httpx.get(f"{SERVER}/api/v1/me?a=b", headers={"Host": sandbox.get_host(port), **headers})


def serve(sandbox, **headers):
    sandbox.files.write("echo.py", ECHO)
    sandbox.commands.run("python3 echo.py", background=True, timeout=0).disconnect()
    until(lambda: visit(sandbox, **headers).status_code != 502)


def test_a_port_is_reached_by_its_host_name(sandbox):
    assert "port is not open" in visit(sandbox).json()["message"]
    serve(sandbox)
    seen = visit(sandbox).text
    assert seen.startswith("/api/v1/me?a=b\n") and f"host: {sandbox.get_host(8000)}" in seen
    by_headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "8000"}
    assert httpx.get(f"{SERVER}/page", headers=by_headers).text.startswith("/page\n")
    sandbox.kill()
    assert visit(sandbox).status_code == 502


def test_an_upgraded_connection_carries_bytes_both_ways(sandbox):
    serve(sandbox)
    upgrade = {"Host": sandbox.get_host(8000), "Connection": "upgrade", "Upgrade": "websocket"}
    with httpx.stream("GET", SERVER, headers=upgrade) as response:
        assert response.status_code == 101
        connection = response.extensions["network_stream"]
        connection.write(b"ping")
        assert connection.read(4) == b"PING"


def test_only_the_sandboxs_own_servers_are_reached(make):
    sandbox = make(network={"allow_out": [GITEA]})
    proxy = urlsplit(output(sandbox, "echo $HTTP_PROXY")).port
    for port in (proxy, int(GITEA.split(":")[1])):
        assert visit(sandbox, port).status_code == 502


def test_a_port_can_need_a_token_and_get_another_host(make):
    sandbox = make(network={"allow_public_traffic": False, "mask_request_host": "inner:${PORT}"})
    token = {"e2b-traffic-access-token": sandbox.traffic_access_token}
    serve(sandbox, **token)
    seen = visit(sandbox, **token).text
    assert "host: inner:8000" in seen and "access-token" not in seen
    assert visit(sandbox).status_code == 403
    other = make(network={"allow_public_traffic": False})
    assert visit(other, **token).status_code == 403


def test_a_visit_wakes_a_sandbox_that_resumes_by_itself(make):
    sandbox = make(lifecycle={"on_timeout": "pause", "auto_resume": True})
    serve(sandbox)
    sandbox.pause()
    assert visit(sandbox).status_code == 200


def test_rules_are_replaced_and_outlast_a_pause(sandbox):
    def reaches_gitea():
        return output(sandbox, f"curl -fso /dev/null {GITEA}/api/healthz; echo $?") == "0"

    assert not reaches_gitea()
    sandbox.update_network({"allow_out": [GITEA], "deny_out": ["0.0.0.0/0"]})
    assert reaches_gitea() and sandbox.get_info().network["allow_out"] == [GITEA]
    sandbox.pause(keep_memory=False)
    sandbox.connect()
    assert reaches_gitea()
    sandbox.update_network({})
    assert not reaches_gitea()


def test_a_private_host_that_the_server_does_not_list_is_refused(make, sandbox):
    unlisted = {"allow_out": [urlsplit(SERVER).netloc]}
    for call in (lambda: make(network=unlisted), lambda: sandbox.update_network(unlisted)):
        with pytest.raises(SandboxException, match="403.*private address"):
            call()
