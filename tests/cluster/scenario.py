"""stowbox on a real cluster, with two servers. Only the model is scripted.

Run it with scripts/test-cluster.
"""

import contextlib
import json
import os
import signal
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rig
from rig import SANDBOXES, SERVERS, Refused, Repository, kubectl, pod_of, wait_until

# It goes on through TERM, as long as it is let.
STUBBORN = "trap '' TERM; echo working; until [ -e /tmp/go ]; do sleep 0.1; done"


def setUpModule():
    model, url = rig.start_model()
    unittest.addModuleCleanup(model.communicate)
    unittest.addModuleCleanup(model.kill)
    Cluster.token = rig.install(url, os.environ["POSTGRES_URL"], os.environ["S3_ENDPOINT"], "1s")


class Cluster(unittest.TestCase):
    def setUp(self):
        self.one, self.other = rig.servers(self.token)

    def tearDown(self):
        unfinished = self.one.get("/runs?state=queued,starting,running,finishing")["items"]
        for record in unfinished:
            self.one.post(f"/runs/{record['id']}/stop")
        rig.wait_until_no_pod_remains()

    def sandbox(self, **options):
        record = self.one.post("/sandboxes", options)
        self.assertEqual(record["state"], "running", record)
        return record["id"]

    def assert_delivered(self, record, repository, path, content):
        self.assertEqual((record["state"], record["pushed"]), ("done", True), record)
        self.assertEqual(repository.read(record["branch"], path), content)
        self.assertEqual(repository.pull_request()["head"]["ref"], record["branch"])

    def assert_sees_no_credential(self, id):
        search = """{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
            find / -path /proc -prune -o -path /usr -prune -o -type f -size -200k -exec cat {} +
            } 2>&1 | tr -cd '[:print:]' >/tmp/found; mv /tmp/found /data/found"""
        self.one.exec(id, search)
        seen = self.one.get(f"/containers/{id}/files/download?path=/data/found")
        self.assertIn("STOWBOX_ID=", seen)
        for value in ["made-up-pay-key", *map(os.getenv, ["S3_SECRET_ACCESS_KEY", "GITEA_TOKEN"])]:
            self.assertFalse(value in seen)
        return seen

    def checkpointed_run(self, workspace):
        repository = Repository()
        script = f"echo kept >work; {STUBBORN}"
        id = self.one.start(script, repo=repository.url, workspace=workspace)
        self.one.wait_for_output(id, "working")
        self.one.post(f"/workspaces/{workspace}/checkpoints")
        return repository, id, pod_of(id)["metadata"]["name"]


class MainJob(Cluster):
    def test_a_task_goes_in_and_a_pull_request_comes_out(self):
        repository = Repository()
        job = ["run", "--json", "--repo", repository.url, "--agent", "claude", "fix the login bug"]
        record = json.loads(self.one.cli(*job).stdout)
        self.assert_delivered(record, repository, "login.txt", "fixed\n")
        self.assert_delivered(record, repository, "notes.txt", "later\n")
        self.assertEqual(record["warnings"], [])
        self.assertIn("echo later", self.other.log(record["id"]))
        history = self.other.get(f"/workspaces/{record['workspace']}/checkpoints")["items"]
        self.assertEqual(sum("tool_call" in it["labels"] for it in history), 2, history)


