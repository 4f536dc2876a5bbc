import io
import random
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from e2b import FileNotFoundException, FileType, InvalidArgumentException, SandboxException
from flavours import Watch, joined, output

CONTENT = random.Random(1).randbytes(3 << 20)


@pytest.mark.parametrize("options", [{}, {"gzip": True}, {"use_octet_stream": True}])
def test_content_comes_back_as_it_was_written(sandbox, options):
    files = sandbox.files
    written = files.write("new/folder/file", CONTENT, **options)
    assert (written.name, written.path) == ("file", "/home/user/new/folder/file")
    assert files.read(written.path, format="bytes", gzip=True) == CONTENT
    assert joined(files.read("~/new/folder/file", format="stream")) == CONTENT
    for text in ("shorter é\r\n", ""):
        files.write(written.path, text, **options)
        assert files.read(written.path) == text


def test_many_files_with_odd_names_are_written_at_once(sandbox):
    paths = ["/tmp/a b", "/workspace/é;x=1", "/data/deep/50%+&#?", "/home/user/project/.env"]
    entries = [{"path": path, "data": path} for path in paths]
    assert [written.path for written in sandbox.files.write_files(entries)] == paths
    assert [sandbox.files.read(path) for path in paths] == paths
    assert sandbox.files.write('say "hi"\n', io.BytesIO(b"stream")).name == 'say "hi"\n'
    assert sandbox.files.write_files([]) == []


def test_the_kernel_decides_what_a_user_may_do(sandbox):
    assert "user:x:1000" in sandbox.files.read("/etc/passwd")
    with pytest.raises(SandboxException, match="Read-only|denied"):
        sandbox.files.write("/usr/bin/planted", CONTENT)
    sandbox.commands.run("echo hidden >closed; chmod 0 closed; mkfifo fifo")
    with pytest.raises(SandboxException, match="denied"):
        sandbox.files.read("closed")
    assert sandbox.files.read("/home/user/closed", user="root") == "hidden\n"
    for path in ("fifo", "/tmp", "/dev/zero"):
        pytest.raises(InvalidArgumentException, sandbox.files.read, path)
        pytest.raises(InvalidArgumentException, sandbox.files.write, path, "text")


def test_what_is_missing_says_so(sandbox):
    files = sandbox.files
    for call in (files.read, files.list, files.get_info, lambda path: files.rename(path, "b")):
        pytest.raises(FileNotFoundException, call, "nonesuch")
    pytest.raises(FileNotFoundException, Watch, sandbox, "nonesuch")
    assert not files.exists("nonesuch") and not files.exists("/etc/passwd/below")
    files.remove("nonesuch")


def test_entries_are_described_and_listed_to_a_depth(sandbox):
    sandbox.commands.run("mkdir -p a/b; echo hi >a/b/c; chmod 640 a/b/c; ln -s a/b link")

    def names(**options):
        return [
            entry.path.removeprefix("/home/user/") for entry in sandbox.files.list(".", **options)
        ]

    assert names() == ["a", "link"] and names(depth=3) == ["a", "a/b", "a/b/c", "link"]
    file = sandbox.files.get_info("a/b/c")
    assert (file.name, file.type, file.size, file.mode) == ("c", FileType.FILE, 3, 0o640)
    assert (file.permissions, file.owner, file.group) == ("-rw-r-----", "user", "user")
    assert abs(file.modified_time.replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(minutes=5)
    link = sandbox.files.get_info("link")
    assert (link.type, link.symlink_target) == (FileType.DIR, "/home/user/a/b")
    pytest.raises(InvalidArgumentException, sandbox.files.list, "a/b/c")


def test_folders_are_made_moved_across_mounts_and_removed(sandbox):
    files = sandbox.files
    assert files.make_dir("/tmp/a/b") and not files.make_dir("/tmp/a")
    files.write("/tmp/a/b/file", "moved")
    pytest.raises(InvalidArgumentException, files.make_dir, "/tmp/a/b/file")
    moved = files.rename("/tmp/a", "new/place")
    assert (moved.path, moved.type) == ("/home/user/new/place", FileType.DIR)
    assert files.read("new/place/b/file") == "moved" and not files.exists("/tmp/a")
    files.remove("new")
    assert files.list("/home/user") == []


def test_metadata_follows_a_file_until_it_is_written_again(sandbox):
    files = sandbox.files
    assert files.write("a", "text", metadata={"Author": "me"}).metadata == {"author": "me"}
    assert files.rename("a", "b").metadata == files.list(".")[0].metadata == {"author": "me"}
    files.write("b", "text")
    assert not files.get_info("b").metadata


def test_a_watch_reports_each_kind_of_change(sandbox):
    sandbox.files.make_dir("watched/old")
    flat, deep = (
        Watch(sandbox, "watched"),
        Watch(sandbox, "watched", recursive=True, include_entry=True),
    )
    sandbox.commands.run("cd watched; mkdir -p new/er; touch old/a new/er/b")
    assert deep.wait_for("create", "new/er/b").entry.path == "/home/user/watched/new/er/b"
    deep.wait_for("create", "old/a")
    sandbox.files.write("watched/file", "text")
    sandbox.commands.run("cd watched; chmod 600 file; mv file other; rm other")
    for kind in ("create", "write", "chmod", "rename"):
        flat.wait_for(kind, "file")
    flat.wait_for("remove", "other")
    assert {event.name for event in flat.events} == {"new", "file", "other"}
    flat.handle.stop()
    deep.handle.stop()
    pytest.raises(InvalidArgumentException, Watch, sandbox, "watched/old/a")


def test_a_signed_url_opens_one_path_for_one_operation_until_it_expires(make):
    _, sandbox, _ = make(), make(), make()
    upload = sandbox.upload_url("a b+c", use_signature_expiration=600)
    assert httpx.post(upload, files={"file": ("other", b"sent")}).status_code == 200
    assert output(sandbox, "ls") == "a b+c"
    download = sandbox.download_url("a b+c", user="user")
    assert httpx.get(download).text == "sent"

    def refusal(response):
        return response.status_code, response.json()["message"]

    assert refusal(httpx.get(upload)) == (401, "invalid signature")
    assert refusal(httpx.post(download, content=b"x")) == (401, "invalid signature")
    assert refusal(httpx.get(download.replace("=user", "=root"))) == (401, "invalid signature")
    assert refusal(httpx.get(download.replace("path=a", "path=b"))) == (401, "invalid signature")
    expired = sandbox.download_url("a b+c", use_signature_expiration=-10)
    assert refusal(httpx.get(expired)) == (401, "signature is already expired")
