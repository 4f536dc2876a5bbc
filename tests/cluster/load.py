"""Counts what one sandbox asks of the database, the bucket and the Kubernetes API.

Run it with scripts/test-cluster --load. The servers reach the first two through relays that count.
"""

import collections
import contextlib
import os
import re
import socket
import struct
import threading
import time
import urllib.parse

import rig

MINUTE = 60
statements = collections.Counter()
bucket_requests = collections.Counter()


def relay(url, count):
    """Returns `url` with the port of a relay, which has `count` read what each client sends."""
    port = urllib.parse.urlsplit(url).port
    listener = socket.create_server(("127.0.0.1", 0))

    def copy(source, target, seen):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                seen(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        while True:
            client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for way in [(client, server, count()), (server, client, len)]:
                threading.Thread(target=copy, args=way, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return url.replace(f":{port}", f":{listener.getsockname()[1]}")


def count_requests():
    return lambda data: bucket_requests.update(re.findall(rb"^([A-Z]+) /\S* HTTP/1.1", data))


def count_statements():
    # The first message has no kind, so it is given one.
    pending, prepared = bytearray(b"?"), {}

    def seen(data):
        pending.extend(data)
        while len(pending) >= 5 and len(pending) > (size := struct.unpack("!I", pending[1:5])[0]):
            kind, fields = chr(pending[0]), bytes(pending[5 : size + 1]).split(b"\0")
            del pending[: size + 1]
            if kind == "P":
                prepared[fields[0]] = fields[1]
            elif kind in "BQ":
                statements[prepared[fields[1]] if kind == "B" else fields[0]] += 1

    return seen


def api_requests():
    """Those of the servers, the scheduler and the kubelet together."""
    counts = collections.Counter()
    metrics = rig.kubectl("get", "--raw", "/metrics")
    pattern = r'apiserver_request_total{.*resource="(?:pods|secrets|events)".*verb="(\w+)".*} (\d+)'
    for verb, count in re.findall(pattern, metrics):
        counts[verb] += int(count) if verb not in ("LIST", "WATCH") else 0
    return counts


@contextlib.contextmanager
def phase(name, chores=()):
    before = statements.copy(), bucket_requests.copy(), api_requests()
    yield
    own = {sql: count for sql, count in (statements - before[0]).items() if sql not in chores}
    writes = sum(count for sql, count in own.items() if re.match(b"INSERT|UPDATE|DELETE", sql))
    turns = sum(count for sql, count in own.items() if sql.startswith(b"BEGIN"))
    bucket, api = bucket_requests - before[1], api_requests() - before[2]
    print(
        f"{name}: {sum(own.values())} statements ({writes} writes, {turns} transactions); "
        f"bucket {bucket.total()} ({bucket[b'PUT']} PUT); API {api.total()} {dict(api)}",
        flush=True,
    )


def main():
    database = relay(os.environ["POSTGRES_URL"], count_statements)
    bucket = relay(os.environ["S3_ENDPOINT"], count_requests)
    server = rig.servers(rig.install("http://model.invalid", database, bucket, "10s"))[0]
    repository = rig.Repository()
    statements.clear()
    with phase("two servers with nothing to do, a minute"):
        time.sleep(MINUTE)
    chores = {sql for sql in statements if not sql.startswith((b"BEGIN", b"COMMIT"))}

    with phase("start", chores):
        id = server.start("until [ -e /tmp/go ]; do sleep 1; done; " + BUSY, repo=repository.url)
        time.sleep(MINUTE / 3)
    with phase("idle, a minute", chores):
        time.sleep(MINUTE)
    server.exec(id, "touch /tmp/go")
    with phase("printing and writing a file each second, a minute", chores):
        time.sleep(MINUTE)
    with phase("stop, with a push and a pull request", chores):
        assert server.post(f"/runs/{id}/stop")["pull_request"]
        time.sleep(5)
    sizes = "SELECT octet_length(request) + octet_length(record) + octet_length(progress) FROM runs"
    print(f"its record: {rig.sql(sizes)} bytes")


BUSY = "while sleep 1; do date | tee -a dates; done"

if __name__ == "__main__":
    main()
