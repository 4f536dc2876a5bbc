# The image that deploy/Containerfile builds. Required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The bucket for workspaces: s3://BUCKET/PREFIX or gs://BUCKET/PREFIX. Required.
store: ""

# A Secret with `database`, the URL of PostgreSQL, and `key`, 32 random bytes. Required.
stateSecret: ""

# A Secret whose entries become the servers' variables: the bucket's, the models' and the forges' keys.
variablesSecret: ""

# config.toml, as in docs/settings.md.
config: ""

# Further files beside it, in /etc/stowbox on servers and keepers: a system prompt, a skill.
files: {}

server:
  replicas: 2
  # How often an idle pod sends a heartbeat. After three missed ones, a server checks the pod.
  heartbeat: 10s
  resources:
    requests: { cpu: 250m, memory: 256Mi }
  nodeSelector: {}
  tolerations: []

service:
  type: ClusterIP
  port: 7700
  # A fixed address for the Service that pods report to, in a cluster with no DNS.
  podsClusterIP: ""

sandbox:
  # Default: the release's. A separate namespace keeps the servers' role from the Secrets above.
  namespace: ""
  # For a run that names no image. Default: the image above.
  image: ""
  # A Secret in that namespace whose `key` is an SSH key for commits. Only the keeper gets it.
  # Set git.signing_key = "/run/stowbox-signing/key" and git.email in `config`.
  signingKeySecret: ""
  # Such as gvisor or kata.
  runtimeClassName: ""
  # How long an evicted pod has to checkpoint, push and upload.
  graceSeconds: 120
  # How far a sandbox can be extended past its first deadline. Kubernetes cannot extend a pod's.
  extensionSeconds: 3600
  # For a run that gives no --memory or --cpus.
  resources:
    requests: { cpu: 250m, memory: 1Gi }
    limits: { memory: 4Gi }
  keeperResources:
    requests: { cpu: 50m, memory: 128Mi }
  # Merged into the keeper's and the guest's, as for an appArmorProfile that lets them mount.
  securityContext: {}
  nodeSelector: {}
  tolerations: []

seccomp:
  # Where files/seccomp.json is on each node, under the kubelet's seccomp folder. With "", pods get
  # the runtime's default, which allows no namespaces, and the network must enforce NetworkPolicy.
  profile: stowbox/sandbox-1.json
  # Installs the profile with a DaemonSet, which needs a namespace that allows hostPath.
  install: true
  namespace: kube-system
  kubeletFolder: /var/lib/kubelet

networkPolicy:
  enabled: true
  # Keepers reach DNS, the servers and public addresses. Add rules for a private bucket or forge.
  extraEgress: []
