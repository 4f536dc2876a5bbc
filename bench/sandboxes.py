"""Starting a sandbox and running commands in it, beside bubblewrap."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from rig import Rig, Row, faster, medians, megabytes, npm_install, under, within

BWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]


def measure(rig: Rig) -> Iterator[Row]:
    bwrap, run = rig.timer(*BWRAP, "true"), rig.timer(rig.binary, "run", "--", "true")
    ours, theirs = medians(200, run, bwrap)
    yield within("`run -- true`, start to gone", ours, "bwrap", theirs, 2.5)
    ours, theirs = medians(15, run, rig.timer(*srt(rig.cache / "srt"), "true"))
    yield faster("`run -- true`, beside Anthropic's sandbox runtime", ours, "srt", theirs, 20)

    sandbox = rig.stowbox("create")
    ours, theirs = medians(200, rig.timer(rig.binary, "exec", sandbox, "--", "true"), bwrap)
    yield within("`exec` of `true`", ours, "bwrap", theirs, 1)

    # As a task, the output is logged too, and the keeper is still there to be measured.
    pipeline = f"{rig.binary} run -q --in {sandbox} -- head -c 1G /dev/urandom | wc -c"
    if int(rig.run("sh", "-c", pipeline)) != 1 << 30:
        raise RuntimeError("output was lost")
    peak = megabytes(rig.record(sandbox)["keeper_pid"], "status", "VmHWM")
    yield under("1 GiB through stdout: the keeper's peak memory", peak, 50, "MB")


def srt(folder: Path) -> list[Path]:
    """With no settings, it allows no network and no writes."""
    modules = npm_install(folder, ["@anthropic-ai/sandbox-runtime@0.0.84"]) / "node_modules"
    return [Path(os.environ["STOWBOX_TEST_NODE"]) / "node", modules / ".bin/srt"]
