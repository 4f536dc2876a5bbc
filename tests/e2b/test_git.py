import os
from urllib.parse import urlsplit

import pytest
from e2b import CommandExitException, GitAuthException, GitUpstreamException
from flavours import output

URL = os.environ["REPOSITORY"]
HOST = urlsplit(URL).netloc
LOGIN = {"username": "stowbox", "password": os.environ["GITEA_TOKEN"]}


def test_a_repository_is_made_and_worked_on(sandbox):
    git, files = sandbox.git, sandbox.files
    git.init("repo", initial_branch="trunk")
    git.configure_user("Ada", "ada@example.test")
    git.set_config("core.abbrev", "9", scope="local", path="repo")
    assert git.get_config("core.abbrev", scope="local", path="repo") == "9"
    assert (git.get_config("user.name"), git.get_config("core.abbrev")) == ("Ada", None)

    files.write("repo/a.txt", "first")
    assert git.status("repo").untracked_count == 1
    git.add("repo")
    git.commit("repo", "It's a start")
    assert output(sandbox, "git -C repo log --format='%an: %s'") == "Ada: It's a start"
    pytest.raises(CommandExitException, git.commit, "repo", "Nothing")

    git.create_branch("repo", "side")
    files.write("repo/a.txt", "second")
    git.add("repo", files=["a.txt"])
    assert git.status("repo").staged_count == 1
    git.reset("repo", paths=["a.txt"])
    git.restore("repo", ["a.txt"])
    assert git.status("repo").is_clean and files.read("repo/a.txt") == "first"
    git.checkout_branch("repo", "trunk")
    assert git.branches("repo").branches == ["side", "trunk"]
    git.delete_branch("repo", "side")
    assert git.branches("repo").branches == ["trunk"]

    assert git.remote_get("repo", "origin") is None
    git.remote_add("repo", "origin", "/tmp/old")
    git.remote_add("repo", "origin", "/tmp/new", overwrite=True)
    assert git.remote_get("repo", "origin") == "/tmp/new"
    pytest.raises(GitUpstreamException, git.pull, "repo")


def test_a_private_repository_is_cloned_pushed_to_and_pulled(make):
    sandbox = make(network={"allow_out": [HOST]})
    git = sandbox.git
    pytest.raises(GitAuthException, git.clone, URL, "one")
    git.clone(URL, "one", **LOGIN)
    git.clone(URL, "other", depth=1, **LOGIN)
    assert git.remote_get("one", "origin") == URL

    sandbox.files.write("one/news.txt", sandbox.sandbox_id)
    git.add("one")
    git.commit("one", "Add news", author_name="Ada", author_email="ada@example.test")
    assert git.status("one").ahead == 1
    pytest.raises(GitAuthException, git.push, "one")
    git.push("one", remote="origin", branch="main", **LOGIN)
    git.dangerously_authenticate(host=HOST, protocol="http", **LOGIN)
    git.pull("other")
    assert sandbox.files.read("other/news.txt") == sandbox.sandbox_id
