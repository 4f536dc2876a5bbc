"""The chart, installed on the test cluster. It runs in the cluster's own network."""

import json
import os
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NODE = os.environ["K8S_NODE_IP"]
SERVERS, SANDBOXES = "stowbox", "sandboxes"
MODEL_KEY = "sk-made-up-model-key-5d41402abc4b2a76"
MODEL_SCRIPT = [
    "echo fixed >login.txt && git add login.txt && git commit -m 'Fix the login' && git push",
    "echo later >notes.txt",
]
HOME = tempfile.TemporaryDirectory()
PLAIN = {"PATH": os.environ["PATH"], "HOME": HOME.name}


def run(*command, env=None, stdin="", check=True):
    done = subprocess.run(
        command, env=PLAIN | (env or {}), input=stdin, capture_output=True, text=True, timeout=300
    )
    assert not check or done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done


def admin(*command, **options):
    return run(*command, env={"KUBECONFIG": os.environ["KUBECONFIG"]}, **options)


def kubectl(*arguments, **options):
    return admin("kubectl", *arguments, **options).stdout


def create(thing):
    kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1"} | thing))


def wait_until(what, look):
    """Returns the first true value. The bound only keeps a failure from hanging."""
    deadline = time.monotonic() + 180
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.25)
    return found


def from_pods(url):
    """Returns the address at which pods reach a server on the node's loopback."""
    return url.replace("127.0.0.1", NODE)


def http(method, url, token, body=None):
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": token, "Content-Type": "application/json"}
    request = urllib.request.Request(url, data, headers, method=method)
    try:
        with urllib.request.urlopen(request, timeout=300) as answer:
            text = answer.read().decode()
            is_json = "json" in answer.headers.get("Content-Type", "")
            return json.loads(text) if is_json else text
    except urllib.error.HTTPError as refusal:
        raise Refused(f"{method} {url}: {refusal.code} {refusal.read().decode()}") from None


class Refused(Exception):
    pass


class Server:
    """One of the replicas, reached at its own address."""

    def __init__(self, pod, token):
        self.name, self.token = pod["metadata"]["name"], token
        self.url = f"http://{pod['status']['podIP']}:7700"

    def call(self, method, path, body=None):
        return http(method, f"{self.url}/api/v1{path}", f"Bearer {self.token}", body)

    def get(self, path):
        return self.call("GET", path)

    def post(self, path, body=None):
        return self.call("POST", path, body or {})

    def cli(self, *arguments, **options):
        env = {"STOWBOX_URL": self.url, "STOWBOX_TOKEN": self.token}
        return run(os.environ["STOWBOX"], *arguments, env=env, **options)

    def start(self, script, **options):
        return self.post("/runs", {"command": ["sh", "-ec", script]} | options)["id"]

    def exec(self, sandbox, script):
        done = self.post(f"/sandboxes/{sandbox}/exec", {"command": ["sh", "-ec", script]})
        assert done["exit_code"] == 0, done
        return done["stdout"]

    def log(self, id):
        return self.cli("logs", id).stdout

    def wait_for_output(self, id, text):
        def has_said():
            record = self.get(f"/runs/{id}")
            assert record["ending"] is None, record
            return text in self.log(id)

        wait_until(f"{id} says {text}", has_said)

    def wait_for(self, id):
        def ended():
            record = self.get(f"/runs/{id}?wait=5s")
            return record["state"] in ("done", "undelivered") and record

        return wait_until(f"{id} is over", ended)


class Repository:
    """A new private repository in the real Gitea."""

    def __init__(self):
        name, site, user = uuid.uuid4().hex, os.environ["GITEA_URL"], os.environ["GITEA_USER"]
        self.token = f"token {os.environ['GITEA_TOKEN']}"
        made = {"name": name, "private": True, "auto_init": True, "readme": "Default"}
        http("POST", f"{site}/api/v1/user/repos", self.token, made)
        self.api = f"{site}/api/v1/repos/{user}/{name}"
        self.url = from_pods(f"{site}/{user}/{name}.git")

    def get(self, path):
        return http("GET", f"{self.api}/{path}", self.token)

    def read(self, branch, path):
        return self.get(f"raw/{path}?ref={branch}")

    def pull_request(self):
        [only] = self.get("pulls?state=all")
        return only


