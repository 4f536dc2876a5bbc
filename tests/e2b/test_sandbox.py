import json
import os
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from e2b import (
    AuthenticationException,
    FileNotFoundException,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)
from flavours import Sandbox, output, stowbox, until


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.now(UTC)).total_seconds()


def test_a_sandbox_has_e2bs_defaults_and_its_own_variables(make):
    sandbox = make(envs={"A": "b c"}, metadata={"job": "7"})
    assert (
        output(sandbox, "whoami; pwd; echo $HOME $A; ls -A") == "user\n/home/user\n/home/user b c"
    )
    info = Sandbox.get_info(sandbox.sandbox_id)
    assert (info.template_id, info.metadata) == ("base", {"job": "7"})
    assert (info.state, info.lifecycle["on_timeout"]) == (SandboxState.RUNNING, "kill")
    assert round((info.end_at - info.started_at).total_seconds()) == 300
    assert info.cpu_count >= 1 and info.memory_mb >= 8


def test_a_killed_sandbox_is_gone_but_its_files_can_be_fetched(sandbox):
    sandbox.files.write("result.txt", "42")
    waiting = sandbox.commands.run("trap '' TERM; sleep 600", background=True)
    assert sandbox.is_running() and sandbox.kill()
    assert not sandbox.is_running() and not Sandbox.kill(sandbox.sandbox_id)
    for call in (sandbox.get_info, sandbox.connect, sandbox.pause, sandbox.get_metrics):
        pytest.raises(SandboxNotFoundException, call)
    pytest.raises(SandboxNotFoundException, sandbox.set_timeout, 60)
    pytest.raises(TimeoutException, waiting.wait)
    pytest.raises(TimeoutException, sandbox.commands.run, "true")
    pytest.raises(TimeoutException, sandbox.files.read, "result.txt")
    assert stowbox("files", "get", sandbox.sandbox_id, "/home/user/result.txt") == "42"


def test_set_timeout_moves_the_end_both_ways_and_connect_only_later(make):
    sandbox = make(timeout=1000)
    sandbox.set_timeout(500)
    assert 400 < seconds_left(sandbox) <= 500
    sandbox.connect(timeout=10)
    assert 400 < seconds_left(sandbox) <= 500
    other = Sandbox.connect(sandbox.sandbox_id, timeout=2000)
    assert seconds_left(sandbox) > 1900 and output(other, "echo hi") == "hi"
    Sandbox.set_timeout(sandbox.sandbox_id, 0)
    until(lambda: not sandbox.is_running())
    until(lambda: json.loads(stowbox("show", "--json", sandbox.sandbox_id))["state"] == "done")
    pytest.raises(SandboxNotFoundException, sandbox.connect)


def test_lists_are_filtered_and_paged(make):
    mark = {"a b&c": f"d=é%+ {uuid.uuid4()}"}
    made = [make(metadata={**mark, "number": str(number)}) for number in range(3)]
    ids = [sandbox.sandbox_id for sandbox in made]
    made[1].pause()

    def listed(**query):
        pages = Sandbox.list(SandboxQuery(**{"metadata": mark, **query}), limit=2)
        found = []
        while pages.has_next:
            found.append([info.sandbox_id for info in pages.next_items()])
        return found

    assert listed() == [[ids[2], ids[1]], [ids[0]]]
    assert listed(metadata={**mark, "number": "0"}) == [[ids[0]]]
    assert listed(state=[SandboxState.PAUSED]) == [[ids[1]]]
    assert listed(state=[SandboxState.RUNNING]) == [[ids[2], ids[0]]]
    assert listed(started_after=made[2].get_info().started_at) == [[ids[2]]]
    assert listed(template="other") == [[]]
    oldest_first = Sandbox.list(SandboxQuery(metadata=mark), order="asc").next_items()
    assert [info.sandbox_id for info in oldest_first] == ids


def test_metrics_follow_what_the_sandbox_uses(sandbox):
    sandbox.commands.run("head -c 20M /dev/zero >/dev/shm/held; head -c 5M /dev/urandom >kept")
    until(lambda: sandbox.get_metrics()[-1].disk_used >= 5 << 20)
    last = Sandbox.get_metrics(sandbox.sandbox_id)[-1]
    assert 20 << 20 <= last.mem_used < last.mem_total and last.disk_used < last.disk_total
    assert 0 <= last.cpu_used_pct <= 100
    assert sandbox.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []


def test_a_wrong_key_and_unknown_names_raise_the_sdks_errors():
    pytest.raises(AuthenticationException, Sandbox.create, api_key="e2b_" + "0" * 40)
    pytest.raises(SandboxNotFoundException, Sandbox.connect, "nonesuch")
    with pytest.raises(SandboxException, match='404.*template "nonesuch" was not found'):
        Sandbox.create("nonesuch")


@pytest.mark.parametrize(
    "options",
    [
        {"mcp": {"exa": {"apiKey": "made-up"}}},
        {"iam": {"tokens": {"aws": {"audience": "a.test", "token_type": "JWT-SVID"}}}},
        {"network": {"egress_proxy": {"address": "a.test:1080"}}},
    ],
)
def test_what_is_not_supported_says_so(options):
    with pytest.raises(SandboxException, match="stowbox does not support"):
        Sandbox.create(**options)


def test_there_is_no_mcp_gateway(sandbox):
    port = os.environ["E2B_API_URL"].rsplit(":", 1)[1]
    assert sandbox.get_mcp_url() == f"https://50005-{sandbox.sandbox_id}.localhost:{port}/mcp"
    pytest.raises(FileNotFoundException, sandbox.get_mcp_token)


@pytest.mark.newest
def test_one_idempotency_key_makes_one_sandbox(make):
    key = str(uuid.uuid4())
    first, again = make(idempotency_key=key), make(idempotency_key=key)
    assert first.sandbox_id == again.sandbox_id and output(again, "echo hi") == "hi"
    pytest.raises(SandboxException, make, idempotency_key=key, timeout=99)
