"""Starting on a stored image, beside the `host` image and Podman."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from rig import Rig, Row, faster, medians, within

DEBIAN = Path(__file__).resolve().parent.parent / "tests/servers/debian.sh"


def measure(rig: Rig) -> Iterator[Row]:
    components = f"COMPONENTS_DIR={rig.cache.resolve().parent}"
    archive = rig.run("env", components, DEBIAN, "up", rig.root).partition("=")[2]
    rig.stowbox("image", "build", "base", "--from", archive)

    ours = rig.timer(rig.binary, "run", "--image", "base", "--", "true")
    image, host = medians(200, ours, rig.timer(rig.binary, "run", "--", "true"))
    yield within("`run -- true` on a stored image", image, "on `host`", host, 1.3)

    # Podman takes no long path for this folder.
    with tempfile.TemporaryDirectory() as short:
        folders = [f"--root={rig.root / 'podman'}", f"--runroot={short}", f"--tmpdir={short}/tmp"]
        podman = ["podman", *folders, "--runtime=/usr/sbin/runc", "--cgroup-manager=cgroupfs"]
        podman += ["--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true"]
        rig.run(*podman, "import", "--quiet", archive, "base")
        options = ["--rm", "--network=none", "--pull=never"]
        # Its default limits are above what some machines let a process have.
        options += ["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
        image, theirs = medians(30, ours, rig.timer(*podman, "run", *options, "base", "true"))
    work = "`run -- true` on a stored image, beside Podman"
    yield faster(work, image, "`podman run` with runc", theirs, 1)
