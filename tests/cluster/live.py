"""A real cluster on local machines, operated through pulumi, kubectl and kubewright."""

import json
import subprocess

from kubewright.lifecycle.nodes import is_ready
from kubewright.local_runtime.machine import Machine
from kubewright.local_runtime.network import Network
from tests.harness.stack import Stack

BUSYBOX = "docker.io/library/busybox:local"


def build_web_manifests():
    """A Service, a PodDisruptionBudget, and pods that serve their own name, spread over nodes."""
    labels = {"app": "web"}
    server_script = "hostname >/tmp/index.html; echo serving; exec httpd -f -p 8080 -h /tmp"
    container = {
        "name": "web",
        "image": BUSYBOX,
        "command": ["sh", "-c", server_script],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    }
    spread_constraint = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels},
    }
    pod = {
        "containers": [container],
        "terminationGracePeriodSeconds": 3,
        "topologySpreadConstraints": [spread_constraint],
    }
    selector = {"matchLabels": labels}
    specs = {
        ("apps/v1", "Deployment"): {
            "replicas": 2,
            "selector": selector,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
        ("v1", "Service"): {
            "type": "NodePort",
            "selector": labels,
            "ports": [{"port": 80, "targetPort": 8080, "nodePort": 30080}],
        },
        ("policy/v1", "PodDisruptionBudget"): {"maxUnavailable": 1, "selector": selector},
    }
    return [
        {"apiVersion": api_version, "kind": kind, "metadata": {"name": "web"}, "spec": spec}
        for (api_version, kind), spec in specs.items()
    ]


class LiveCluster(Stack):
    """A context manager that deletes the machines on exit, also after a failure."""

    cli_command = ("kubewright",)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        (self.directory / "transcript.txt").write_text(self.transcript)
        for resource in self.get_resources():
            if resource["type"] == "kubewright:index:Pki":
                Network(resource["outputs"]["uid"]).destroy()

    def up(self, *arguments):
        output = super().up(*arguments)
        self.kubeconfig = self.directory / "kubeconfig"
        self.kubeconfig.write_text(self.get_outputs()["kubeconfig"])
        return output

    def up_and_verify(self, *arguments):
        """Run `up`, then assert that all nodes are Ready and schedulable and no change remains."""
        output = self.up(*arguments)
        nodes = self.get_nodes()
        assert nodes.keys() == self.get_outputs()["nodes"].keys()
        for node in nodes.values():
            assert is_ready(node)
            assert not node["spec"].get("unschedulable")
        changes = self.preview_changes("--refresh")
        assert changes == [], (changes, self.preview_messages)
        return output

    def kubectl(self, *arguments, stdin="", check=True):
        command = [
            "kubectl",
            "--kubeconfig",
            self.kubeconfig,
            "--cache-dir",
            self.directory / "cache",
        ]
        result = subprocess.run(
            [*command, *arguments], input=stdin, text=True, capture_output=True, timeout=300
        )
        assert (result.returncode == 0) == check, result.stdout + result.stderr
        return result.stdout if check else result.stderr

    def kubewright(self, *arguments, stdin="", check=True):
        result = subprocess.run(
            [*self.cli_command, *arguments],
            cwd=self.directory,
            env=self.env,
            input=stdin,
            text=True,
            capture_output=True,
        )
        self.transcript += result.stdout + result.stderr
        assert (result.returncode == 0) == check, result.stdout + result.stderr
        return result.stdout if check else result.stdout + result.stderr

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def get_nodes(self, pool=None):
        selector = ["-l", f"kubewright.io/pool={pool}"] if pool else []
        return {node["metadata"]["name"]: node for node in self.get("nodes", *selector)["items"]}

    def get_node_uids(self, pool=None):
        """The UID of each Node by name. It changes when a node rejoins under the same name."""
        return {name: node["metadata"]["uid"] for name, node in self.get_nodes(pool).items()}

    def deploy_web(self):
        self.apply(*build_web_manifests())
        self.kubectl("rollout", "status", "deployment/web", "--timeout=120s")
        return self.get("pods", "-l", "app=web")["items"]

    @property
    def network(self):
        pki = next(r for r in self.get_resources() if r["type"] == "kubewright:index:Pki")
        return Network(pki["outputs"]["uid"])

    def get_machine(self, name):
        return Machine(self.network, name)

    def get_voting_members(self):
        rows = [line.split() for line in self.kubewright("status").splitlines()]
        return sorted(row[0] for row in rows if {"leader", "follower"} & set(row))

    def get_conditions(self):
        """Assert that `status` fails, and return each cause and advice by (type, subject)."""
        report = json.loads(self.kubewright("status", "--json", check=False))
        assert not report["healthy"]
        return {
            (condition["type"], condition["subject"]): f"{condition['cause']} {condition['advice']}"
            for condition in report["conditions"]
        }

    def apply(self, *items):
        manifest = {"apiVersion": "v1", "kind": "List", "items": items}
        self.kubectl("apply", "-f-", stdin=json.dumps(manifest))

    def get_machine_urn(self, name):
        return next(
            r["urn"] for r in self.get_resources() if r["urn"].endswith(f":Machine::{name}")
        )


def run_step(machine, *arguments):
    return machine.run("bash", "/var/lib/kubewright/current/node.sh", *arguments)


def etcdctl(machine, *arguments):
    return run_step(machine, "etcdctl", *arguments)


def tag_image(machine, source_reference, target_reference):
    machine.run(
        "ctr", "-n", "k8s.io", "images", "tag", "--force", source_reference, target_reference
    )
