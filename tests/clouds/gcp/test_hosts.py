"""Runs the configuration of Google Cloud instances on local machines."""

import asyncio

import asyncssh
import pytest

from kubewright.components.clouds.gcp.instance_spec import adapt_cloud_config
from kubewright.components.clouds.gcp.load_balancer import render_port_redirect
from kubewright.components.clouds.gcp.machines import render_ssh_allow_list
from kubewright.core import keys
from kubewright.kubeadm import user_data
from tests.cluster import hosts
from tests.harness.waiting import wait_until
from tests.local.support import boot_machine, create_temporary_network

pytestmark = pytest.mark.e2e

FETCH_SCRIPT = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1], timeout=5).status)"


def boot_with_gcp_user_data(network, name, files):
    cloud_config = adapt_cloud_config(user_data.render_for_machine(hosts.SEED, name), files)
    return boot_machine(network, name, cloud_config, bare=True)


async def log_in(machine):
    host_key = asyncssh.import_public_key(
        keys.derive_bootstrap_host_key(hosts.SEED, machine.name).public
    )
    async with asyncssh.connect(
        str(machine.address),
        username="kubewright",
        client_keys=[asyncssh.import_private_key(hosts.PRIVATE_KEY)],
        known_hosts=([host_key], [], []),
        agent_path=None,
        config=None,
    ) as connection:
        return (await connection.run("cat /etc/default/instance_configs.cfg", check=True)).stdout


def test_bastion_enforces_its_allow_list_without_a_firewall():
    with create_temporary_network() as network:
        allowing_bastion = boot_with_gcp_user_data(
            network,
            "allowing",
            render_ssh_allow_list(["192.0.2.0/24", f"{network.host_address}/32"]),
        )
        denying_bastion = boot_with_gcp_user_data(
            network, "denying", render_ssh_allow_list(["192.0.2.0/24"])
        )
        agent_settings = asyncio.run(log_in(allowing_bastion))
        assert "[InstanceSetup]\nset_host_keys = false\n" in agent_settings
        assert "[Daemons]\naccounts_daemon = false\n" in agent_settings
        with pytest.raises(asyncssh.PermissionDenied):
            asyncio.run(log_in(denying_bastion))


def test_custom_backend_port_serves_health_checks_clients_and_the_node_itself():
    with create_temporary_network() as network:
        node, client = (boot_with_gcp_user_data(network, name, {}) for name in ("node", "client"))
        # Simulates how Google's guest agent and VPC route a passthrough load balancer's address.
        frontend_address = node.address + 7
        node.run("ip", "route", "add", "local", str(frontend_address), "dev", "eth0")
        client.run("ip", "route", "add", str(frontend_address), "via", str(node.address))
        node.run("systemd-run", "python3", "-m", "http.server", "6443")
        wait_until(lambda: node.run("sh", "-c", "ss -Hltn sport 6443"))
        (rules,) = render_port_redirect(443).values()
        for _ in range(2):  # it is loaded at each start of the kubelet
            node.run("nft", "-f", "-", stdin=rules)
        for caller, address in (
            (client, node.address),
            (client, frontend_address),
            (node, frontend_address),
        ):
            assert (
                caller.run("python3", "-c", FETCH_SCRIPT, f"http://{address}:443/").strip() == "200"
            )
