"""`node` and `access.sshKeys` on real machines, read back from the machines themselves."""

import asyncio
import json
import subprocess
from unittest.mock import Mock

import pytest

from kubewright.config import versions
from kubewright.core import keys
from kubewright.kubeadm import user_data
from kubewright.kubeadm.settings import Secrets, Software, SshHost
from kubewright.lifecycle import controllers
from kubewright.lifecycle.inputs import InstallationInputs, JoinTokenInputs
from kubewright.lifecycle.installation import install_machines
from kubewright.lifecycle.nodes import is_ready
from kubewright.local_runtime import image
from kubewright.local_runtime.image.containers import ContainerImage, build_busybox_tree
from kubewright.local_runtime.machine import Machine
from kubewright.stacks.cluster_state import parse_deployment
from tests.cluster import hosts, mirror, proxy
from tests.cluster.live import LiveCluster
from tests.configs import HOST_KEY, build_local_config
from tests.harness.waiting import wait_until
from tests.local.support import create_temporary_network

pytestmark = pytest.mark.e2e

ON_CALL_KEY = keys.derive_client_key("on call")
SECRET_TEXT = "first secret line\nsecond secret line"
SPECIAL_TEXT = "  $(touch /injected) `id` 'a' \"b\" \\n {{c}} é\n\n"
APT_SOURCES = "/etc/apt/sources.list"
SOMAXCONN = "net.core.somaxconn"


def test_a_bare_machine_installs_through_a_proxy_from_a_mirror_with_a_private_ca(tmp_path):
    files = mirror.build_node_image_files("1.34.3") | mirror.build_registry_files(
        ContainerImage(["pause:3.10.1", "kube-proxy:v1.34.3"], {"/file": "content"})
    )
    with (
        create_temporary_network() as network,
        proxy.serve_behind_proxy(tmp_path / "proxy", network.host_address, files) as server,
    ):
        machine = hosts.boot_host(network, "bare", bare=True)
        url = f"https://{server.authority}"
        inputs = InstallationInputs(
            machines=[SshHost(name="bare", id="1", ssh_address=str(machine.address))],
            secrets=Secrets(ssh_seed=hosts.SEED),
            software=Software(
                version="1.34.3",
                containerd=versions.CONTAINERD,
                runc=versions.RUNC,
                cni_plugins=versions.CNI_PLUGINS,
                mirrors={"files": url, "images": {"registry.k8s.io": url}},
                proxy={"httpsProxy": server.proxy_url},
                trusted_certificates=[proxy.CA.certificate],
            ),
        )
        asyncio.run(install_machines(inputs, None, Mock()))
        assert "v1.34.3" in machine.run("/opt/kubewright/kubernetes-1.34.3/kubelet", "--version")
        pulled_images = machine.run("/usr/local/bin/ctr", "-n", "k8s.io", "images", "ls", "-q")
        assert "registry.k8s.io/kube-proxy:v1.34.3" in pulled_images
        assert server.get_proxied_targets() == {server.authority}


def build_node(server):
    repository = f"deb [trusted=yes] https://{server.authority}/apt ./\n"
    return {
        "packages": ["example-package"],
        # Already loaded: a local machine cannot change the kernel that it shares.
        "kernelModules": ["bridge"],
        "sysctls": {SOMAXCONN: 5000},
        "files": {
            APT_SOURCES: {"content": repository},
            "/etc/example/text": {"content": SPECIAL_TEXT, "mode": "0755"},
            "/etc/example/secret": {"contentSecret": "fileText"},
        },
        "commands": ["systemctl is-active kubelet >>/var/log/example || true"],
        "trustedCertificates": [proxy.CA.certificate],
        "proxy": {"httpsProxy": server.proxy_url},
        "registries": {
            server.authority: {"username": proxy.USERNAME, "passwordSecret": "registryPassword"}
        },
    }


def can_log_in(live, machine):
    key_file = live.directory / "on-call"
    key_file.touch(0o600)
    key_file.write_text(ON_CALL_KEY.private)
    options = ["BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"]
    command = ["ssh", "-F/dev/null", f"-i{key_file}", *(f"-o{option}" for option in options)]
    result = subprocess.run(
        [*command, f"kubewright@{machine.address}", "sudo id -u"], capture_output=True, text=True
    )
    assert result.stdout == "0\n" or "Permission denied" in result.stderr, result.stderr
    return result.returncode == 0


def run_private_pod(live, machine, server, name):
    container = {
        "name": "a",
        "image": f"{server.authority}/private/app:1",
        "imagePullPolicy": "Always",
        "command": ["true"],
    }
    spec = {"nodeName": machine.name, "restartPolicy": "Never", "containers": [container]}
    live.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})


