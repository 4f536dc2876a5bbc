"""Starting a sandbox and running commands in it, beside bubblewrap."""

from __future__ import annotations

from collections.abc import Iterator

from rig import Rig, Row, medians, megabytes, under, within

BWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]


def measure(rig: Rig) -> Iterator[Row]:
    bwrap = rig.timer(*BWRAP, "true")
    ours, theirs = medians(200, rig.timer(rig.binary, "run", "--", "true"), bwrap)
    yield within("`run -- true`, start to gone", ours, "bwrap", theirs, 4)

    sandbox = rig.stowbox("create")
    ours, theirs = medians(200, rig.timer(rig.binary, "exec", sandbox, "--", "true"), bwrap)
    yield within("`exec` of `true`", ours, "bwrap", theirs, 1.5)

    # As a task, the output is logged too, and the keeper is still there to be measured.
    pipeline = f"{rig.binary} run -q --in {sandbox} -- head -c 1G /dev/urandom | wc -c"
    if int(rig.run("sh", "-c", pipeline)) != 1 << 30:
        raise RuntimeError("output was lost")
    peak = megabytes(rig.record(sandbox)["keeper_pid"], "status", "VmHWM")
    yield under("1 GiB through stdout: the keeper's peak memory", peak, 50, "MB")
