"""Shared benchmark code: a scratch environment, timers, and the rows of the table."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Timer = Callable[[], float]
Argument = str | Path


@dataclass(frozen=True)
class Row:
    work: str
    figure: str
    peer: str
    target: str
    is_met: bool

    def __str__(self) -> str:
        met = "yes" if self.is_met else "**no**"
        return f"| {self.work} | {self.figure} | {self.peer} | {self.target} | {met} |"


class Rig:
    """Runs programs with a cleared environment, in a folder of its own."""

    def __init__(self, binary: Path, root: Path, cache: Path) -> None:
        self.binary, self.root, self.cache = binary, root, cache
        self.state = root / "state"
        root.mkdir(exist_ok=True)
        self.env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(root),
            "STOWBOX_HOME": str(self.state),
            "RESTIC_PASSWORD": "made-up",
        }

    def beside(self, name: str) -> Rig:
        return Rig(self.binary, self.root / name, self.cache)

    def start(self, *argv: Argument) -> subprocess.Popen[bytes]:
        pipe = subprocess.PIPE
        return subprocess.Popen(
            argv, env=self.env, cwd=self.root, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )

    def run(self, *argv: Argument) -> str:
        return output_of(self.start(*argv))

    def stowbox(self, *arguments: Argument) -> str:
        return self.run(self.binary, *arguments)

    def record(self, sandbox: str) -> Any:
        return json.loads(self.stowbox("show", "--json", sandbox))

    def timer(self, *argv: Argument, before: Callable[[], object] = lambda: None) -> Timer:
        """Returns a timer for one whole process, which runs `before` first, untimed."""

        def measure() -> float:
            before()
            start = time.perf_counter()
            self.run(*argv)
            return time.perf_counter() - start

        return measure

    def cost(self, *argv: Argument) -> tuple[float, float]:
        """Returns the seconds that a process takes, and the megabytes of its largest descendant."""
        seconds = self.timer("/usr/bin/time", "-o", "peak", "-f", "%M", *argv, before=os.sync)()
        return seconds, int((self.root / "peak").read_text()) * 1024 / 1e6

    def clear(self, *paths: Argument) -> None:
        """Deletes, and lets the disk settle so that the next timing does not pay for it."""
        self.run("rm", "-rf", *paths)
        os.sync()

    def stop_all(self) -> None:
        for record in json.loads(self.stowbox("ps", "--json")):
            self.stowbox("stop", record["id"])


def output_of(process: subprocess.Popen[bytes]) -> str:
    stdout, stderr = process.communicate()
    if process.returncode != 0:
        raise RuntimeError(f"{process.args!r} gave {process.returncode}: {stderr.decode()}")
    return stdout.decode().strip()


def npm_install(folder: Path, packages: list[str]) -> Path:
    """Installs once, with this machine's own settings for npm."""
    if not (folder / "package-lock.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        install = ["npm", "install", "--prefix", ".", "--ignore-scripts", "--legacy-peer-deps"]
        subprocess.run([*install, *packages], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return folder


def medians(rounds: int, *timers: Timer) -> list[float]:
    """Interleaves the timers, so that drift in machine speed affects all. Round 0 warms up."""
    times = [[timer() for timer in timers] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds * 1000:,.0f} ms"


def within(work: str, ours: float, peer: str, theirs: float, limit: float) -> Row:
    figure = f"{milliseconds(ours)}, {ours / theirs:.2f}×"
    is_met = ours <= theirs * limit
    return Row(work, figure, f"{peer} {milliseconds(theirs)}", f"{limit:g}× or less", is_met)


def faster(work: str, ours: float, peer: str, theirs: float, factor: float) -> Row:
    figure = f"{milliseconds(ours)}, {theirs / ours:.1f}× faster"
    is_met = ours * factor <= theirs
    return Row(work, figure, f"{peer} {milliseconds(theirs)}", f"{factor:g}× faster", is_met)


def tenfold(work: str, large: tuple[float, float], small: tuple[float, float]) -> Row:
    """Compares the seconds and the megabytes of ten times the work."""
    time_ratio, memory_ratio = (ten / one for ten, one in zip(large, small, strict=True))
    figure = f"{time_ratio:.1f}× the time and {memory_ratio:.1f}× the memory"
    base = f"{milliseconds(small[0])} and {small[1]:.0f} MB"
    return Row(work, figure, base, "10× or less", max(time_ratio, memory_ratio) <= 10)


def under(work: str, amount: float, limit: float, unit: str) -> Row:
    return Row(work, f"{amount:.1f} {unit}", "", f"under {limit:g} {unit}", amount < limit)


def megabytes(pid: int, file: str, field: str) -> float:
    """Reads a size from a file of /proc/PID."""
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e6
