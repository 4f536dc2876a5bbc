"""Sandboxes through E2B's Python SDK, beside bubblewrap."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from pathlib import Path

from rig import Rig, Row, medians, within
from sandboxes import BWRAP
from server import serving

AT_ONCE = 100


def measure(rig: Rig) -> Iterator[Row]:
    with serving(rig) as server:
        pointers = {"E2B_API_URL": server.url, "E2B_SANDBOX_URL": server.url}
        pointers |= {"E2B_DOMAIN": "localhost", "E2B_API_KEY": server.token}
        yield from through_the_sdk(rig, rig.env | pointers)


def through_the_sdk(rig: Rig, env: dict[str, str]) -> Iterator[Row]:
    argv = [rig.cache.parent / "e2b/newest/bin/python", Path(__file__).with_name("e2b_client.py")]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, env=env, stdin=pipe, stdout=pipe, text=True) as client:

        def start(count: int) -> tuple[float, int]:
            assert client.stdin and client.stdout
            print(count, file=client.stdin, flush=True)
            seconds, answered = client.stdout.readline().split()
            return float(seconds), int(answered)

        def one() -> float:
            seconds, answered = start(1)
            if not answered:
                raise RuntimeError("a sandbox did not answer")
            return seconds

        ours, theirs = medians(200, one, rig.timer(*BWRAP, "true"))
        yield within("E2B's `Sandbox.create()` and a first command", ours, "bwrap", theirs, 6)
        seconds, answered = start(AT_ONCE)
        figure = f"{seconds:.1f} s, {AT_ONCE - answered} failures"
        yield Row(f"{AT_ONCE} of those at once", figure, "", "no failure", answered == AT_ONCE)
