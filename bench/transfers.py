"""A file of 2 GiB up to a server and down again, and the most memory that the server takes."""

from __future__ import annotations

import hashlib
import os
import urllib.request
from collections.abc import Callable, Iterator

from rig import Rig, Row, megabytes, under
from server import serving

MEBIBYTES = 2048


def measure(rig: Rig, mebibytes: int = MEBIBYTES) -> Iterator[Row]:
    rig.stowbox("workspace", "create", "big")
    with serving(rig) as server:
        files = f"{server.url}/api/v1/containers/big/files"
        headers = {"Authorization": f"Bearer {server.token}"}
        sent = hashlib.sha256()
        content = random_blocks(mebibytes, sent.update)
        upload = urllib.request.Request(f"{files}?path=big.bin", content, headers, method="PUT")
        OPENER.open(upload).close()
        checkpoint = rig.stowbox("checkpoint", "big")
        for moment in ("", f"&at={checkpoint}"):
            url = f"{files}/download?path=big.bin{moment}"
            with OPENER.open(urllib.request.Request(url, headers=headers)) as download:
                if hashlib.file_digest(download, "sha256").digest() != sent.digest():
                    raise RuntimeError(f"{url} gave other bytes than were sent")
        peak = megabytes(server.pid, "status", "VmHWM")
    yield under(f"The server's peak memory, {mebibytes / 1024:g} GiB up and down", peak, 100, "MB")


OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def random_blocks(count: int, observe: Callable[[bytes], None]) -> Iterator[bytes]:
    """Random blocks neither compress nor deduplicate, which is the worst case for a checkpoint."""
    for _ in range(count):
        block = os.urandom(1 << 20)
        observe(block)
        yield block
