"""Checkpoints of a real tree of about 45,000 files, beside restic, git and cp."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from rig import Rig, Row, faster, medians, npm_install, tenfold, under, within

PACKAGES = [
    "@mui/icons-material@5.16.7",
    "lodash@4.17.21",
    "typescript@5.6.3",
    "date-fns@3.6.0",
    "rxjs@7.8.1",
    "core-js@3.38.1",
    "eslint@8.57.1",
]


def measure(rig: Rig) -> Iterator[Row]:
    source = npm_install(rig.cache / "tree", PACKAGES)
    rig.run("cp", "-a", source, "tree")
    tree = rig.root / "tree"
    yield first_checkpoint(rig, tree)

    rig.stowbox("workspace", "create", "one", "--from", tree)
    rig.run("git", "init", "-q", "--bare", "index.git")
    snapshot = "export GIT_DIR=$PWD/index.git GIT_WORK_TREE=.; cd tree; git add -A; git write-tree"
    git = rig.timer("sh", "-c", snapshot, before=editor(tree))
    checkpoint = rig.timer(rig.binary, "checkpoint", "one", before=editor(project(rig, "one")))
    ours, theirs = medians(15, checkpoint, git)
    yield faster("One file changed, sandbox stopped", ours, "git", theirs, 1.5)
    yield restore(rig, tree)

    ten = rig.root / "ten"
    ten.mkdir()
    for number in range(10):
        rig.run("cp", "-al", source, ten / str(number))
    rounds = [[first_cost(rig, it) for it in (ten, ten / "0")] for _ in range(4)][1:]
    large, small = (sorted(costs)[1] for costs in zip(*rounds, strict=True))
    yield tenfold("First checkpoint of 10× the files", large, small)

    rig.stowbox("workspace", "create", "ten")
    ten.replace(project(rig, "ten"))
    for name in ("one", "ten"):
        rig.stowbox("create", "-w", name)
        rig.stowbox("checkpoint", name)
    os.sync()
    larger = rig.timer(rig.binary, "checkpoint", "ten", before=editor(project(rig, "ten") / "0"))
    ours, of_ten, theirs = medians(25, checkpoint, larger, git)
    yield faster("One file changed, sandbox running", ours, "git", theirs, 15)
    yield within("One file changed among 10× the files", of_ten, "with 45,000:", ours, 1.5)
    rig.stop_all()
    yield from large_file(rig.beside("large"))


def project(rig: Rig, workspace: str) -> Path:
    return rig.state / "workspaces" / workspace / "project"


def editor(tree: Path) -> Callable[[], object]:
    def edit() -> None:
        # A checkpoint syncs, and would otherwise pay for what git has just written.
        os.sync()
        (tree / "node_modules/lodash/edited.js").write_bytes(os.urandom(2000))

    return edit


def first_cost(rig: Rig, tree: Path) -> tuple[float, float]:
    """Checkpoints `tree` into an empty store."""
    fresh = rig.beside("fresh")
    fresh.clear("state")
    fresh.stowbox("workspace", "create", "new")
    lent = tree.rename(project(fresh, "new") / "tree")
    cost = fresh.cost(rig.binary, "checkpoint", "new")
    lent.rename(tree)
    return cost


def first_checkpoint(rig: Rig, tree: Path) -> Row:
    def empty_restic() -> None:
        rig.clear("restic")
        rig.run("restic", "-r", "restic", "init")

    restic = rig.timer("restic", "-r", "restic", "backup", "-q", tree, before=empty_restic)
    ours_took, restic_took = medians(3, lambda: first_cost(rig, tree)[0], restic)
    return faster("First checkpoint", ours_took, "restic", restic_took, 6)


def restore(rig: Rig, tree: Path) -> Row:
    """Nothing is deleted between rounds: ext4 is slow to reuse inodes that were just freed."""
    copies = iter(range(100))

    def ours() -> float:
        name = f"fork{next(copies)}"
        rig.stowbox("fork", "one", name)
        seconds = rig.timer(rig.binary, "create", "-w", name, before=os.sync)()
        rig.stop_all()
        return seconds

    def cp() -> float:
        return rig.timer("cp", "-a", tree, f"copy{next(copies)}", before=os.sync)()

    ours_took, cp_took = medians(3, ours, cp)
    return faster("Restore everything, and start a sandbox", ours_took, "`cp -a`", cp_took, 1)


def large_file(rig: Rig) -> Iterator[Row]:
    def checkpoint() -> tuple[float, int]:
        _, peak = rig.cost(rig.binary, "checkpoint", "large")
        return peak, int(rig.run("du", "-sb", rig.state / "store").split()[0])

    rig.stowbox("workspace", "create", "large")
    file = project(rig, "large") / "random"
    rig.run("sh", "-c", f"head -c 1G /dev/urandom >{file}")
    first_peak, before = checkpoint()
    with file.open("r+b") as opened:
        byte = os.pread(opened.fileno(), 1, 1 << 29)
        os.pwrite(opened.fileno(), bytes([byte[0] ^ 1]), 1 << 29)
    peak, after = checkpoint()
    yield under("One byte changed in a 1 GiB file: stored", (after - before) / (1 << 20), 4, "MiB")
    yield under("One byte changed in a 1 GiB file: peak memory", max(first_peak, peak), 200, "MB")
