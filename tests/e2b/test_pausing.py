import json
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from e2b import SandboxException, SandboxNotFoundException, SandboxState, TimeoutException
from flavours import Sandbox, output, stowbox, until


def is_paused(sandbox):
    return sandbox.get_info().state == SandboxState.PAUSED


def test_a_pause_keeps_processes_and_all_files(sandbox):
    sandbox.files.write("/tmp/scratch", "kept")
    counter = "while :; do echo >>ticks; sleep 0.01; done"
    pid = sandbox.commands.run(counter, background=True, timeout=0).pid
    until(lambda: sandbox.files.exists("ticks"))
    assert sandbox.pause() and not Sandbox.beta_pause(sandbox.sandbox_id)
    assert is_paused(sandbox) and not sandbox.is_running()

    def ticks():
        return stowbox("files", "get", sandbox.sandbox_id, "/home/user/ticks")

    frozen = ticks()
    pytest.raises(TimeoutException, sandbox.commands.run, "true")
    pytest.raises(SandboxNotFoundException, sandbox.set_timeout, 60)
    assert ticks() == frozen
    sandbox.connect()
    assert [process.pid for process in sandbox.commands.list()] == [pid]
    assert sandbox.files.read("/tmp/scratch") == "kept"
    until(lambda: ticks() != frozen)


def test_a_pause_without_memory_keeps_the_home_and_the_variables(make):
    sandbox = make(envs={"A": "b"}, metadata={"job": "7"})
    sandbox.commands.run("echo kept >file; touch /tmp/scratch")
    sandbox.commands.run("sleep 600", background=True)
    assert sandbox.pause(keep_memory=False) and is_paused(sandbox)
    assert json.loads(stowbox("show", "--json", sandbox.sandbox_id))["state"] == "done"
    assert sandbox.get_metrics() == []
    Sandbox.connect(sandbox.sandbox_id)
    assert output(sandbox, "cat file; echo $A; ls /tmp") == "kept\nb"
    assert sandbox.commands.list() == [] and sandbox.get_info().metadata == {"job": "7"}


def test_a_paused_sandbox_can_be_killed(make):
    for keep_memory in (True, False):
        sandbox = make()
        sandbox.pause(keep_memory=keep_memory)
        assert sandbox.kill()
        pytest.raises(SandboxNotFoundException, sandbox.connect)


def test_a_timeout_can_pause_and_a_request_can_resume(make):
    lifecycles = [
        {"on_timeout": "pause", "auto_resume": True},
        {"on_timeout": "pause"},
        {"on_timeout": {"action": "pause", "keep_memory": False}},
    ]
    waking, frozen, shelved = sandboxes = [make(lifecycle=it) for it in lifecycles]
    for sandbox in sandboxes:
        sandbox.files.write("/tmp/scratch", "kept")
        sandbox.set_timeout(0)
        until(lambda sandbox=sandbox: is_paused(sandbox))
    assert waking.files.read("/tmp/scratch") == "kept" and not is_paused(waking)
    pytest.raises(TimeoutException, frozen.files.read, "/tmp/scratch")
    assert frozen.connect().files.exists("/tmp/scratch")
    assert not shelved.connect().files.exists("/tmp/scratch")


def test_a_snapshot_outlives_its_sandbox_and_works_as_a_template(make):
    name, source = f"setup-{uuid.uuid4()}", make(envs={"A": "old", "B": "old"})
    source.files.write("file", "first")
    unnamed = source.create_snapshot()
    source.create_snapshot(name)
    source.files.write("file", "second")
    named = Sandbox.create_snapshot(source.sandbox_id, name)
    assert named.snapshot_id == f"{name}:default" and named.names == [named.snapshot_id]
    pages = source.list_snapshots(limit=1)
    assert pages.next_items() + pages.next_items() == [named, unnamed] and not pages.has_next
    assert Sandbox.list_snapshots(name=name).next_items() == [named]
    source.kill()

    assert make(unnamed.snapshot_id).files.read("file") == "first"
    copy = make(name, envs={"B": "new"})
    assert Sandbox.delete_snapshot(named.snapshot_id) and not Sandbox.delete_snapshot(name)
    assert output(copy, "echo $(cat file) $A $B") == "second old new"
    pytest.raises(SandboxException, make, name)


def test_forks_start_alike_and_go_their_own_ways(make):
    source = make(envs={"A": "b"})
    source.files.write("file", "shared")
    one, other = source.fork(count=2, timeout=200)
    one.files.write("file", "changed")
    assert output(other, "echo $(cat file) $A") == "shared b"
    assert source.files.read("file") == "shared"
    assert one.kill() and other.kill()
    pytest.raises(SandboxNotFoundException, Sandbox.fork, one.sandbox_id)


@pytest.mark.newest
def test_a_resumed_sandbox_can_have_another_size(make):
    sandbox = make(cpu_count=1, memory_mb=512)
    sandbox.commands.run("touch kept /tmp/scratch")
    assert (sandbox.get_info().cpu_count, sandbox.get_info().memory_mb) == (1, 512)
    sandbox.pause()
    pytest.raises(SandboxException, sandbox.connect, on_resume={"memory_mb": 1})
    sandbox.connect(on_resume={"action": "reboot", "memory_mb": 256})
    assert sandbox.get_info().memory_mb == 256 and output(sandbox, "ls /tmp; ls") == "kept"


@pytest.mark.newest
def test_a_paused_sandbox_expires_only_with_a_retention(make):
    sandbox = make(lifecycle={"paused_retention": 3600})
    assert sandbox.get_info().paused_expires_at is None
    sandbox.pause()
    left = sandbox.get_info().paused_expires_at - datetime.now(UTC)
    assert timedelta(minutes=55) < left <= timedelta(hours=1)
    sandbox.set_paused_retention(None)
    assert sandbox.get_info().paused_expires_at is None
    pytest.raises(SandboxException, sandbox.set_paused_retention, 60)
