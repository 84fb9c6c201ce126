"""The installation step of cloud machines, on a bare Debian machine against a mirror."""

import asyncio
from unittest.mock import Mock

import pytest

from kubewright.config import versions
from kubewright.core.errors import OperationError
from kubewright.kubeadm.settings import Secrets, Software, SshHost
from kubewright.lifecycle.inputs import InstallationInputs
from kubewright.lifecycle.installation import install_machines
from kubewright.local_runtime.image.containers import ContainerImage
from tests.cluster import hosts, mirror
from tests.local.support import create_temporary_network

pytestmark = pytest.mark.cluster

KUBELET = "/dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet"


def test_a_bare_machine_installs_only_files_with_matching_checksums():
    files = mirror.build_node_image_files("1.34.3") | mirror.build_registry_files(
        ContainerImage(["pause:3.10.1", "kube-proxy:v1.34.3"], {"/file": "content"})
    )
    with (
        create_temporary_network() as network,
        mirror.serve_mirror(network.host_address, files) as url,
        asyncio.Runner() as runner,
    ):
        machine = hosts.boot_host(network, "bare", bare=True)
        assert machine.run("sh", "-c", "command -v containerd kubelet runc || true") == ""
        inputs = InstallationInputs(
            machines=[SshHost(name="bare", id="1", ssh_address=str(machine.address))],
            secrets=Secrets(ssh_seed=hosts.SEED),
            software=Software(
                version="1.34.3",
                containerd=versions.CONTAINERD,
                runc=versions.RUNC,
                cni_plugins=versions.CNI_PLUGINS,
                mirrors={"files": url, "images": {"registry.k8s.io": url}},
            ),
        )

        def get_install_error(path, response):
            original_response, files[path] = files[path], response
            expected_message = "bare: the step `install_software` failed"
            with pytest.raises(OperationError, match=expected_message) as raised:
                runner.run(install_machines(inputs, None, Mock()))
            files[path] = original_response
            return str(raised.value)

        assert f"{url}{KUBELET} does not match" in get_install_error(KUBELET, b"something else")
        message = get_install_error(KUBELET, 403)
        assert "403" in message
        assert f"Could not download {url}{KUBELET}" in message
        assert "holds no checksum" in get_install_error(
            f"{KUBELET}.sha256", b"<html>Sign in</html>"
        )
        assert "kubernetes-1.34.3" not in machine.run("ls", "/opt/kubewright").split()
        # The images were pulled while those downloads failed.
        ctr = ("/usr/local/bin/ctr", "-n", "k8s.io")
        machine.run(*ctr, "images", "rm", "registry.k8s.io/kube-proxy:v1.34.3")
        message = get_install_error("/v2/kube-proxy/manifests/v1.34.3", 403)
        assert "Could not pull registry.k8s.io/kube-proxy:v1.34.3" in message

        runner.run(install_machines(inputs, None, Mock()))
        assert "v1.34.3" in machine.run("/opt/kubewright/kubernetes-1.34.3/kubelet", "--version")
        assert "runc version" in machine.run("/usr/local/bin/runc", "--version")
        assert "bridge" in machine.run("ls", "/opt/cni/bin")
        pulled_images = set(machine.run(*ctr, "images", "ls", "-q").split())
        assert {
            "registry.k8s.io/pause:3.10.1",
            "registry.k8s.io/kube-proxy:v1.34.3",
        } <= pulled_images
        assert machine.run(*ctr, "plugins", "ls", "id==cri").split()[-1] == "ok"
