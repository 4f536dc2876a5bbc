#!/usr/bin/env python3
"""Writes OCI archives from this machine's own files, since a test cluster can pull nothing.

usage: images.py busybox REFERENCE OUT_TAR
       images.py stowbox REFERENCE OUT_TAR BINARY AGENTS_FOLDER

The second stands in for what deploy/Containerfile builds.
"""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import IO, Any

PACKAGES = ["bash", "coreutils", "curl", "dash", "findutils", "git", "grep", "procps", "sed"]
KIND = "application/vnd.oci.image"
PATH = "PATH=/usr/local/bin:/usr/bin:/bin"


def output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def add(archive: tarfile.TarFile, name: str, content: bytes = b"", **fields: Any) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    for field, value in fields.items():
        setattr(entry, field, value)
    archive.addfile(entry, io.BytesIO(content))


def as_the_user(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 1000
    return entry


def fill_busybox(layer: tarfile.TarFile) -> None:
    layer.add("/bin/busybox", "bin/busybox")
    for applet in set(output("/bin/busybox", "--list").split()) - {"busybox"}:
        add(layer, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")


def fill_stowbox(layer: tarfile.TarFile, binary: str, agents: str) -> None:
    listed = [Path(line) for line in output("dpkg", "-L", *PACKAGES).splitlines()]
    wanted = re.compile("(/usr)?/bin/|/usr/lib/git-core/|/usr/share/git-core/")
    files = {path for path in listed if wanted.match(str(path)) and path.is_file()}
    programs = [binary, *map(str, files), *map(str, Path(agents).rglob("claude*"))]
    libraries = {Path(name) for name in re.findall(r"(/\S+) \(0x", output("ldd", *programs))}
    for name in ["bin", "lib", "lib64"]:
        add(layer, name, type=tarfile.SYMTYPE, linkname=f"usr/{name}")
    for path in {path.parent.resolve() / path.name for path in files}:
        layer.add(path)
    for path in {path.parent.resolve() / path.name for path in libraries}:
        layer.add(path.resolve(), str(path))
    layer.add("/etc/ssl/certs/ca-certificates.crt")
    layer.add(binary, "usr/local/bin/stowbox")
    layer.add(agents, "opt/stowbox-agents", filter=as_the_user)
    add(layer, "etc/passwd", b"stowbox:x:1000:1000::/var/lib/stowbox:/bin/sh\n")
    add(layer, "tmp", type=tarfile.DIRTYPE, mode=0o1777)


def add_blob(archive: tarfile.TarFile, kind: str, content: IO[bytes]) -> dict[str, Any]:
    digest = hashlib.sha256()
    content.seek(0)
    while chunk := content.read(1 << 20):
        digest.update(chunk)
    entry = tarfile.TarInfo(f"blobs/sha256/{digest.hexdigest()}")
    entry.size = content.tell()
    content.seek(0)
    archive.addfile(entry, content)
    return {
        "mediaType": f"{KIND}.{kind}",
        "digest": f"sha256:{digest.hexdigest()}",
        "size": entry.size,
    }


def write_image(path: str, reference: str, layer: IO[bytes], settings: dict[str, Any]) -> None:
    with tarfile.open(path, "w") as archive:

        def add_json(kind: str, value: dict[str, Any]) -> dict[str, Any]:
            return add_blob(archive, f"{kind}.v1+json", io.BytesIO(json.dumps(value).encode()))

        files = add_blob(archive, "layer.v1.tar", layer)
        config = {
            "architecture": output("dpkg", "--print-architecture").strip(),
            "os": "linux",
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": [files["digest"]]},
        }
        parts = {"config": add_json("config", config), "layers": [files]}
        manifest = add_json("manifest", {"schemaVersion": 2, **parts})
        manifest["annotations"] = {"io.containerd.image.name": reference}
        index = {"schemaVersion": 2, "manifests": [manifest]}
        add(archive, "index.json", json.dumps(index).encode())
        add(archive, "oci-layout", b'{"imageLayoutVersion": "1.0.0"}')


def main(kind: str, reference: str, path: str, *sources: str) -> None:
    with tempfile.TemporaryFile(dir=os.path.dirname(path) or ".") as file:
        with tarfile.open(fileobj=file, mode="w") as layer:
            if kind == "busybox":
                fill_busybox(layer)
                pause = ["sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]
                settings = {"Env": [PATH, "FROM_THE_IMAGE=busybox"], "Cmd": pause}
            else:
                fill_stowbox(layer, *sources)
                settings = {"Env": [PATH, "HOME=/var/lib/stowbox"]}
        write_image(path, reference, file, settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
