import io
import uuid

import pytest
from e2b import NotFoundException, SandboxException, VolumeException, VolumeNotFoundException
from flavours import Volume, joined, output


@pytest.fixture
def volume():
    volume = Volume.create(f"shared-{uuid.uuid4()}")
    yield volume
    assert Volume.destroy(volume.volume_id) and not Volume.destroy(volume.volume_id)
    pytest.raises(VolumeNotFoundException, Volume.get_info, volume.volume_id)


def test_a_volume_is_found_by_its_id_and_has_its_name_alone(volume):
    assert volume.name in [info.name for info in Volume.list()]
    assert Volume.connect(volume.volume_id).list("/") == []
    for name in (volume.name, "a/b"):
        pytest.raises(VolumeException, Volume.create, name)


def test_files_in_a_volume(volume):
    pytest.raises(NotFoundException, volume.make_dir, "/a/b")
    assert volume.make_dir("/a/b", force=True, mode=0o700).mode == 0o700
    written = volume.write_file("/a/b/c.txt", io.BytesIO(b"first"))
    assert (written.name, written.path, written.size) == ("c.txt", "/a/b/c.txt", 5)
    pytest.raises(VolumeException, volume.write_file, "/a/b/c.txt", "second", force=False)
    assert joined(volume.read_file("../a/b/c.txt", format="stream")) == b"first"
    assert volume.update_metadata("/a/b/c.txt", mode=0o600).mode == 0o600
    with pytest.raises(VolumeException, match="does not support"):
        volume.update_metadata("/a", uid=7)
    assert [entry.path for entry in volume.list("/", depth=2)] == ["/a", "/a/b"]
    assert volume.get_info("/a").type.value == "directory"
    volume.remove("/a")
    assert not volume.exists("/a")
    pytest.raises(NotFoundException, volume.read_file, "/a/b/c.txt")


def test_sandboxes_share_a_volume(make, volume, tmp_path):
    volume.write_file("/from-outside", "hello")
    one = make(volume_mounts={"/mnt/shared": volume.name})
    other = make(volume_mounts={"/home/user/shared": volume.name})
    assert one.get_info().volume_mounts == [{"name": volume.name, "path": "/mnt/shared"}]
    one.commands.run("cd /mnt/shared; echo ' again' >>from-outside")
    assert output(other, "cat shared/from-outside") == "hello again"
    assert volume.read_file("/from-outside") == "hello again\n"

    (tmp_path / "outside").write_text("the host's")
    one.commands.run(f"ln -s {tmp_path}/outside /mnt/shared/link")
    pytest.raises(VolumeException, volume.read_file, "/link")
    for mounts in ({"/mnt/x": "nonesuch"}, {"/proc/x": volume.name}, {"relative": volume.name}):
        pytest.raises(SandboxException, make, volume_mounts=mounts)