class EitherServer(Cluster):
    def test_commands_and_files_work_while_it_runs_and_after(self):
        id = self.sandbox(workspace="shared")
        files = f"/containers/{id}/files"
        for number, server in enumerate([self.one, self.other]):
            server.call("PUT", files, {"path": f"in{number}", "content": f"put {number}"})
            self.assertEqual(server.exec(id, f"tee out <in{number}"), f"put {number}")
            self.assertEqual(server.get(f"{files}/download?path=out"), f"put {number}")
            text = "0123456789abcde\n" * 65536
            self.assertEqual(server.cli("exec", id, "--", "cat", stdin=text).stdout, text)
        with self.assertRaisesRegex(Refused, "404"):
            self.other.get(f"{files}/download?path=missing")
        deadline = self.one.post(f"/sandboxes/{id}/extend", {"duration": "5m"})["deadline"]
        self.assertEqual(self.other.get(f"/runs/{id}")["deadline"], deadline)
        with self.assertRaisesRegex(Refused, "its pod"):
            self.one.post(f"/sandboxes/{id}/extend", {"duration": "2h"})
        self.assertIn("out", self.other.cli("files", "ls", "shared").stdout)

        self.other.call("DELETE", f"/sandboxes/{id}")
        self.one.call("PUT", files, {"path": "out", "content": "stopped"})
        self.assertEqual(self.other.get(f"{files}/download?path=out"), "stopped")
        self.other.call("DELETE", f"{files}?path=in0")
        again = self.one.cli("run", "-w", "shared", "--", "sh", "-c", "ls; cat out")
        self.assertEqual(again.stdout, "in1\nout\nstopped")

        self.one.call("DELETE", "/workspaces/shared")
        with self.assertRaisesRegex(Refused, "404"):
            self.other.get("/containers/shared/files")

    def test_a_terminal_takes_keys_and_knows_its_size(self):
        id = self.sandbox()
        inner = f"stty rows 31 cols 97; exec {os.environ['STOWBOX']} exec {id} -- sh"
        env = {"STOWBOX_URL": self.other.url, "STOWBOX_TOKEN": self.token}
        typed = "stty size; exit 7\n"
        done = rig.run("script", "-qec", inner, "/dev/null", env=env, stdin=typed, check=False)
        self.assertEqual(done.returncode, 7, done)
        self.assertIn("31 97", done.stdout)

    def test_a_preview_reaches_a_port_inside(self):
        id = self.sandbox(image=os.environ["K8S_BUSYBOX_IMAGE"])
        self.one.exec(id, "echo served >index.html; httpd -p 8000 </dev/null >/dev/null 2>&1")
        url = self.one.post(f"/sandboxes/{id}/previews", {"port": 8000})["url"]
        to_other = ["--connect-to", "::" + self.other.url.removeprefix("http://")]
        self.assertEqual(rig.run("curl", "-fsSL", "-b", "", *to_other, url).stdout, "served\n")

    def test_a_rewind_reaches_the_running_sandbox(self):
        id = self.sandbox(workspace="rewound")
        self.one.exec(id, "echo first >note")
        first = self.one.post("/workspaces/rewound/checkpoints")["id"]
        self.one.exec(id, "echo second >note")
        self.assertIn("+second", self.other.get(f"/workspaces/rewound/patch?from={first}"))
        self.other.post("/workspaces/rewound/rewind", {"checkpoint": first})
        self.assertEqual(self.one.exec(id, "cat note"), "first\n")

    def test_the_e2b_sdk_makes_a_sandbox_through_one_and_uses_it_through_the_other(self):
        python = f"{os.environ['STOWBOX_TEST_E2B']}/newest/bin/python"
        script = Path(__file__).with_name("e2b_client.py")
        env = {"E2B_API_KEY": self.token, "E2B_DOMAIN": "localhost", "E2B_API_URL": self.one.url}
        rig.run(python, script, self.one.url, self.other.url, env=env)

    def test_each_queued_run_starts_once(self):
        def submit(number):
            server = [self.one, self.other][number % 2]
            return server.start("echo once >>tally", workspace=f"queued-{number}")

        with ThreadPoolExecutor(5) as pool:
            ids = list(pool.map(submit, range(5)))
        self.assertTrue(self.one.get("/runs?state=queued")["items"])
        for id in ids:
            self.assertEqual(self.other.wait_for(id)["exit_code"], 0)
            self.assertEqual(self.one.get(f"/containers/{id}/files/download?path=tally"), "once\n")


