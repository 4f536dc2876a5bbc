"""Runs the benchmarks, and prints a Markdown table. `scripts/bench` sets it up."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import checkpoints
import e2b_api
import images
import network
import report
import repositories
import sandboxes
import scale
import server
import transfers
from rig import Rig

GROUPS = {
    "sandboxes": sandboxes.measure,
    "images": images.measure,
    "server": server.measure,
    "scale": scale.measure,
    "checkpoints": checkpoints.measure,
    "network": network.measure,
    "git": repositories.measure,
    "transfers": transfers.measure,
    "e2b": e2b_api.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of stowbox")
    parser.add_argument("cache", type=Path, help="a folder on a real disk, kept between runs")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(GROUPS)}")
    parser.add_argument("--write", type=Path, metavar="DOCS", help="update the page and chart here")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {', '.join(unknown)}")
    options.cache.mkdir(parents=True, exist_ok=True)

    print(report.HEADER, end="")
    rows = []
    with tempfile.TemporaryDirectory(dir=options.cache) as scratch:
        for name in options.groups or GROUPS:
            rig = Rig(options.binary.resolve(), Path(scratch).resolve() / name, options.cache)
            try:
                for row in GROUPS[name](rig):
                    print(row, flush=True)
                    rows.append(row)
            finally:
                rig.stop_all()
    if options.write:
        report.write(options.write, rows, is_whole=not options.groups)


if __name__ == "__main__":
    main()
