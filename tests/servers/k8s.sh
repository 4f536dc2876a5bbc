#!/usr/bin/env bash
# A single-node Kubernetes that runs real pods. It lives in its own network, mount, PID, UTS and
# cgroup namespaces, with no link to the host's network, and ends when their first process does.
source "$(dirname "$0")/lib.sh"
MORE_USAGE=' | exec DIR CMD... | import DIR OCI_TAR'
NODE=stowbox NODE_IP=10.88.0.1 PODS=10.88.0.0/24 SERVICES=10.96.0.0/24 API_SERVICE_IP=10.96.0.1
PAUSE=localhost/stowbox/pause:1 BUSYBOX=localhost/stowbox/busybox:1

cmd_install() {
  conda_install kubernetes-{server,node,client}=1.34 etcd=3.4 kubernetes-helm=4
  apt_install containerd runc containernetworking-plugins iptables iproute2 busybox-static openssl procps
}

write_config() {
  # One certificate serves every server and the administrator.
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=test-ca -keyout ca.key -out ca.crt 2>/dev/null
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /O=system:masters/CN=admin -CA ca.crt -CAkey ca.key \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:$API_SERVICE_IP,DNS:kubernetes.default.svc" \
    -addext basicConstraints=CA:FALSE -keyout tls.key -out tls.crt 2>/dev/null
  cat >kubeconfig <<YAML
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://$NODE_IP:6443", certificate-authority: "$DIR/ca.crt"}}]
users: [{name: admin, user: {client-certificate: "$DIR/tls.crt", client-key: "$DIR/tls.key"}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
YAML
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: "$DIR/ca.crt"}}
tlsCertFile: "$DIR/tls.crt"
tlsPrivateKeyFile: "$DIR/tls.key"
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
evictionHard: {memory.available: 100Mi} # no disk thresholds: the disk is the host's
imageGCHighThresholdPercent: 100        # a collected image could not be pulled again
YAML
  cat >containerd.toml <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE"
restrict_oom_score_adj = true # lowering the score needs CAP_SYS_RESOURCE
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$DIR/cni" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = { runtime_type = "io.containerd.runc.v2" }
TOML
  mkdir -p cni
  cat >cni/10-bridge.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$PODS", "gateway": "$NODE_IP", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
}

# Make one cgroup below the caller's own in every hierarchy, so that the caller's limits still hold.
# DIR/cgroups lists, a line each: the new cgroup, its hierarchy's mount point, type and options.
make_cgroups() {
  local name target type options controllers own cgroup
  name=stowbox-k8s-$(secret)
  while read -r target type options; do
    while IFS=: read -r _ controllers own; do
      if [[ $type == cgroup2 ]]; then [[ -z $controllers ]]; else [[ ,$options, == *,$controllers,* ]]; fi || continue
      cgroup=$target${own%/}/$name
      mkdir "$cgroup"
      echo "$cgroup $target $type $options" >>"$DIR/cgroups"
      [[ $controllers != cpuset ]] || cp "$cgroup"/../cpuset.{cpus,mems} "$cgroup/"
    done </proc/self/cgroup
  done < <(findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS)
}

# Internal: join the cgroups, then create the namespaces.
cmd__enter() {
  local cgroup
  while read -r cgroup _; do echo $$ >"$cgroup/cgroup.procs"; done <"$DIR/cgroups"
  exec unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc "$SELF" _node "$DIR"
}

node_mounts() {
  local target type options setting
  mount -t tmpfs tmpfs /run
  mount --bind k8s-node/lib /var/lib
  mount --bind k8s-node/log /var/log
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r _ target type options; do
    mkdir -p "$target"
    mount -t "$type" -o "$options" "$type" "$target"
  done <cgroups
  # The kubelet insists on these machine-wide settings: show it copies, and leave the real ones alone.
  for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
    cat "/proc/sys/$setting" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
  done
  # A runtime can mount proc in a user namespace only if it can see one with nothing covered.
  mkdir /run/proc
  mount -t proc proc /run/proc
  mount --make-rshared / # after unshare made it private, so nothing reaches the host
}

node_network() {
  hostname $NODE
  ip link set lo up
  ip link add cni0 address 02:00:0a:58:00:01 type bridge
  ip address add "$NODE_IP/${PODS#*/}" dev cni0
  ip link set cni0 up
  ip route add $SERVICES dev cni0
  echo 1 | tee /proc/sys/net/ipv4/{ip_forward,conf/all/route_localnet} >/dev/null
  # Let pods reach, at NODE_IP, the other components when they are started through `exec`.
  iptables -t nat -A PREROUTING -d $NODE_IP -p tcp --dport 32768:60999 -j DNAT --to-destination 127.0.0.1
}

