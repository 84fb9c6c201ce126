"""Konnectivity's programs: as images, and as processes on loopback with the product's flags."""

import contextlib
import random
import select
import socket
import socketserver
import subprocess
import threading
from urllib.request import urlopen

import yaml

from kubewright.config import versions
from kubewright.kubeadm.settings import Endpoint
from kubewright.local_runtime.image.containers import ContainerImage
from kubewright.provider.hosted import agents
from tests.harness.waiting import wait_until
from tests.hosted.configs import build_tenant_config
from tests.hosted.test_manifests import plan_manifests
from tests.upstream import programs

AGENT_COUNT_METRIC = "konnectivity_network_proxy_server_ready_backends"
_AGENT_PORT, _HEALTH_PORT = 8132, 8134


def find_program(name):
    return programs.find_program(f"konnectivity-{versions.KONNECTIVITY.removeprefix('v')}", name)


def build_images():
    return [
        ContainerImage(
            [f"registry.k8s.io/kas-network-proxy/{name}:{versions.KONNECTIVITY}"],
            {f"/{name}": find_program(name)},
        )
        for name in ("proxy-server", "proxy-agent")
    ]


def sum_metric(metrics, name, label=""):
    """The sum of the samples of `name` that contain `label`, in the Prometheus text `metrics`."""
    samples = [line for line in metrics.splitlines() if line.startswith(name) and label in line]
    return sum(float(sample.split()[-1]) for sample in samples)


def count_token_reviews(cluster):
    metrics = cluster.kubectl("get", "--raw=/metrics")
    return sum_metric(metrics, "apiserver_request_total", 'resource="tokenreviews"')


class _ForwardingHandler(socketserver.BaseRequestHandler):
    def handle(self):
        balancer = self.server
        balancer.connection_count += 1
        with contextlib.suppress(OSError, IndexError):
            backend = random.choice(balancer.backends)
            with socket.create_connection((backend, _AGENT_PORT)) as upstream:
                peers = {self.request: upstream, upstream: self.request}
                while True:
                    source = select.select(peers, [], [])[0][0]
                    data = source.recv(65536)
                    if backend in balancer.lost_backends:
                        balancer.closed.wait()
                    if not data:
                        return
                    peers[source].sendall(data)


class RandomBalancer(socketserver.ThreadingTCPServer):
    """Picks a backend as kube-proxy does. Connections to `lost_backends` stay open but silent."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _ForwardingHandler)
        self.backends, self.lost_backends, self.connection_count = [], set(), 0
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()


class LoopbackKonnectivity(contextlib.ExitStack):
    """Servers and agents of `api_server`. Only their paths and addresses differ from a tenant's."""

    def __init__(self, api_server, directory, replicas):
        super().__init__()
        self._directory, self._process_count = directory, 0
        self._api_directory = api_server.kubeconfig_file.parent
        self.balancer, self.processes = self.enter_context(RandomBalancer()), {}

        config = build_tenant_config(nodePort=30443, konnectivity=True, replicas=replicas)
        [self.server_command] = [
            container["command"]
            for manifest in plan_manifests(config)[1]
            if manifest["kind"] == "Deployment"
            for container in manifest["spec"]["template"]["spec"]["containers"]
            if container["name"] == "konnectivity-server"
        ]
        endpoint = Endpoint(host="127.0.0.1", port=self.balancer.server_address[1])
        *access_manifests, daemon_set = agents.build_konnectivity_agent(endpoint)
        self.agent_command = daemon_set["spec"]["template"]["spec"]["containers"][0]["command"]

        api_server.apply(access_manifests)
        audience = f"--audience={agents.KONNECTIVITY_SERVER}"
        (directory / "token").write_text(
            api_server.kubectl(
                "create", "token", agents.KONNECTIVITY_AGENT, "-nkube-system", audience
            ).strip()
        )
        kubeconfig = yaml.safe_load(api_server.kubeconfig)
        kubeconfig["users"][0]["user"]["as"] = agents.KONNECTIVITY_SERVER
        (directory / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))

    def _start_process(self, command, build_flags):
        """Returns the loopback address that is passed to `build_flags`."""
        self._process_count += 1
        address = f"127.0.4.{self._process_count}"
        flags = {"admin-bind-address": address} | build_flags(address)
        arguments = [*command[1:], *(f"--{name}={value}" for name, value in flags.items())]
        log = self.enter_context((self._directory / f"{address}.log").open("w"))
        self.processes[address] = process = self.enter_context(
            subprocess.Popen(
                [find_program(command[0].removeprefix("/")), *arguments],
                cwd=self._directory,
                stderr=log,
            )
        )
        self.callback(process.kill)
        return address

    def start_server(self):
        address = self._start_process(
            self.server_command,
            lambda address: {
                "uds-name": f"{address}.socket",
                "agent-bind-address": address,
                "health-bind-address": address,
                "cluster-cert": self._api_directory / "api.crt",
                "cluster-key": self._api_directory / "api.key",
                "kubeconfig": "kubeconfig",
            },
        )
        wait_until(lambda: self.get_metrics(address))
        self.balancer.backends.append(address)
        return address

    def start_agent(self):
        return self._start_process(
            self.agent_command,
            lambda address: {
                "health-server-host": address,
                "ca-cert": self._api_directory / "ca.crt",
                "service-account-token-path": "token",
            },
        )

    def get_metrics(self, address):
        """Empty if the process at `address` does not listen."""
        with (
            contextlib.suppress(OSError),
            urlopen(f"http://{address}:{_HEALTH_PORT}/metrics", timeout=30) as response,
        ):
            return response.read().decode()
        return ""

    def wait_for_agents(self, expected_count):
        """Wait until each server behind the balancer has `expected_count` agents."""
        wait_until(
            lambda: all(
                sum_metric(self.get_metrics(server), AGENT_COUNT_METRIC) == expected_count
                for server in self.balancer.backends
            ),
            timeout_seconds=180,
        )