def start_model():
    script = ROOT / "tests/servers/model_server.py"
    command = ["python3", "-Bu", script, "0", "--key", MODEL_KEY, *MODEL_SCRIPT]
    model = subprocess.Popen(command, env=PLAIN, stdout=subprocess.PIPE, text=True)
    return model, f"http://{NODE}:{model.stdout.readline().split()[-1]}"


def install(model, database, bucket, heartbeat):
    """Installs the chart with two servers, under Pod Security "restricted". Returns a token."""
    for name in (SERVERS, SANDBOXES):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        create({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    secrets = {
        "state": {"database": from_pods(database), "key": uuid.uuid4().hex},
        "variables": {
            "AWS_ENDPOINT_URL": from_pods(bucket),
            "AWS_REGION": os.environ["S3_REGION"],
            "AWS_ACCESS_KEY_ID": os.environ["S3_ACCESS_KEY_ID"],
            "AWS_SECRET_ACCESS_KEY": os.environ["S3_SECRET_ACCESS_KEY"],
            "GITEA_TOKEN": os.environ["GITEA_TOKEN"],
            "ANTHROPIC_BASE_URL": model,
            "ANTHROPIC_API_KEY": MODEL_KEY,
        },
    }
    for name, entries in secrets.items():
        metadata = {"name": name, "namespace": SERVERS}
        create({"kind": "Secret", "metadata": metadata, "stringData": entries})
    small = {"requests": {"cpu": "10m", "memory": "64Mi"}}
    forge = from_pods(os.environ["GITEA_URL"])
    values = {
        "image": os.environ["STOWBOX_TEST_IMAGE"],
        "imagePullPolicy": "Never",
        "store": f"s3://{os.environ['S3_BUCKET']}/cluster",
        "stateSecret": "state",
        "variablesSecret": "variables",
        "config": f"""[server]
            forges = ["gitea={forge}"]
            allow_private = ["{forge.removeprefix("http://")}"]
            max_sandboxes = 3""",
        "server": {"heartbeat": heartbeat, "resources": small},
        "service": {"podsClusterIP": "10.96.0.77"},
        "sandbox": {"namespace": SANDBOXES, "runtimeClassName": "runc", "resources": small},
    }
    helm = ["helm", "install", "stowbox", ROOT / "deploy/chart", "-n", SERVERS, "-f", "-"]
    admin(*helm, stdin=json.dumps(values))
    kubectl("-n", "kube-system", "rollout", "status", "daemonset/stowbox-stowbox-seccomp")
    kubectl("-n", SERVERS, "rollout", "status", "deploy/stowbox", "--timeout=2m")
    make_token = ["stowbox", "token", "create", "test", "--e2b"]
    return kubectl("-n", SERVERS, "exec", "deploy/stowbox", "--", *make_token).strip()


def upgrade(setting):
    """Changes one of the chart's values, and waits until the old servers are gone."""
    helm = ["helm", "upgrade", "stowbox", ROOT / "deploy/chart", "-n", SERVERS]
    admin(*helm, "--reuse-values", "--set", setting)
    kubectl("-n", SERVERS, "rollout", "status", "deploy/stowbox", "--timeout=2m")
    pods = ["-n", SERVERS, "get", "pods", "-o", "name"]
    wait_until("the old servers are gone", lambda: len(kubectl(*pods).split()) == 2)


def servers(token):
    def both():
        pods = json.loads(kubectl("-n", SERVERS, "get", "pods", "-o", "json"))["items"]
        ready = [
            Server(pod, token)
            for pod in pods
            if "deletionTimestamp" not in pod["metadata"]
            and any(it["ready"] for it in pod["status"].get("containerStatuses", []))
        ]
        return len(ready) == 2 and ready

    return wait_until("two servers are ready", both)


def pod_of(id):
    query = ["-n", SANDBOXES, "get", "pods", "-l", f"stowbox/run={id}", "-o", "json"]
    return wait_until(f"{id} has a pod", lambda: json.loads(kubectl(*query))["items"])[0]


def wait_until_no_pod_remains():
    left = ["-n", SANDBOXES, "get", "pods,secrets", "-o", "name"]
    wait_until("no pod remains", lambda: not kubectl(*left))


def sql(query):
    return run("psql", "-XqAt", "-c", query, os.environ["POSTGRES_URL"]).stdout.strip()
