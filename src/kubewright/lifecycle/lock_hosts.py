"""Selects the hosts of a cluster's lock, in the same way for the plugin and for commands."""

from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.inputs import (
    ControlPlaneInputs,
    InstallationInputs,
    KubernetesApiInputs,
    WorkerPoolInputs,
)

_HOSTS_PER_POOL = 3


def select_lock_hosts(inputs: object) -> list[SshHost]:
    """The control plane hosts in `inputs` or, with a hosted control plane, a pool's first hosts."""
    match inputs:
        case ControlPlaneInputs() | InstallationInputs(control_plane=True):
            return inputs.machines
        case WorkerPoolInputs() if not inputs.api.control_plane_hosts:
            return inputs.machines[:_HOSTS_PER_POOL]
        case KubernetesApiInputs():
            return inputs.api.control_plane_hosts
        case _:
            return []
