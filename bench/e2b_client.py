"""For each count on stdin, starts that many sandboxes at once and runs a command in each.

It prints the seconds that this took and how many answered, once it has killed them again.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from e2b import Sandbox  # type: ignore[import-not-found]


def start(made: list[Sandbox]) -> bool:
    try:
        made.append(sandbox := Sandbox.create())
        return bool(sandbox.commands.run("echo hello").stdout == "hello\n")
    except Exception as error:
        print(repr(error), file=sys.stderr)
        return False


for line in sys.stdin:
    count = int(line)
    made: list[Sandbox] = []
    with ThreadPoolExecutor(count) as pool:
        began = time.perf_counter()
        answered = start(made) if count == 1 else sum(pool.map(start, [made] * count))
        seconds = time.perf_counter() - began
    for sandbox in made:
        sandbox.kill()
    print(seconds, int(answered), flush=True)
