"""Replaces the SSH keys that are derived from the seed, on machines that already run."""

import contextlib
from collections.abc import Sequence

from kubewright.core import keys
from kubewright.core.errors import OperationError
from kubewright.core.logger import ResourceLogger
from kubewright.kubeadm import bundles, plan
from kubewright.kubeadm.key_history import list_fallback_seeds
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.inputs import InstallationInputs
from kubewright.lifecycle.ssh import NO_RETRY, SshExecutor, UnreachableError, gather_results


async def rotate_ssh_keys(
    new: InstallationInputs,
    old: InstallationInputs,
    removed_hosts: Sequence[SshHost],
    logger: ResourceLogger,
) -> None:
    """`removed_hosts` still have to leave the cluster. An unreachable one is skipped."""
    seed, executor = new.secrets.ssh_seed, SshExecutor(new, logger)
    fallback_seeds = list_fallback_seeds(new.ssh_seed_history, old.ssh_generation)
    secrets = new.secrets.model_copy(update={"fallback_ssh_seeds": fallback_seeds})
    fallback_executor = SshExecutor(new.model_copy(update={"secrets": secrets}), logger)
    known_hosts = {(host.name, host.id) for host in old.machines}
    errors: dict[str, str] = {}

    async def connect_host(host: SshHost) -> None:
        try:
            if (host.name, host.id) in known_hosts:
                await fallback_executor.connect(host)
            else:  # An earlier run may have created it with the user data of an earlier seed.
                await fallback_executor.rotate_host_key(host)
        except UnreachableError as error:
            errors[host.name] = str(error)

    async def rotate_keys(host: SshHost) -> None:
        logger.progress(f"{host.name}: replacing the SSH keys")
        host_key = keys.derive_host_key(seed, host.name, host.id)
        revoked_keys = (keys.derive_client_key(item).public for item in fallback_seeds)
        bundle = bundles.build_ssh_keys_bundle({}, host) | {
            "host_key": host_key.private,
            "host_key.pub": host_key.public,
            "client_key.pub": f"{keys.derive_client_key(seed).public}\n",
            "revoked_keys.pub": "".join(f"{key}\n" for key in revoked_keys),
        }
        await fallback_executor.run_step(host, "add_ssh_keys", bundle=bundle)
        # This connection uses only the new keys, which proves that they work.
        await executor.run_step(host, "revoke_ssh_keys", bundle=bundle)

    async def rotate_if_reachable(host: SshHost) -> None:
        with contextlib.suppress(OperationError):
            await fallback_executor.connect(host, NO_RETRY)
            await rotate_keys(host)

    machines = [host for host in new.machines if not host.host_key]
    await gather_results(map(connect_host, machines))
    if errors:
        raise OperationError(
            "\n".join([plan.describe_unreachable_hosts(sorted(errors)), *errors.values()])
        )
    await gather_results(map(rotate_keys, machines))
    await gather_results(rotate_if_reachable(host) for host in removed_hosts if not host.host_key)
