"""Starting on a stored image, beside the `host` image, Podman and crun."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from rig import Rig, Row, faster, medians, within

DEBIAN = Path(__file__).resolve().parent.parent / "tests/servers/debian.sh"


def measure(rig: Rig) -> Iterator[Row]:
    exported = rig.run("env", f"COMPONENTS_DIR={rig.cache.resolve().parent}", DEBIAN, "up", rig.root)
    archive = exported.partition("=")[2]
    rig.stowbox("image", "build", "base", "--from", archive)

    ours = rig.timer(rig.binary, "run", "--image", "base", "--", "true")
    image, host = medians(200, ours, rig.timer(rig.binary, "run", "--", "true"))
    yield within("`run -- true` on a stored image", image, "on `host`", host, 1.3)

    folders = [f"--{name}={rig.root / name}" for name in ("root", "runroot", "tmpdir")]
    podman = ["podman", *folders, "--runtime=crun", "--cgroup-manager=cgroupfs"]
    rig.run(*podman, "import", "--quiet", archive, "base")
    options = ["--rm", "--network=none", "--pull=never", "--ulimit=host"]
    image, theirs = medians(30, ours, rig.timer(*podman, "run", *options, "base", "true"))
    yield faster("The same", image, "`podman run`", theirs, 1)

    image, theirs = medians(200, ours, rig.timer(*crun_bundle(rig, archive)))
    yield faster("The same", image, "`crun run`, with no overlay", theirs, 1)


def crun_bundle(rig: Rig, archive: str) -> list[str]:
    """Unpacks the image beside crun's default configuration, and returns the command to run it."""
    (rig.root / "rootfs").mkdir()
    rig.run("tar", "-xf", archive, "-C", "rootfs")
    rig.run("crun", "spec")
    path = rig.root / "config.json"
    config = json.loads(path.read_text())
    config["process"].update(terminal=False, args=["true"])
    path.write_text(json.dumps(config))
    return ["crun", f"--root={rig.root / 'crun'}", "run", "bench"]
