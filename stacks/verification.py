"""Verifies a deployed cluster with test workloads."""

from kubewright.core.logger import ResourceLogger
from kubewright.core.signals import run_interruptibly
from kubewright.lifecycle import api
from kubewright.lifecycle.ssh import SshExecutor
from kubewright.lifecycle.verification.options import ClusterProfile, VerificationOptions
from kubewright.lifecycle.verification.report import VerificationReport
from kubewright.lifecycle.verification.runner import Verification
from kubewright.stacks.cluster_state import ClusterState

_API_TIMEOUT_SECONDS = 20


def verify_cluster(
    state: ClusterState, options: VerificationOptions, logger: ResourceLogger
) -> VerificationReport:
    access = state.api_access
    profile = ClusterProfile(
        is_hosted=state.last_control_plane is None,
        taints_by_autoscaled_pool={pool.pool: pool.taints for pool in state.autoscaled_pools},
    )

    async def run_checks() -> VerificationReport:
        async with api.open_client(
            SshExecutor(access, logger), access.api, timeout_seconds=_API_TIMEOUT_SECONDS
        ) as client:
            return await Verification(client, profile, options).run()

    return run_interruptibly(run_checks)