def assert_configured(live, machine, server):
    assert "install ok installed" in machine.run("dpkg-query", "-s", "example-package")
    assert machine.run("cat", "/etc/modules-load.d/kubewright.conf") == "bridge\n"
    assert machine.run("sysctl", "-n", SOMAXCONN) == "5000\n"
    assert machine.run("cat", "/etc/example/text") == SPECIAL_TEXT
    assert machine.run("cat", "/etc/example/secret") == SECRET_TEXT
    assert machine.run("stat", "-c%a", "/etc/example/text", "/etc/example/secret") == "755\n600\n"
    assert "injected" not in machine.run("ls", "/")
    assert server.proxy_url in machine.run("apt-config", "dump")
    assert can_log_in(live, machine)
    name = f"pod-{len(live.get('pods')['items'])}"
    run_private_pod(live, machine, server, name)
    live.kubectl("wait", f"pod/{name}", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s")


def boot_from_autoscaler_user_data(live):
    """The local cloud has no autoscaler, so the token and user data are made as for a cloud's."""
    resources = live.get_resources("--show-secrets")
    (pool,) = parse_deployment({"resources": resources}, None).pools
    token_inputs = JoinTokenInputs(
        ssh_options=pool.ssh_options,
        secrets=pool.secrets,
        api=pool.api,
        pool="burst",
        customization=pool.node.customization,
        secret_values=pool.node.secret_values,
    )
    token = asyncio.run(controllers.create_join_token(token_inputs, Mock())).token
    node = pool.node.model_copy(
        update={"pool": "burst", "secret_values": {}, "node_cidrs": [str(live.network.subnet)]}
    )
    cloud_config = user_data.render_for_autoscaled_pool(node, token, HOST_KEY)
    machine = Machine(live.network, "autoscaled").create(cloud_config, pod_network=True)
    wait_until(lambda: is_ready(live.get_nodes().get(machine.name, {"status": {}})), 120)
    return machine


def test_settings_are_applied_in_place_rolled_back_and_undone(tmp_path):
    config = build_local_config(1, general=2)
    busybox = build_busybox_tree(image.ensure_image().system)
    files = proxy.build_apt_files(tmp_path / "package", "example-package")
    files |= mirror.build_registry_files(ContainerImage(["private/app:1"], busybox))
    with LiveCluster(tmp_path, config) as live:
        live.up()
        uids = live.get_node_uids()
        control_plane, first_worker, second_worker = map(live.get_machine, sorted(uids))
        original_sources = first_worker.run("cat", APT_SOURCES)
        original_somaxconn = first_worker.run("sysctl", "-n", SOMAXCONN)
        address = live.network.host_address
        with proxy.serve_behind_proxy(tmp_path / "proxy", address, files) as server:
            config["node"] = build_node(server)
            config["access"] = {"sshKeys": {"on-call": ON_CALL_KEY.public}}
            assert "kubewright:registryPassword" in live.run_expecting_failure("preview")
            live.set_secret("kubewright:registryPassword", proxy.PASSWORD)
            live.set_secret("kubewright:fileText", SECRET_TEXT)
            live.up_and_verify()
            assert_configured(live, control_plane, server)
            assert_configured(live, first_worker, server)

            second_worker.stop()
            second_worker.start()
            wait_until(lambda: "kubelet" in second_worker.run("ps", "-eo", "comm"))
            assert_configured(live, second_worker, server)

            autoscaled = boot_from_autoscaler_user_data(live)
            assert_configured(live, autoscaled, server)
            assert autoscaled.run("cat", "/var/log/example") == "inactive\n"
            live.kubectl("delete", "node", autoscaled.name)
            autoscaled.destroy()
            assert server.get_proxied_targets() == {server.authority}

            config["pools"]["general"]["maxUnavailable"] = 2
            config["pools"]["general"]["node"] = {
                "sysctls": {SOMAXCONN: 6000},
                "commands": ["touch /attempted; cat /etc/example/secret; false"],
            }
            output = live.up_expecting_failure()
            assert "node.commands: this command failed" in output
            assert "rolled back" in output
            assert "attempted" in first_worker.run("ls", "/")
            assert "attempted" not in second_worker.run("ls", "/")
            assert first_worker.run("sysctl", "-n", SOMAXCONN) == "5000\n"
            del config["pools"]["general"]["node"]
            live.up_and_verify()

            live.set_secret("kubewright:registryPassword", "revoked password")
            live.up_and_verify()
            run_private_pod(live, first_worker, server, "refused")
            wait_until(lambda: "401" in json.dumps(live.get("pod", "refused")["status"]))

        del config["node"], config["access"]
        live.up_and_verify()
        assert live.get_node_uids() == uids
        assert first_worker.run("cat", APT_SOURCES) == original_sources
        assert first_worker.run("sysctl", "-n", SOMAXCONN) == original_somaxconn
        assert first_worker.run("find", "/etc/example", "-type", "f") == ""
        assert "kubewright" not in first_worker.run("ls", "/etc/ssl/certs", "/etc/modules-load.d")
        assert "proxy" not in first_worker.run("systemctl", "show", "-pEnvironment", "containerd")
        assert not can_log_in(live, first_worker)
        visible_text = live.transcript + live.read_state_text()
        assert "secret line" not in visible_text
        assert "$(word)" not in visible_text
