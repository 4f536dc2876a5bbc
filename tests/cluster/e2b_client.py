"""Makes a sandbox with E2B's own SDK through one server, and uses it through each in turn."""

import sys

from e2b import Sandbox

servers = [{"api_url": url, "sandbox_url": url} for url in sys.argv[1:]]
id = Sandbox.create(**servers[0]).sandbox_id
for number, server in enumerate(servers):
    sandbox = Sandbox.connect(id, **server)
    sandbox.files.write("note", f"written {number}")
    assert sandbox.commands.run("cat note").stdout == f"written {number}"
    sandbox.commands.run(f"printf 'run {number}' >note")
    assert sandbox.files.read("note") == f"run {number}"

sandbox.pause()
assert Sandbox.connect(id, **servers[0]).files.read("note") == f"run {number}"
assert sandbox.kill()
