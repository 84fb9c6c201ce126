"""The node steps of a rotation, on one machine with no cluster."""

import asyncio
import base64
import json
from unittest.mock import Mock

import pytest
import yaml
from cryptography import x509

from kubewright.core import keys
from kubewright.core.errors import OperationError
from kubewright.kubeadm import bundles
from kubewright.kubeadm.key_history import KeyGenerations, KeyStage, StagedKeys
from kubewright.kubeadm.settings import Secrets, SshHost
from kubewright.lifecycle.inputs import InstallationInputs
from kubewright.lifecycle.installation import install_machines
from kubewright.lifecycle.ssh import NO_RETRY, SshExecutor, UnreachableError
from kubewright.provider.key_generation import create_key_set
from tests.cluster import hosts
from tests.lifecycle.support import build_control_plane_inputs
from tests.local.support import create_temporary_network

pytestmark = pytest.mark.e2e

SEEDS = [hosts.SEED, "second seed", "third seed"]


@pytest.fixture
def machine():
    with create_temporary_network() as network:
        yield hosts.boot_host(network, "node")


def build_installation(machine, generation, *other_hosts):
    address = str(machine.address)
    return InstallationInputs(
        machines=[SshHost(name="node", id="1", address=address, ssh_address=address), *other_hosts],
        secrets=Secrets(ssh_seed=SEEDS[generation]),
        ssh_generation=generation,
        ssh_seed_history=json.dumps(dict(enumerate(SEEDS[: generation + 1]))),
    )


def connect(inputs):
    asyncio.run(SshExecutor(inputs, Mock()).connect(inputs.machines[0], NO_RETRY))


def test_ssh_keys_are_replaced_also_after_an_unrecorded_rotation(machine):
    first, second, third = (build_installation(machine, generation) for generation in range(3))
    asyncio.run(install_machines(first, None, Mock()))
    old_key, other_key = (keys.derive_client_key(seed).public for seed in (SEEDS[0], "other"))
    root_file = "/root/.ssh/authorized_keys"
    script = f'mkdir -p /root/.ssh; printf "%s comment\\n" "$1" "$2" >{root_file}'
    machine.run("sh", "-c", script, "sh", old_key, other_key)

    asyncio.run(install_machines(second, first, Mock()))
    asyncio.run(install_machines(third, first, Mock()))
    connect(third)
    for inputs in (first, second):
        with pytest.raises(UnreachableError, match="another host key"):
            connect(inputs)
    new_key = keys.derive_client_key(SEEDS[2]).public
    assert machine.run("cat", "/home/kubewright/.ssh/authorized_keys").strip() == new_key
    assert machine.run("cat", root_file) == f"{other_key} comment\n"

    # A host key of a finished generation is not accepted again.
    fourth_history = json.dumps(dict(enumerate([*SEEDS, "fourth seed", "fifth seed"])))
    fifth = third.model_copy(
        update={
            "secrets": Secrets(ssh_seed="fifth seed"),
            "ssh_generation": 4,
            "ssh_seed_history": fourth_history,
        }
    )
    with pytest.raises(OperationError, match="another host key"):
        asyncio.run(install_machines(fifth, third.model_copy(update={"ssh_generation": 3}), Mock()))


def test_the_certificates_follow_each_stage_and_keep_it_in_a_renewal(machine):
    installation, inputs = build_installation(machine, 0), build_control_plane_inputs()
    asyncio.run(install_machines(installation, None, Mock()))
    host, old = installation.machines[0], create_key_set(KeyGenerations(), None)
    new = create_key_set(KeyGenerations(certificate_authority=1), old)
    extra_steps = {
        "test.sh": "step_prepare() { prepare_control_plane; write_control_plane_manifests; }\n"
        "step_renew_now() { RENEW_WITHIN=$((1 << 40)) step_renew; }\n"
    }

    def read_certificates(path):
        return x509.load_pem_x509_certificates(machine.run("cat", path).encode())

    for stage, issuer, chain_length, trusted in (
        (KeyStage(0, 0, 0), old, 1, [old]),
        (KeyStage(0, 0, 1), old, 1, [old, new]),
        (KeyStage(0, 1, 1), new, 2, [new, old]),
        (KeyStage(0, 0, 1), old, 1, [old, new]),  # a rollback
        (KeyStage(0, 1, 1), new, 2, [new, old]),
        (KeyStage(1, 1, 1), new, 1, [new]),
    ):
        bundle = extra_steps | bundles.build_control_plane_bundle(
            inputs.cluster, inputs.node, inputs.secrets, host, StagedKeys([old, new], stage)
        )
        for step in ("prepare", "renew_now"):
            asyncio.run(SshExecutor(installation, Mock()).run_step(host, step, bundle=bundle))
            for path, ca_certificate, expected_length in (
                ("/etc/kubernetes/pki/apiserver.crt", issuer.ca_certificate, chain_length),
                (
                    "/etc/kubernetes/pki/apiserver-kubelet-client.crt",
                    issuer.ca_certificate,
                    chain_length,
                ),
                ("/var/lib/kubelet/pki/kubelet-client-current.pem", issuer.ca_certificate, 1),
                ("/etc/kubernetes/pki/etcd/peer.crt", issuer.etcd_ca_certificate, 1),
                (
                    "/etc/kubernetes/pki/front-proxy-client.crt",
                    issuer.front_proxy_ca_certificate,
                    1,
                ),
            ):
                chain = read_certificates(path)
                assert len(chain) == expected_length, (stage, step, path)
                chain[0].verify_directly_issued_by(
                    x509.load_pem_x509_certificate(ca_certificate.encode())
                )
            for name in ("admin", "controller-manager", "scheduler", "kubelet"):
                config = yaml.safe_load(machine.run("cat", f"/etc/kubernetes/{name}.conf"))
                data = base64.b64decode(
                    config["clusters"][0]["cluster"]["certificate-authority-data"]
                )
                assert data.decode() == "".join(key_set.ca_certificate for key_set in trusted)
        manifest = machine.run("cat", "/etc/kubernetes/manifests/kube-controller-manager.yaml")
        signer_path = manifest.rpartition("--cluster-signing-cert-file=")[2].split()[0]
        assert machine.run("cat", signer_path) == issuer.ca_certificate