class Walls(Cluster):
    def test_the_agent_sees_no_credential_and_no_pod_has_the_databases(self):
        self.one.call("PUT", "/secrets/PAY", {"value": "made-up-pay-key", "hosts": ["pay.test"]})
        id = self.sandbox(repo=Repository().url, secrets=["PAY"])
        self.assertIn("PAY=", self.assert_sees_no_credential(id))

        pod = pod_of(id)
        password = os.environ["POSTGRES_URL"].split(":")[2].split("@")[0]
        keeper = ["-n", SANDBOXES, "exec", pod["metadata"]["name"], "-c", "keeper", "--"]
        look = "cat /proc/[0-9]*/environ; ls /run /var/run"
        in_keeper = kubectl(*keeper, "sh", "-c", look, check=False) + json.dumps(pod)
        self.assertIn("stowbox-key", in_keeper)
        self.assertFalse(password in in_keeper or "serviceaccount" in in_keeper)

    def test_the_agent_has_loopback_alone_and_reaches_what_it_is_allowed(self):
        forge = rig.from_pods(os.environ["GITEA_URL"])
        id = self.sandbox(allow=[forge.removeprefix("http://")])
        self.assertEqual(self.one.exec(id, "tail -n +3 /proc/net/dev | cut -d: -f1").strip(), "lo")
        ask = "curl -fsm 10 --noproxy '*' {} || echo refused".format
        self.assertEqual(self.one.exec(id, ask(f"{self.other.url}/healthz")), "refused\n")
        self.assertIn("version", self.one.exec(id, ask(f"{forge}/api/v1/version")))
        self.assertEqual(self.one.exec(id, "sudo sh -c 'id -u | tee /usr/local/mine'"), "0\n")

    def test_any_image_runs_with_its_limits_and_its_deadline(self):
        image = os.environ["K8S_BUSYBOX_IMAGE"]
        id = self.sandbox(image=image, memory="128M", cpus=0.5, timeout="10m")
        said = self.one.exec(id, "echo $FROM_THE_IMAGE $(id -un); stowbox --help >/dev/null")
        self.assertEqual(said, "busybox user\n")
        spec = pod_of(id)["spec"]
        guest, limits = spec["containers"][0], {"cpu": "500m", "memory": "134217728"}
        self.assertEqual(guest["resources"], {"limits": limits, "requests": limits})
        self.assertAlmostEqual(spec["activeDeadlineSeconds"], 600 + 3600, delta=60)
        self.assertEqual(spec["runtimeClassName"], "runc")


class Losses(Cluster):
    def test_a_server_is_killed_in_mid_run_and_nothing_is_lost(self):
        repository = Repository()
        id = self.one.start(f"{STUBBORN}; echo kept >work; echo finished", repo=repository.url)
        self.one.wait_for_output(id, "working")
        os.kill(process_in(SERVERS, self.one.name, "serve"), signal.SIGKILL)
        self.other.exec(id, "touch /tmp/go")
        record = self.other.wait_for(id)
        self.assert_delivered(record, repository, "work", "kept\n")
        self.assertEqual((record["exit_code"], self.other.log(id)), (0, "working\nfinished\n"))
        self.one = self.other

    def test_an_evicted_pod_finishes_its_run(self):
        repository = Repository()
        id = self.one.start(f"echo kept >work; {STUBBORN}", repo=repository.url)
        self.one.wait_for_output(id, "working")
        name = pod_of(id)["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{SANDBOXES}/pods/{name}/eviction"
        kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))
        record = self.other.wait_for(id)
        self.assert_delivered(record, repository, "work", "kept\n")
        self.assertEqual(record["ending"], "interrupted")
        self.assertRegex(" ".join(record["warnings"]), "^its pod was evicted[^;]*$")

    def test_a_pod_is_deleted_by_force_and_its_checkpointed_work_reaches_the_remote(self):
        repository, id, name = self.checkpointed_run("forced")
        with frozen(process_in(SANDBOXES, name, "__pod")):
            kubectl("-n", SANDBOXES, "delete", "pod", name, "--force", "--grace-period=0")
            record = self.other.wait_for(id)
        self.assert_delivered(record, repository, "work", "kept\n")
        self.assertEqual(record["ending"], "keeper_died")
        self.assertRegex(" ".join(record["warnings"]), r"vanished.*checkpoint \w+, which was \d+s")

    def test_a_pod_that_comes_back_cannot_overwrite_its_replacement(self):
        repository, id, name = self.checkpointed_run("returned")
        # Like a node that is cut off, the kubelet cannot end it meanwhile.
        with frozen(kubelet()), frozen(process_in(SANDBOXES, name, "__pod")):
            wait_until("it is given up", lambda: self.one.get(f"/runs/{id}")["ending"])
        record = self.other.wait_for(id)
        self.assert_delivered(record, repository, "work", "kept\n")
        rig.wait_until_no_pod_remains()
        self.assertIn("stopped answering", " ".join(record["warnings"]))
        self.assertEqual(self.one.get(f"/runs/{id}"), record)
        self.assertEqual(self.one.get("/containers/returned/files/download?path=work"), "kept\n")

    def test_a_keeper_that_dies_loses_nothing_in_its_pod(self):
        repository = Repository()
        id = self.one.start(f"echo kept >work; {STUBBORN}", repo=repository.url)
        self.one.wait_for_output(id, "working")
        os.kill(process_in(SANDBOXES, pod_of(id)["metadata"]["name"], "__adopter"), signal.SIGKILL)
        self.assert_delivered(self.other.wait_for(id), repository, "work", "kept\n")

    def test_a_refused_push_is_delivered_later_by_another_pod(self):
        repository = Repository()
        id = self.one.start(f"echo kept >work; {STUBBORN}", repo=repository.url)
        self.one.wait_for_output(id, "working")
        rig.http("PATCH", repository.api, repository.token, {"archived": True})
        self.one.exec(id, "touch /tmp/go")
        self.assertEqual(self.one.wait_for(id)["state"], "undelivered")
        rig.http("PATCH", repository.api, repository.token, {"archived": False})
        self.assert_delivered(self.other.post(f"/runs/{id}/deliver"), repository, "work", "kept\n")


