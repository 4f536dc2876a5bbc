import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    TimeoutException,
)
from flavours import Sandbox, Screen, output, stream_input, until


def test_output_is_streamed_and_a_failure_raises(sandbox):
    out, err = [], []
    with pytest.raises(CommandExitException) as failure:
        sandbox.commands.run(
            "echo a; echo b >&2; exit 3", on_stdout=out.append, on_stderr=err.append
        )
    result = failure.value
    assert (result.exit_code, result.stdout, result.stderr) == (3, "a\n", "b\n")
    assert (out, err, result.error) == (["a\n"], ["b\n"], "exit status 3")
    assert pytest.raises(CommandExitException, output, sandbox, "nonesuch").value.exit_code == 127


def test_much_output_arrives_whole(sandbox):
    assert output(sandbox, "yes é€ | head -n 400000") == "\n".join(["é€"] * 400_000)
    assert output(sandbox, r"printf 'a\377b'") == "a\ufffdb"


def test_variables_and_the_folder_are_the_commands_own(make):
    sandbox = make(envs={"A": "sandbox", "B": "sandbox"})
    assert output(sandbox, "echo $A $B", envs={"B": "command"}) == "sandbox command"
    assert output(sandbox, "echo $B; pwd", cwd="/usr/bin") == "sandbox\n/usr/bin"
    sandbox.files.make_dir("app")
    assert (
        output(sandbox, "pwd", cwd="app") == output(sandbox, "pwd", cwd="~/app") == "/home/user/app"
    )
    pytest.raises(InvalidArgumentException, output, sandbox, "true", cwd="/nonesuch")


def test_root_is_there_by_name_and_by_sudo(sandbox):
    assert output(sandbox, "whoami", user="user") == "user"
    assert output(sandbox, "whoami", user="root") == output(sandbox, "sudo whoami") == "root"
    pytest.raises(AuthenticationException, output, sandbox, "true", user="nonesuch")


def test_a_timeout_ends_the_command_and_what_it_started(sandbox):
    pytest.raises(TimeoutException, output, sandbox, "setsid sleep 601 & sleep 601", timeout=1)
    until(lambda: output(sandbox, "pgrep -c -x sleep || true") == "0")


def test_a_command_returns_while_its_child_goes_on(sandbox):
    assert output(sandbox, "sleep 600 & echo started") == "started"
    until(lambda: output(sandbox, "pgrep -c -x sleep || true") == "1")


def test_background_commands_are_listed_and_killed(sandbox):
    one = sandbox.commands.run("sleep 600", background=True, envs={"A": "b"}, cwd="/tmp")
    other = sandbox.commands.run("sleep 600", background=True)
    first, second = sandbox.commands.list()
    assert (first.pid, first.cmd, first.args[-1]) == (one.pid, "/bin/bash", "sleep 600")
    assert (first.envs, first.cwd, second.pid) == ({"A": "b"}, "/tmp", other.pid)
    assert sandbox.files.exists(f"/proc/{one.pid}")
    assert one.kill() and sandbox.commands.kill(other.pid)
    for handle in (one, other):
        assert pytest.raises(CommandExitException, handle.wait).value.exit_code == -1
    assert sandbox.commands.list() == [] and not one.kill()


def test_stdin_is_closed_unless_it_is_asked_for(sandbox):
    assert output(sandbox, "cat; echo end") == "end"
    closed = sandbox.commands.run("sleep 600", background=True)
    pytest.raises(InvalidArgumentException, closed.send_stdin, "a")
    cat = sandbox.commands.run("cat", background=True, stdin=True)
    cat.send_stdin("a")
    sandbox.commands.send_stdin(cat.pid, b"b")
    cat.close_stdin()
    assert cat.wait().stdout == "ab"
    pytest.raises(NotFoundException, sandbox.commands.send_stdin, cat.pid, "c")


def test_a_command_outlasts_its_client_and_another_takes_it_up(sandbox):
    first = sandbox.commands.run("wc -c", background=True, stdin=True)
    first.disconnect()
    commands = Sandbox.connect(sandbox.sandbox_id).commands
    followers = [commands.connect(first.pid), commands.connect(first.pid)]
    commands.send_stdin(first.pid, "x" * 1_000_000)
    commands.close_stdin(first.pid)
    assert [follower.wait().stdout for follower in followers] == ["1000000\n"] * 2
    pytest.raises(NotFoundException, commands.connect, first.pid)


def test_a_followers_timeout_leaves_the_command_running(sandbox):
    pid = sandbox.commands.run("sleep 600", background=True, timeout=0).pid
    pytest.raises(TimeoutException, lambda: sandbox.commands.connect(pid, timeout=1).wait())
    assert [process.pid for process in sandbox.commands.list()] == [pid]


def test_a_terminal_is_typed_on_resized_and_taken_up_again(sandbox):
    screen = Screen(sandbox.pty.create, PtySize(rows=24, cols=80), cwd="/tmp", envs={"A": "b"})
    sandbox.pty.send_stdin(screen.pid, b"echo $A $PWD $TERM $(stty size)\n")
    screen.wait_for(b"b /tmp xterm-256color 24 80")
    screen.handle.disconnect()

    screen = Screen(sandbox.pty.connect, screen.pid)
    sandbox.pty.resize(screen.pid, PtySize(rows=50, cols=132))
    sandbox.pty.send_stdin(screen.pid, b"stty size; sh -c 'echo $((6*7)); exec sleep 600'\n")
    screen.wait_for(b"50 132\r\n42")
    sandbox.pty.send_stdin(screen.pid, b"\x03")
    until(lambda: output(sandbox, "pgrep -c -x sleep || true") == "0")
    sandbox.pty.send_stdin(screen.pid, b"exit 7\n")
    assert pytest.raises(CommandExitException, screen.handle.wait).value.exit_code == 7


def test_a_terminal_is_killed_once(sandbox):
    screen = Screen(sandbox.pty.create, PtySize(rows=24, cols=80))
    assert sandbox.pty.kill(screen.pid)
    pytest.raises(CommandExitException, screen.handle.wait)
    assert not sandbox.pty.kill(screen.pid)
    pytest.raises(NotFoundException, sandbox.pty.resize, screen.pid, PtySize(rows=1, cols=1))


@pytest.mark.newest
def test_input_is_streamed_in_order(sandbox):
    cat = sandbox.commands.run("cat", background=True, stdin=True)
    lines = [f"{number}\n" for number in range(50)]
    stream_input(sandbox.commands, cat.pid, lines)
    cat.close_stdin()
    assert cat.wait().stdout == "".join(lines)
    pytest.raises(NotFoundException, stream_input, sandbox.commands, cat.pid, ["late"])

    screen = Screen(sandbox.pty.create, PtySize(rows=24, cols=80))
    stream_input(sandbox.pty, screen.pid, [b"echo $((6", b"*7))\n"])
    screen.wait_for(b"42")


@pytest.mark.newest
def test_another_shell_can_be_named(sandbox):
    assert output(sandbox, "print(6 * 7)", shell=["python3", "-c"]) == "42"
    pytest.raises(InvalidArgumentException, output, sandbox, "true", shell=["/nonesuch"])
