"""The Hetzner program on local machines, which boot the user data sent to Hetzner.

The add-ons do not run here, so nodes register but do not become Ready.
"""

import base64
import socket
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from kubewright import parse_config
from kubewright.components.clouds.hetzner.node_files import extend_user_data
from kubewright.kubeadm import user_data
from kubewright.kubeadm.settings import STOP_ON_DESTROY_LABEL, NodeSettings
from kubewright.stacks.plan import plan_cluster
from tests import environment
from tests.clouds.hetzner.contract import HetznerFixture
from tests.clouds.hetzner.local_project import (
    PRIVATE_INTERFACE,
    LocalMachineHcloudProvider,
    open_local_project,
)
from tests.clouds.hetzner.support import build_cluster, get_autoscaler_config
from tests.cluster.live import BUSYBOX
from tests.configs import HOST_KEY
from tests.harness.api_server import ApiServer
from tests.harness.simulated import SimulatedHosts
from tests.harness.waiting import wait_until
from tests.local.support import can_connect, wait_until_booted

pytestmark = pytest.mark.e2e

KUBERNETES = {
    "version": "1.34.3",
    "imageTags": {"etcd": "3.5.16-0", "coredns": "v1.8.4"},
    "kubeProxy": {"tuneKernel": False},
}


class LocalMachineHetznerFixture(HetznerFixture):
    def create_plugins(self, exit_stack):
        exit_stack.enter_context(self.api.serve())
        return [LocalMachineHcloudProvider(self.project), SimulatedHosts({"Readiness": dict})]


@pytest.fixture
def project():
    with open_local_project() as local_project:
        yield local_project


def boot_server(project, name, cloud_config, *, is_attached=True):
    """Create a server as the autoscaler does, and return its machine."""
    server = project.create_server(
        name, server_type="cx23", location="fsn1", user_data=cloud_config, labels={}
    )
    if is_attached:
        (network,) = project.list_resources("network")
        project.attach_server(server, network["id"], str(project.private.subnet))
    project.power_on_server(server)
    return project.get_machine(name)


def build_config(project, *edits):
    network = ("cloud.network", project.network_config)
    return build_cluster({"kubernetes": KUBERNETES, "protect": False}, network, *edits)


def render_autoscaled_user_data(project):
    plan = plan_cluster(parse_config(build_config(project)))
    (pool,) = plan.of_type("kubewright:index:WorkerPool")
    node = NodeSettings.model_validate(pool.inputs["node"])
    return user_data.render_for_autoscaled_pool(node, "abcdef.0123456789abcdef", HOST_KEY)


def read_file(machine, path):
    """Empty if the file does not exist."""
    return machine.run("sh", "-c", 'cat "$1" 2>/dev/null; true', "sh", path)


def build_service(name, **metadata):
    spec = {"type": "LoadBalancer", "ports": [{"port": 80}]}
    metadata["name"] = name
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def build_autoscaler_deployment():
    labels = {STOP_ON_DESTROY_LABEL: "true"}
    pod = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "a", "image": BUSYBOX}]},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "autoscaler", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    }


def get_node_address(node):
    return node["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"]