# Internal: the first process in the namespaces.
cmd__node() {
  (($$ == 1)) || die "_node is internal"
  cd "$DIR"
  node_mounts
  node_network
  start() { "$@" >>"$1.log" 2>&1 & }
  start containerd --config containerd.toml
  start etcd --data-dir /var/lib/etcd --unsafe-no-fsync --logger zap \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $NODE_IP \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --client-ca-file ca.crt --authorization-mode RBAC \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file ca.crt \
    --service-account-signing-key-file ca.key --service-cluster-ip-range $SERVICES --allow-privileged \
    --kubelet-client-certificate tls.crt --kubelet-client-key tls.key --kubelet-preferred-address-types InternalIP
  wait_for kubectl --kubeconfig kubeconfig get --raw /readyz
  start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --root-ca-file ca.crt \
    --service-account-private-key-file ca.key --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins
  start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  start kube-proxy --kubeconfig kubeconfig --cluster-cidr $PODS --conntrack-max-per-core 0 --oom-score-adj 0
  start kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip $NODE_IP
  wait
}

# node_pid: the host's id for the first process in the namespaces.
node_pid() {
  local pid start
  # shellcheck disable=SC2015
  [[ -f $DIR/pids ]] && read -r pid start _ < <(sed -n 2p "$DIR/pids") && [[ $(started_at "$pid") == "$start" ]] ||
    die "no cluster is running in $DIR"
  echo "$pid"
}

# Only the network namespace is entered: the command keeps the host's files and processes.
cmd_exec() {
  local pid
  pid=$(node_pid)
  KUBECONFIG=$DIR/kubeconfig no_proxy='*' NO_PROXY='*' exec nsenter -t "$pid" --net "$@"
}

cmd_import() {
  local pid
  pid=$(node_pid)
  nsenter -t "$pid" --all ctr -n k8s.io images import - <"${1:?usage: $NAME.sh import DIR OCI_TAR}" >&2
}

cmd_up() {
  local outer
  ((EUID == 0)) || die "only root can start the cluster"
  [[ -d /sys/fs/cgroup/memory ]] || die "only hosts with cgroup v1 are supported"
  [[ $DIR/ != /@(run|var/lib|var/log)/* ]] || die "the cluster hides /run, /var/lib and /var/log; choose another DIR"
  cd "$DIR"
  rm -rf k8s-node containerd.log # every start is a new cluster
  mkdir -p k8s-node/{lib/kubelet/seccomp,log}
  write_config
  make_cgroups
  STOP_SIGNAL=KILL spawn node env -i PATH="$PATH" HOME="$DIR" COMPONENTS_DIR="$COMPONENTS_DIR" "$SELF" _enter "$DIR"
  outer=$!
  wait_for test -e containerd.log
  STOP_SIGNAL=KILL record "$(pgrep -P $outer)"
  "$(dirname "$SELF")/../cluster/images.py" busybox $PAUSE pause.tar
  "$(dirname "$SELF")/../cluster/images.py" busybox $BUSYBOX busybox.tar
  wait_for cmd_import pause.tar
  cmd_import busybox.tar 2>/dev/null
  kubectl() { "$SELF" exec "$DIR" kubectl --cache-dir "$DIR/k8s-node/kubectl" "$@"; }
  # shellcheck disable=SC2317,SC2329 # wait_for calls it
  schedulable() { [[ $(kubectl get node "$NODE" -o 'jsonpath={.spec.taints}{.status.conditions[-1].status}') == True ]]; }
  wait_for kubectl get serviceaccount/default configmap/kube-root-ca.crt
  wait_for schedulable
  kubectl create -f - >/dev/null <<YAML
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: runc}, handler: runc}
YAML
  emit KUBECONFIG="$DIR/kubeconfig" K8S_NODE_IP=$NODE_IP K8S_BUSYBOX_IMAGE=$BUSYBOX
}

cmd_down() {
  local cgroup
  stop_recorded
  [[ -f $DIR/cgroups ]] || return 0
  while read -r cgroup _; do
    [[ ! -d $cgroup ]] || wait_for find "$cgroup" -depth -type d -delete
  done <"$DIR/cgroups"
  rm "$DIR/cgroups"
}

main "$@"
