import inspect

from flavours import called, classes

NEEDED = {"Sandbox", "Commands", "Pty", "Filesystem", "Git", "CommandHandle", "WatchHandle"}


def test_every_public_method_was_called():
    assert {owner.__name__.removeprefix("Async") for owner in classes} >= NEEDED
    methods = {
        (owner, name)
        for owner in classes
        for name in dir(owner)
        if not name.startswith("_") and inspect.isroutine(getattr(owner, name))
    }
    assert sorted(f"{owner.__name__}.{name}" for owner, name in methods - called) == []
