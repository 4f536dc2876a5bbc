"""Runs its arguments on a terminal at which no one types, until /out/enough exists."""

import os
import pty
import select
import sys
import termios
import time

# Interfaces wait for a terminal's answers about its cursor and its kind.
ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}

child, terminal = pty.fork()
if child == 0:
    termios.tcsetwinsize(0, (40, 120))
    os.execve(sys.argv[1], sys.argv[1:], {**os.environ, "TERM": "xterm-256color"})
deadline = time.monotonic() + 200
while not os.path.exists("/out/enough") and time.monotonic() < deadline:
    if select.select([terminal], [], [], 0.1)[0]:
        shown = os.read(terminal, 65536)
        sys.stdout.write(shown.decode(errors="replace").replace("\x1b", "^"))
        for question, answer in ANSWERS.items():
            os.write(terminal, answer * shown.count(question))
