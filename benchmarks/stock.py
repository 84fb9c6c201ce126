"""The baseline: the procedures of kubeadm's manual, on the same machines and images.

Commands run on each machine's console, so the baseline has no SSH overhead. It uses kubeadm's
defaults, except for the settings that local machines need.
"""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import stock_installation
from kubewright.config.kubernetes import Kubernetes
from kubewright.kubeadm import bundles, documents, text
from kubewright.local_runtime import load_balancer
from tests.cluster import hosts
from tests.harness.waiting import wait_until

# The systemd unit that the kubelet's package would install.
_KUBELET_UNIT = """\
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecCondition=/usr/bin/test -f /var/lib/kubelet/config.yaml
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml \\
  --config-dir=/etc/kubewright/kubelet.d --kubeconfig=/etc/kubernetes/kubelet.conf \\
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=1
"""
_KUBEADM_API_VERSION = "kubeadm.k8s.io/v1beta4"
# The local machines' CoreDNS is older than the Corefile that kubeadm writes for it.
_IGNORE_COREDNS_FLAG = "--ignore-preflight-errors=CoreDNSUnsupportedPlugins"
# From 1.35, kubeadm rejects cgroup v1, which a local machine inherits from its host.
_IGNORE_CGROUP_FLAG = "--ignore-preflight-errors=SystemVerification"
_WAIT_FOR_BOOT_SCRIPT = "until [ -e /var/lib/cloud/instance/boot-finished ]; do sleep 0.1; done"
_WAIT_FOR_DNS_SCRIPT = (
    bundles.build_script_bundle()["probe.sh"]
    + "until query_cluster_dns 10.96.0.10 cluster.local; do sleep 0.25; done"
)


def _map_concurrently(action, items):
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(action, items))


def _link_binaries(machine, version, *programs):
    for program in programs:
        machine.run("ln", "-sf", f"/opt/kubewright/kubernetes-{version}/{program}", "/usr/bin/")


class StockCluster:
    """With `mirrors`, a value of kubernetes.mirrors, the machines are bare and install from it."""

    def __init__(self, network, size, mirrors=None):
        self.network, self._size, self._mirrors = network, size, mirrors
        self._preflight_flags = [_IGNORE_CGROUP_FLAG] if mirrors else []

    def kubectl(self, *arguments):
        return self.control_plane_nodes[0].run(
            "kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", *arguments
        )

    def kubeconfig(self):
        return self.control_plane_nodes[0].run("cat", "/etc/kubernetes/admin.conf")

    def create(self, version):
        def boot_node(name):
            machine = hosts.boot_host(
                self.network,
                name,
                control_plane="cp" in name,
                pod_network=True,
                bare=bool(self._mirrors),
            )
            machine.run("sh", "-c", _WAIT_FOR_BOOT_SCRIPT)
            if self._mirrors:
                stock_installation.install_runtime(machine, self._mirrors)
                self._download_kubernetes(machine, version)
            _link_binaries(machine, version, "kubeadm", "kubelet", "kubectl")
            machine.run("tee", "/etc/systemd/system/kubelet.service", stdin=_KUBELET_UNIT)
            return machine

        load_balancer.start(self.network)
        control_plane_names = [f"cp{index}" for index in range(self._size.control_plane_count)]
        worker_names = [f"w{index}" for index in range(self._size.worker_count)]
        machines = _map_concurrently(boot_node, [*control_plane_names, *worker_names])
        self.control_plane_nodes = machines[: self._size.control_plane_count]
        self.workers = machines[self._size.control_plane_count :]
        certificate_key, first_node = secrets.token_hex(32), self.control_plane_nodes[0]
        cluster = {
            "apiVersion": _KUBEADM_API_VERSION,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{version}",
            "controlPlaneEndpoint": f"{self.network.gateway_address}:6443",
            "networking": {"podSubnet": "10.244.0.0/16", "serviceSubnet": "10.96.0.0/16"},
        }
        if not self._mirrors:
            cluster |= {"etcd": {"local": {"imageTag": "3.5.16-0"}}, "dns": {"imageTag": "v1.8.4"}}
        init = {
            "apiVersion": _KUBEADM_API_VERSION,
            "kind": "InitConfiguration",
            "certificateKey": certificate_key,
        }
        proxy = documents.build_kube_proxy_configuration(
            Kubernetes(version=version, kubeProxy={"tuneKernel": False})
        )
        first_node.run("tee", "/root/kubeadm.yaml", stdin=text.render_yaml(init, cluster, proxy))
        output = first_node.run(
            "kubeadm",
            "init",
            "--config=/root/kubeadm.yaml",
            "--upload-certs",
            *self._preflight_flags,
        )
        join_command = output[output.rindex("kubeadm join") :].replace("\\", "").split()
        join_command += self._preflight_flags
        for machine in self.control_plane_nodes[1:]:
            machine.run(*join_command, "--control-plane", "--certificate-key", certificate_key)
        _map_concurrently(lambda machine: machine.run(*join_command), self.workers)
        self._wait_until_usable()

    def upgrade(self, version):
        machines = [*self.control_plane_nodes, *self.workers]
        if self._mirrors:
            _map_concurrently(partial(self._download_kubernetes, version=version), machines)
        for machine in machines:
            _link_binaries(machine, version, "kubeadm")
            step = (
                ("apply", f"v{version}", "--yes")
                if machine == self.control_plane_nodes[0]
                else ("node",)
            )
            machine.run(
                "kubeadm", "upgrade", *step, *(self._preflight_flags or [_IGNORE_COREDNS_FLAG])
            )
            self.kubectl("drain", machine.name, "--ignore-daemonsets")
            _link_binaries(machine, version, "kubelet", "kubectl")
            machine.run("systemctl", "restart", "kubelet")
            wait_until(partial(self._is_upgraded, machine, version), timeout_seconds=600)
            self.kubectl("uncordon", machine.name)
        self._wait_until_usable()

    def _download_kubernetes(self, machine, version):
        stock_installation.download_kubernetes(machine, self._mirrors, version)
        if "cp" in machine.name:
            stock_installation.pull_control_plane_images(machine, version)

    def _is_upgraded(self, machine, version):
        """A new kubelet restarts the control plane pods, so the next node must wait for them."""
        readiness_script = "curl -fsk https://127.0.0.1:6443/readyz || true"
        if (
            machine in self.control_plane_nodes
            and machine.run("sh", "-c", readiness_script) != "ok"
        ):
            return False
        selector = f"--field-selector=spec.nodeName={machine.name}"
        pods = json.loads(self.kubectl("get", "pods", "-A", selector, "-ojson"))["items"]
        containers = [c for pod in pods for c in pod["status"].get("containerStatuses", [])]
        return version in self.kubectl("get", "node", machine.name) and all(
            container["ready"] for container in containers
        )

    def _wait_until_usable(self):
        self.kubectl("wait", "--for=condition=Ready", "nodes", "--all", "--timeout=300s")
        self.workers[-1].run("timeout", "300", "bash", "-c", _WAIT_FOR_DNS_SCRIPT)