def test_servers_and_an_autoscaled_machine_join_over_a_late_private_interface(project, tmp_path):
    project.dhcp_delay_seconds = 60
    cluster = build_config(project, ("controlPlane.count", 1), ("pools.general.count", 1))
    hetzner = LocalMachineHetznerFixture(project)
    with hetzner.open_stack(tmp_path, cluster) as (stack, harness):
        stack.up()
        outputs = stack.get_outputs()
        (tmp_path / "kubeconfig").write_text(outputs["kubeconfig"])
        api = ApiServer(tmp_path / "kubeconfig", environment.BIN)
        assert len(outputs["nodes"]) == 2
        for name, node_output in outputs["nodes"].items():
            node = api.get("node", name)
            assert (
                get_node_address(node)
                == node_output["address"]
                == str(project.private.acquire_lease(name).address)
            )
            taints = [taint["key"] for taint in node["spec"]["taints"]]
            assert "node.cloudprovider.kubernetes.io/uninitialized" in taints

        group, node_config = min(get_autoscaler_config(harness.call_log)["nodeConfigs"].items())
        name = f"{group}-5f3a9c0d1e2b4a67"
        project.dhcp_delay_seconds = None
        boot_server(project, name, node_config["cloudInit"])
        node = wait_until(lambda: api.get("node", name), 180)
        assert get_node_address(node) == str(project.private.acquire_lease(name).address)
        assert node["metadata"]["labels"].items() >= node_config["labels"].items()
        assert node_config["labels"]["workload"] == "batch"
        assert node_config["taints"][0] in node["spec"]["taints"]

        selector = "--selector=kubewright.io/token-of=burst"
        (token,) = api.get("secrets", "--namespace=kube-system", selector)["items"]
        expiration = datetime.fromisoformat(base64.b64decode(token["data"]["expiration"]).decode())
        assert expiration > datetime.now(UTC) + timedelta(days=300)

        cluster["pools"]["burst"]["labels"] = {"workload": "other"}
        stack.up()
        assert api.get("node", name)["metadata"]["labels"]["workload"] == "other"
        del cluster["pools"]["burst"], cluster["autoscaler"]
        stack.up()
        assert not api.get("node", name)
        assert not api.get("secrets", "--namespace=kube-system", selector)

        adopting_service = build_service(
            "adopted", annotations={"load-balancer.hetzner.cloud/name": "mine"}
        )
        api.apply([build_service("web"), adopting_service, build_autoscaler_deployment()])
        teardown = next(r["urn"] for r in stack.get_resources() if r["type"].endswith(":Teardown"))
        stack.pulumi("destroy", "--yes", "--skip-preview", "--target", teardown)
        assert api.get("deployment", "autoscaler")["spec"]["replicas"] == 0
        assert api.get("service", "adopted") and not api.get("service", "web")
        project.remove_resource("server", project.get_by_name("server", name)["id"])
        stack.destroy()
        assert harness.plugins["hcloud"].list_resources() == []


def test_machine_configures_its_private_interface_and_resolvers(project):
    project.add_resource("network", "prod")
    machine = boot_server(project, "alone", render_autoscaled_user_data(project))
    arguments = wait_until(lambda: read_file(machine, "/etc/kubewright/kubelet.env"))
    assert f"--node-ip={project.private.acquire_lease('alone').address} " in arguments
    assert " mtu 1450 " in machine.run("ip", "link", "show", PRIVATE_INTERFACE)
    with socket.create_server((str(project.private.host_address), 0)) as listener:
        assert can_connect(machine, *listener.getsockname())

    drop_in = yaml.safe_load(read_file(machine, "/etc/kubewright/kubelet.d/20-resolvers.conf"))
    public = project.public
    ipv4_resolvers = f"nameserver {public.gateway_address}\nnameserver {public.host_address}\n"
    assert read_file(machine, drop_in["resolvConf"]) == ipv4_resolvers
    ipv6_settings = "search example.com\nnameserver ::1\n"
    for host_settings, expected in [("", ipv4_resolvers), (ipv6_settings, ipv6_settings)]:
        machine.run("tee", "/etc/resolv.conf", stdin=host_settings)
        machine.run("bash", "/etc/kubewright/boot.sh")
        assert read_file(machine, drop_in["resolvConf"]) == expected


def test_fixed_server_configures_its_private_interface_before_any_ssh_connection(project):
    network = parse_config(build_config(project)).cloud.network
    cloud_config = extend_user_data(user_data.render_for_machine("seed", "alone"), network)
    machine = boot_server(project, "alone", cloud_config, is_attached=False)
    server, network_id = (
        project.get_by_name("server", "alone"),
        project.add_resource("network", "prod")["id"],
    )
    project.attach_server(server, network_id, str(network.node_subnet_cidr))
    wait_until_booted(machine)
    with socket.create_connection((server["private_net"][0]["ip"], 22), timeout=30) as connection:
        assert connection.recv(4) == b"SSH-"


def test_machine_without_private_interface_does_not_use_the_public_one(project):
    machine = boot_server(project, "alone", render_autoscaled_user_data(project), is_attached=False)
    expected_error = f"No interface got an address in {project.private.subnet}"
    wait_until(lambda: expected_error in read_file(machine, "/var/log/cloud-init-output.log"), 300)
    assert "kubelet.env" not in machine.run("ls", "/etc/kubewright")
