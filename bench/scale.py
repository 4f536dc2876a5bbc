"""Many sandboxes at once, and many runs on record."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from rig import Rig, Row, Timer, medians, megabytes, output_of, under, within
from sandboxes import BWRAP

SANDBOXES = 200
RECORDS = 10_000
IDLE_SECONDS = 10


def measure(rig: Rig) -> Iterator[Row]:
    yield from long_record(rig.beside("short"), rig.beside("long"))
    yield from at_once(rig.beside("crowd"))

    def all_at_once(commands: list[list[str]]) -> list[str]:
        return [output_of(it) for it in [rig.start(rig.binary, *argv) for argv in commands]]

    start = time.perf_counter()
    ids = all_at_once([["create"]] * SANDBOXES)
    answers = all_at_once([["exec", it, "--", "printenv", "STOWBOX_ID"] for it in ids])
    seconds = time.perf_counter() - start

    time.sleep(2)
    keepers = {record["keeper_pid"] for record in json.loads(rig.stowbox("ps", "--json"))}
    processes = [*keepers, *children_of(keepers)]
    memory = sum(megabytes(pid, "smaps_rollup", "Pss") for pid in processes) / SANDBOXES
    before = sum(map(cpu_seconds, processes))
    time.sleep(IDLE_SECONDS)
    share = (sum(map(cpu_seconds, processes)) - before) / IDLE_SECONDS

    all_at_once([["stop", it] for it in ids])
    is_whole = answers == ids and len(processes) == 2 * SANDBOXES
    is_whole = is_whole and rig.stowbox("ps", "--json") == "[]"
    work = f"{SANDBOXES} sandboxes made at once, each answering `exec`"
    yield Row(work, f"{seconds:.1f} s", "", "all start, answer and stop", is_whole)
    yield under("Idle memory of each (PSS of keeper and guest)", memory, 3, "MB")
    yield under(f"Idle CPU of all {SANDBOXES} together", share * 100, 1, "% of a core")


def at_once(rig: Rig) -> Iterator[Row]:
    def timer(count: int, *argv: str | Path) -> Timer:
        return rig.timer("sh", "-c", f'seq {count} | xargs -P0 -I{{}} "$@"', "sh", *argv)

    run = (rig.binary, "run", "--", "true")
    ours, theirs = medians(7, timer(100, *run), timer(100, *BWRAP, "true"))
    yield within("100 sandboxes at once, each running a command", ours, "bwrap", theirs, 3)
    yield within("1,000 of them at once", timer(1000, *run)(), "100:", ours, 10)


def children_of(parents: set[int]) -> Iterator[int]:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rsplit(") ", 1)[1].split()[1]) in parents:
                yield int(stat.parent.name)


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # The id of that process's CPU clock.


def long_record(short: Rig, long: Rig) -> Iterator[Row]:
    long.stowbox("run", "--", "true")
    copy = """INSERT INTO runs (id, workspace, state, created_at, request, record, progress)
              SELECT :id, :id, state, created_at, request,
                     json_set(record, '$.id', :id, '$.workspace', :id), progress
              FROM runs LIMIT 1"""
    with closing(sqlite3.connect(long.state / "state.db")) as state, state:
        ids = (f"{number * 0x9E3779B97F % (1 << 48):012x}" for number in range(RECORDS))
        state.executemany(copy, ({"id": it} for it in ids))
    for command in (["run", "--", "true"], ["ps"]):
        ours, base = medians(100, *(rig.timer(rig.binary, *command) for rig in (long, short)))
        work = f"`{' '.join(command)}` with {RECORDS:,} finished runs"
        yield within(work, ours, "on a new state:", base, 1.2)
