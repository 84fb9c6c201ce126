"""Installs node software while other cloud resources are created, and claims static hosts."""

import json
import secrets

from kubewright.core.errors import OperationError
from kubewright.core.logger import ResourceLogger
from kubewright.kubeadm import bundles, plan
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.inputs import (
    HostClaimInputs,
    InstallationInputs,
    InstallationOutputs,
    parse_hosts,
)
from kubewright.lifecycle.probe import probe_host
from kubewright.lifecycle.ssh import NO_RETRY, SshExecutor, UnreachableError, gather_results
from kubewright.lifecycle.ssh_keys import rotate_ssh_keys


async def install_machines(
    new: InstallationInputs,
    old: InstallationInputs | None,
    logger: ResourceLogger,
    previous_machines: str = "[]",
) -> None:
    """`previous_machines` is that of the resource's stored outputs."""
    if old and new.ssh_generation != old.ssh_generation:
        addresses = {host.ssh_address for host in new.machines}
        earlier_hosts = dict.fromkeys([*old.machines, *parse_hosts(previous_machines)])
        removed_hosts = [host for host in earlier_hosts if host.ssh_address not in addresses]
        await rotate_ssh_keys(new, old, removed_hosts, logger)
    executor = SshExecutor(new, logger)
    known_hosts = {(host.name, host.id) for host in old.machines} if old else set()

    async def prepare_host(host: SshHost) -> None:
        if (host.name, host.id) not in known_hosts:
            await executor.rotate_host_key(host)
        elif old and (old.software, old.ssh_keys) == (new.software, new.ssh_keys):
            return
        elif new.software:
            try:
                await executor.connect(host, NO_RETRY)
            except UnreachableError:
                return  # The pool's reconciler handles this, and installs later if needed.
        if new.software:
            logger.progress(f"{host.name}: downloading Kubernetes {new.software.version}")
            bundle = bundles.build_installation_bundle(new.software, new.control_plane)
            await executor.run_step(host, "install_software", bundle=bundle)
        elif new.ssh_keys or (old and old.ssh_keys):
            bundle = bundles.build_ssh_keys_bundle(new.ssh_keys, host)
            await executor.run_step(host, "sync_ssh_keys", bundle=bundle)

    await gather_results(map(prepare_host, new.machines))


def create_next_revision(
    new: InstallationInputs, old: InstallationInputs, old_outputs: InstallationOutputs
) -> InstallationOutputs:
    earlier_hosts = (
        [*old.machines, *parse_hosts(old_outputs.previous_machines)] if new.control_plane else []
    )
    previous_hosts = [host for host in dict.fromkeys(earlier_hosts) if host not in new.machines][
        :10
    ]
    return InstallationOutputs(
        revision=secrets.token_hex(4),
        previous_machines=json.dumps([host.model_dump() for host in previous_hosts]),
    )


async def claim_host(inputs: HostClaimInputs, logger: ResourceLogger) -> None:
    host_status = await probe_host(SshExecutor(inputs, logger), inputs.host, inputs.ca_certificate)
    if host_status.error or host_status.belongs_to_other_cluster:
        raise OperationError(
            host_status.error or plan.describe_conflicting_hosts([inputs.host.name])
        )


async def release_host(inputs: HostClaimInputs, logger: ResourceLogger) -> None:
    executor, host = SshExecutor(inputs, logger), inputs.host
    host_status = await probe_host(executor, host, inputs.ca_certificate, NO_RETRY)
    if host_status.error:
        logger.warn(
            f"{host_status.error}\nThe host was not cleaned and may still have the cluster's"
            " private keys: wipe it."
        )
    elif not host_status.belongs_to_other_cluster:
        logger.progress(f"{host.name}: cleaning")
        await executor.run_step(host, "clean_host", bundle=bundles.build_ssh_keys_bundle({}, host))
