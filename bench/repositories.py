"""The main job, and the time until the agent starts on a repository with 1 GB of history."""

from __future__ import annotations

import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from rig import Rig, Row, medians, tenfold, within

FILES = 5000
COMMITS = 1000
BYTES_A_COMMIT = 1_000_000
EDIT = "date +%N >>src/0/0.txt"
PLAIN_SCRIPT = f"""git clone -q --no-local remote.git clone; cd clone
git checkout -qb "work-$$"; {EDIT}
git add -A; git -c user.name=A -c user.email=a@example.test commit -qm Work
git push -q origin HEAD; cd ..; rm -rf clone"""


def measure(rig: Rig) -> Iterator[Row]:
    yield from main_job(rig.beside("one"), rig.beside("ten"))
    yield agent_start(rig)


def main_job(rig: Rig, larger: Rig) -> Iterator[Row]:
    job = (rig.binary, "run", "--rm", "--repo", "remote.git", "--", "sh", "-c", EDIT)
    make_history(rig, rig.root / "remote.git", FILES, 20)
    script = rig.timer("sh", "-ec", PLAIN_SCRIPT, before=os.sync)
    ours, theirs = medians(9, rig.timer(*job, before=os.sync), script)
    yield within("The main job: 5,000 files, warm mirror", ours, "a plain script", theirs, 1.3)

    make_history(larger, larger.root / "remote.git", 10 * FILES, 200)
    larger.run(*job)
    yield tenfold("The main job on 10× the files and history", larger.cost(*job), rig.cost(*job))


def agent_start(rig: Rig) -> Row:
    remote = rig.root / "remote.git"
    make_history(rig, remote, FILES, COMMITS)
    installer = {**os.environ, "STOWBOX_HOME": str(rig.state)}
    install = [str(rig.binary), "--config", "/dev/null", "agent", "install", "claude"]
    subprocess.run(install, env=installer, check=True, capture_output=True)

    # The agent's first request waits at this socket until the agent is stopped.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        rig.env["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        rig.env["ANTHROPIC_API_KEY"] = "made-up-key"
        run = ["run", "--detach", "--rm", "--repo", str(remote), "--agent", "claude", "a task"]
        start = rig.timer(rig.binary, *run, before=os.sync)

        def ours() -> float:
            seconds = start()
            rig.stop_all()
            return seconds

        def theirs() -> float:
            clone = ["git", "clone", "-q", "--no-hardlinks", str(remote), "clone"]
            seconds = rig.timer(*clone, before=os.sync)()
            rig.clear("clone")
            return seconds

        ours_took, clone_took = medians(5, ours, theirs)
    work = "Command to the agent's start: 1 GB of history, warm mirror"
    return within(work, ours_took, "`git clone --no-hardlinks`", clone_took, 1)


def make_history(rig: Rig, remote: Path, files: int, commits: int) -> None:
    """Every commit rewrites one file of random bytes, beside source files that stay."""
    rig.run("git", "init", "-q", "--bare", "-b", "main", remote)
    rig.run("git", "-C", remote, "config", "core.compression", "0")
    command = ["git", "-C", str(remote), "fast-import", "--quiet", "--depth=0"]
    with subprocess.Popen(command, env=rig.env, stdin=subprocess.PIPE) as importer:
        assert importer.stdin
        write = importer.stdin.write

        def put(path: str, content: bytes) -> None:
            write(b"M 644 inline %s\ndata %d\n%s\n" % (path.encode(), len(content), content))

        for commit in range(commits):
            write(b"commit refs/heads/main\ncommitter A <a@example.test> 0 +0000\ndata 1\n.\n")
            put("asset.bin", os.urandom(BYTES_A_COMMIT))
            for file in range(files if commit == 0 else 0):
                put(f"src/{file % 100}/{file}.txt", b"line %d\n" % file * 200)
    if importer.returncode != 0:
        raise RuntimeError("git fast-import failed")
