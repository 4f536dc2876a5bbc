"""Writes an OCI folder of small images, made from a static BusyBox.

`sample` is laid out as Alpine is, with absolute links to BusyBox and no GNU C library. Its second
layer deletes /etc/removed, makes /opt/data opaque and replaces /etc/layer. `foreign` is for another
processor, and `both` lists the two. `bare` holds only `touch`.
"""

from __future__ import annotations

import hashlib
import io
import json
import platform
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

OURS = "arm64" if platform.machine() == "aarch64" else "amd64"
Descriptor = dict[str, Any]


def layer(files: dict[str, bytes], links: dict[str, tuple[bytes, str]] | None = None) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            tar.addfile(entry, io.BytesIO(data))
        for name, (kind, target) in (links or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            tar.addfile(entry)
    return content.getvalue()


class Layout:
    def __init__(self, folder: Path) -> None:
        self.blobs = folder / "blobs/sha256"
        self.blobs.mkdir(parents=True, exist_ok=True)

    def blob(self, kind: str, data: bytes) -> Descriptor:
        digest = hashlib.sha256(data).hexdigest()
        (self.blobs / digest).write_bytes(data)
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}

    def document(self, kind: str, **fields: Any) -> Descriptor:
        return self.blob(f"{kind}.v1+json", json.dumps({"schemaVersion": 2, **fields}).encode())

    def image(self, architecture: str, *contents: bytes) -> Descriptor:
        layers = [self.blob("layer.v1.tar", content) for content in contents]
        system = {"os": "linux", "architecture": architecture}
        config = self.document(
            "config",
            config={"Env": ["PATH=/bin", "GREETING=hello there", "HOME=/root"]},
            rootfs={"type": "layers", "diff_ids": [one["digest"] for one in layers]},
            **system,
        )
        return {**self.document("manifest", config=config, layers=layers), "platform": system}


def main(busybox: Path, folder: Path) -> None:
    layout, program = Layout(folder), busybox.read_bytes()
    applets = set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}
    links = {f"bin/{name}": (tarfile.SYMTYPE, "/bin/busybox") for name in sorted(applets)}
    accounts = b"root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\n"
    files = {"bin/busybox": program, "etc/passwd": accounts, "etc/layer": b"1\n"}
    lower = layer(
        {**files, "etc/removed": b"", "opt/data/old": b""},
        {**links, "lib": (tarfile.SYMTYPE, "usr/lib"), "usr/lib/one": (tarfile.SYMTYPE, "..")},
    )
    whiteouts = {"etc/.wh.removed": b"", "opt/data/.wh..wh..opq": b""}
    upper = layer(
        {"etc/layer": b"2\n", "opt/data/new": b"", **whiteouts},
        {"opt/data/twin": (tarfile.LNKTYPE, "opt/data/new")},
    )
    images = {
        "sample": layout.image(OURS, lower, upper),
        "foreign": layout.image("s390x", upper),
        "bare": layout.image(OURS, layer({"bin/touch": program})),
    }
    images["both"] = layout.document("index", manifests=[images["foreign"], images["sample"]])
    named = [
        {**image, "annotations": {"org.opencontainers.image.ref.name": name}}
        for name, image in images.items()
    ]
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": named}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
