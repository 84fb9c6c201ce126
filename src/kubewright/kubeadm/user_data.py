"""cloud-init user data. Anyone with access to the cloud's instance metadata can read it."""

import base64
from typing import Any

from kubewright.core import keys
from kubewright.kubeadm import text
from kubewright.kubeadm.settings import MACHINE_USER, NodeSettings
lazy from kubewright.kubeadm import bundles

_FIRST_BOOT_DIRECTORY = "/var/lib/kubewright/first-boot"


def _render_cloud_config(authorized_key: str, **settings: Any) -> str:
    user = {
        "name": MACHINE_USER,
        "shell": "/bin/bash",
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "ssh_authorized_keys": [authorized_key],
    }
    common = {"users": [user], "ssh_pwauth": False, "ssh_genkeytypes": ["ed25519"]}
    return "#cloud-config\n" + text.render_yaml(common | settings)


def render_for_machine(seed: str, name: str) -> str:
    """For a machine that is provisioned over SSH: an authorized key and a bootstrap host key."""
    key = keys.derive_bootstrap_host_key(seed, name)
    return _render_cloud_config(
        keys.derive_client_key(seed).public,
        ssh_keys={"ed25519_private": key.private, "ed25519_public": key.public},
    )


def render_for_autoscaled_pool(node: NodeSettings, token: str, ssh_public_key: str) -> str:
    """For machines that install their software and join the cluster at first boot."""
    discovery = text.render_kubeconfig("join", node.endpoint.url, node.ca_certificate, token=token)
    archive = {
        "path": f"{_FIRST_BOOT_DIRECTORY}/bundle.tar.gz",
        "permissions": "0600",
        "encoding": "b64",
        "content": base64.b64encode(
            bundles.create_archive(bundles.build_worker_bundle(node, None, discovery))
        ).decode(),
    }
    join_command = (
        f"cd {_FIRST_BOOT_DIRECTORY} && chmod 700 . && tar -xzmf bundle.tar.gz && rm bundle.tar.gz"
        " && for try in 1 2 3 4 5; do bash node.sh join_cluster && exit; sleep 10; done; exit 1"
    )
    return _render_cloud_config(
        ssh_public_key, write_files=[archive], runcmd=[["sh", "-c", join_command]]
    )
