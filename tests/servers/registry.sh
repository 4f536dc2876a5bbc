#!/usr/bin/env bash
# The CNCF's registry, on plain HTTP with no login, holding the images of sample_image.py as skopeo
# pushes them. The archives stay in a folder.
source "$(dirname "$0")/lib.sh"

# The packages are only unpacked, since installing the registry's would start a service.
cmd_install() {
  [[ ! -x $PREFIX/bin/busybox || ! -x $PREFIX/usr/bin/docker-registry ]] || return 0
  mkdir -p "$PREFIX/bin"
  cd "$PREFIX"
  apt-get download -qq docker-registry busybox-static
  for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
  [[ -x bin/busybox ]] || ln -s ../usr/bin/busybox bin/
}

copy() { skopeo --insecure-policy copy -q --dest-tls-verify=false --dest-no-creds "$@"; }

cmd_up() {
  local address source=oci:$DIR/layout
  address=127.0.0.1:$(free_port)
  cat >"$DIR/config.yml" <<YAML
version: 0.1
storage: {filesystem: {rootdirectory: "$DIR/data"}}
http: {addr: "$address"}
YAML
  spawn registry env -i "$PREFIX/usr/bin/docker-registry" serve "$DIR/config.yml"
  python3 -B "$(dirname "$SELF")/sample_image.py" "$PREFIX/bin/busybox" "$DIR/layout"
  wait_for http "http://$address/v2/"
  copy "$source:sample" "docker://$address/sample"
  copy --format v2s2 "$source:sample" "docker://$address/docker"
  copy --all "$source:both" "docker://$address/both"
  copy "$source:foreign" "docker://$address/foreign"
  copy "$source:bare" "docker://$address/bare"
  copy "$source:sample" "oci-archive:$DIR/oci.tar"
  copy "$source:sample" "docker-archive:$DIR/docker.tar:sample:1"
  # Pushed directly, it would get the gzip layers that the registry has by now.
  copy --dest-compress-format zstd "$source:sample" "oci:$DIR/zstd"
  copy --preserve-digests "oci:$DIR/zstd" "docker://$address/zstd"
  emit OCI_REGISTRY="$address" OCI_ARCHIVES="$DIR"
}

main "$@"
