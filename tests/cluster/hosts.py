"""Local machines that a test boots outside Pulumi, to serve as static hosts."""

from kubewright.core import keys
from kubewright.kubeadm import user_data
from kubewright.local_runtime.machine import Machine

SEED = "static test hosts"
PRIVATE_KEY = keys.derive_client_key(SEED).private


def boot_host(network, name, **options):
    return Machine(network, name).create(user_data.render_for_machine(SEED, name), **options)


def build_host_entry(machine):
    """The entry of `machine` under `hosts` in a stack file."""
    host_key = keys.derive_bootstrap_host_key(SEED, machine.name).public
    return {"address": str(machine.address), "user": "kubewright", "hostKey": host_key}