class Starts(Cluster):
    def test_a_pod_that_cannot_start_says_why(self):
        record = self.one.wait_for(self.one.start("true", image="localhost/missing:1"))
        self.assertEqual((record["ending"], record["exit_code"]), ("start_failed", 125))
        self.assertIn("localhost/missing:1", record["error"]["message"])

    def test_a_pod_with_no_room_says_what_it_waits_for_and_can_be_stopped(self):
        id = self.one.start("true", cpus=4000)
        warnings = wait_until("it says why", lambda: self.other.get(f"/runs/{id}")["warnings"])
        self.assertIn("Insufficient cpu", warnings[0])
        self.assertEqual(self.other.post(f"/runs/{id}/stop")["ending"], "stopped")

    def test_a_pod_with_no_record_is_removed(self):
        pod = pod_of(self.sandbox())
        metadata = {key: pod["metadata"][key] for key in ("namespace", "labels")}
        rig.create({"kind": "Pod", "metadata": metadata | {"name": "stray"}, "spec": pod["spec"]})
        self.other.post("/sweep")
        names = kubectl("-n", SANDBOXES, "get", "pods", "-o", "name")
        self.assertEqual(names, f"pod/{pod['metadata']['name']}\n")


class NoNamespaces(Cluster):
    """Pods with the runtime's default seccomp profile."""

    @classmethod
    def setUpClass(cls):
        rig.upgrade("seccomp.profile=")
        cls.addClassCleanup(rig.upgrade, "seccomp.profile=stowbox/sandbox-1.json")

    def enforce_policy(self):
        """This network ignores NetworkPolicy, so a firewall on each server stands in for it."""
        rule = ["INPUT", "-p", "tcp", "--dport", "7700", "!", "-s", rig.NODE, "-j", "DROP"]
        for server in [self.one, self.other]:
            pid = process_in(SERVERS, server.name, "serve")
            iptables = ["nsenter", "-t", str(pid), "--net", "iptables"]
            rig.run(*iptables, "-A", *rule)
            self.addCleanup(rig.run, *iptables, "-D", *rule)

    def test_with_no_policy_either_it_refuses_to_start(self):
        done = self.one.cli("run", "--", "true", check=False)
        self.assertEqual(done.returncode, 125, done)
        self.assertRegex(done.stderr, "(?s)network namespace of its own.*no NetworkPolicy.*seccomp")

    def test_under_a_policy_it_does_the_main_job(self):
        self.enforce_policy()
        repository = Repository()
        job = ["run", "--json", "--repo", repository.url, "--agent", "claude", "fix the login bug"]
        record = json.loads(self.one.cli(*job).stdout)
        self.assert_delivered(record, repository, "login.txt", "fixed\n")
        self.assert_delivered(record, repository, "notes.txt", "later\n")
        [warning] = record["warnings"]
        self.assertIn("relies on the NetworkPolicy", warning)
        history = self.other.get(f"/workspaces/{record['workspace']}/checkpoints")["items"]
        self.assertEqual(sum("tool_call" in it["labels"] for it in history), 2, history)

    def test_the_agent_reaches_only_what_it_is_allowed_and_sees_no_credential(self):
        self.enforce_policy()
        forge = rig.from_pods(os.environ["GITEA_URL"])
        id = self.sandbox(allow=[forge.removeprefix("http://")], repo=Repository().url)
        ask = f"curl -fsm 3 {{}} {forge}/api/v1/version || echo refused".format
        self.assertIn("version", self.one.exec(id, ask("")))
        self.assertEqual(self.one.exec(id, ask("--noproxy '*'")), "refused\n")
        self.assertEqual(self.one.exec(id, ask("--noproxy '*' --interface eth0")), "refused\n")
        datagram = f"bash -c 'echo >/dev/udp/{rig.NODE}/9' 2>&1 || true"
        self.assertIn("Protocol not supported", self.one.exec(id, datagram))
        self.assertIn("may make no namespaces", self.one.exec(id, "sudo id 2>&1 || true"))
        sealed = ["/etc/stowbox/gitconfig", "/run/stowbox/program/ld.so", "/opt/stowbox-agents/a"]
        for path in sealed:
            self.assertEqual(self.one.exec(id, f"true | tee -a {path} || echo kept"), "kept\n")
        self.assert_sees_no_credential(id)

    def test_a_workspace_comes_back_and_its_files_and_ports_are_served(self):
        self.enforce_policy()
        self.one.cli("run", "-w", "lodged", "--", "sh", "-c", "echo kept >note; echo own >~/note")
        id = self.sandbox(workspace="lodged", image=os.environ["K8S_BUSYBOX_IMAGE"])
        self.one.call("PUT", f"/containers/{id}/files", {"path": "index.html", "content": "put\n"})
        said = self.one.exec(id, "cat note ~/note index.html; id -un; stowbox --help >/dev/null")
        self.assertEqual(said, "kept\nown\nput\nuser\n")
        self.one.exec(id, "httpd -p 8000 </dev/null >/dev/null 2>&1")
        url = self.one.post(f"/sandboxes/{id}/previews", {"port": 8000})["url"]
        to_other = ["--connect-to", "::" + self.other.url.removeprefix("http://")]
        self.assertEqual(rig.run("curl", "-fsSL", "-b", "", *to_other, url).stdout, "put\n")

    def test_tmp_counts_against_the_disk_limit_and_restored_files_do_not(self):
        self.enforce_policy()
        fill = "head -c 8M /dev/urandom >{}".format
        self.one.wait_for(self.one.start(fill("large"), workspace="metered"))
        for script, is_over in [("true", False), (fill("/tmp/large"), True)]:
            record = self.one.wait_for(self.one.start(script, workspace="metered", disk="4M"))
            self.assertEqual("disk limit" in json.dumps(record), is_over, record)

    def test_the_work_of_a_pod_that_is_deleted_by_force_reaches_the_remote(self):
        self.enforce_policy()
        repository, id, name = self.checkpointed_run("forced-lodger")
        with frozen(process_in(SANDBOXES, name, "__pod")):
            kubectl("-n", SANDBOXES, "delete", "pod", name, "--force", "--grace-period=0")
            self.assert_delivered(self.other.wait_for(id), repository, "work", "kept\n")


def processes_of_the_cluster():
    """Yields the id, cgroups and arguments of each process in the test cluster's own cgroup."""
    own = Path(os.environ["KUBECONFIG"]).with_name("cgroups").read_text().split()[0]
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            cgroups = (process / "cgroup").read_text()
            if Path(own).name in cgroups:
                yield int(process.name), cgroups, (process / "cmdline").read_text().split("\0")


def process_in(namespace, pod, argument):
    uid = kubectl("-n", namespace, "get", "pod", pod, "-o", "jsonpath={.metadata.uid}")
    everything = processes_of_the_cluster()
    [pid] = [pid for pid, cgroups, words in everything if uid in cgroups and argument in words]
    return pid


def kubelet():
    [pid] = [pid for pid, _, words in processes_of_the_cluster() if words[0] == "kubelet"]
    return pid


@contextlib.contextmanager
def frozen(pid):
    process = os.pidfd_open(pid)
    signal.pidfd_send_signal(process, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(process, signal.SIGCONT)
        os.close(process)


if __name__ == "__main__":
    unittest.main()
