"""Gives the sync and the async SDK one blocking face, and notes which methods are called."""

import asyncio
import inspect
import os
import subprocess
import threading
import time
from importlib.metadata import version

import e2b

IS_ASYNC = os.environ["FLAVOUR"] == "async"
IS_NEWEST = version("e2b") != "2.45.1"
PARTS = ("Sandbox", "Commands", "Pty", "Filesystem", "Git", "Handle", "Paginator", "Volume")

called = set()
classes = set()
loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()


class Blocking:
    """Stands for an object or a class of the SDK."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        found = getattr(self.inner, name)
        if not callable(found):
            return wrap(found)
        owner = self.inner if isinstance(self.inner, type) else type(self.inner)
        classes.add(owner)

        def call(*arguments, **options):
            called.add((owner, name))
            if IS_ASYNC:
                return wrap(wait(on_the_loop(found, arguments, options)))
            return wrap(found(*arguments, **options))

        return call


async def on_the_loop(function, arguments, options):
    result = function(*arguments, **options)
    return await result if inspect.isawaitable(result) else result


def wait(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, loop).result()


def wrap(value):
    if isinstance(value, list):
        return [wrap(item) for item in value]
    return Blocking(value) if type(value).__name__.endswith(PARTS) else value


Sandbox = Blocking(e2b.AsyncSandbox if IS_ASYNC else e2b.Sandbox)
Volume = Blocking(e2b.AsyncVolume if IS_ASYNC else e2b.Volume)


def until(condition):
    """Returns its first true value. The bound only keeps a failure from hanging."""
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def output(sandbox, command, **options):
    return sandbox.commands.run(command, **options).stdout.strip()


def stowbox(*arguments):
    return subprocess.check_output([os.environ["STOWBOX"], *arguments], text=True)


def joined(chunks):
    """Reads a stream of either kind to its end."""

    async def collect():
        return [chunk async for chunk in chunks]

    return b"".join(wait(collect()) if IS_ASYNC else chunks)


def stream_input(part, pid, chunks):
    if not IS_ASYNC:
        return part.stream_input(pid, chunks)
    handle = part.stream_input(pid)
    for chunk in chunks:
        handle.send(chunk)
    handle.close()


class Screen:
    """A terminal, and all that it has shown."""

    def __init__(self, open_terminal, *arguments, **options):
        self.shown = bytearray()
        if IS_ASYNC:
            options["on_data"] = self.shown.extend
        self.handle = open_terminal(*arguments, **options)
        self.pid, self.events = self.handle.pid, None if IS_ASYNC else iter(self.handle.inner)

    def wait_for(self, text):
        while not IS_ASYNC and text not in self.shown:
            self.shown.extend(next(self.events)[2])
        until(lambda: text in self.shown)


class Watch:
    """A watched folder, and all of its events so far."""

    def __init__(self, sandbox, path, **options):
        self.events = []
        if IS_ASYNC:
            options["on_event"] = self.events.append
        self.handle = sandbox.files.watch_dir(path, **options)

    def wait_for(self, kind, name):
        def find():
            self.events.extend([] if IS_ASYNC else self.handle.get_new_events())
            return next(
                (it for it in self.events if (it.type.value, it.name) == (kind, name)), None
            )

        return until(find)
