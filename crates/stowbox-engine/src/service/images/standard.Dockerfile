# The `standard` image: `stowbox image build standard`. Any Debian from 12 on can be its base.
FROM debian:12-slim

ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl fd-find gh git jq less openssh-client postgresql-client procps \
        python3 python3-pip python3-venv ripgrep sqlite3 tree unzip wget xz-utils yq \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    # The root is thrown away with each sandbox, so pip can do it no harm.
    && rm -f /usr/lib/python3*/EXTERNALLY-MANAGED \
    && ln -s /usr/bin/python3 /usr/local/bin/python \
    && pip install --no-cache-dir --root-user-action=ignore uv

# Debian's Node is too old, so it comes from conda-forge, through that project's own library.
ARG NODE_VERSION=22
RUN <<END
set -e
export HOME=/tmp/node
pip install --no-cache-dir --root-user-action=ignore --target "$HOME" 'py-rattler>=0.30,<0.31'
PYTHONPATH=$HOME python3 - <<PYTHON
import asyncio, os, rattler

async def install():
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], ["nodejs $NODE_VERSION.*"], virtual_packages=machine)
    await rattler.install(packages, "/opt/node", show_progress=False)

asyncio.run(install())
# rattler's threads can abort an interpreter that is shutting down.
os._exit(0)
PYTHON
ln -s /opt/node/bin/node /opt/node/bin/npm /opt/node/bin/npx /usr/local/bin/
echo prefix=/usr/local >/opt/node/lib/node_modules/npm/npmrc
rm -r "$HOME"
END
