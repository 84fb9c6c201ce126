"""The cloud controller manager, which initialises nodes and fails over the API address."""

import pulumi
from pulumi import Input, Output

from kubewright.components.addons import workload
from kubewright.components.addons.destination import InstallContext
from kubewright.components.addons.secret import CredentialsSecret
from kubewright.components.addons.workload import (
    FILES_DIRECTORY,
    READ_VERBS,
    ContainerSpec,
    build_rbac_rule,
)
from kubewright.components.clouds.equinix_metal.network import Network

_APP = "cloud-provider-equinix-metal"
_IMAGE = f"quay.io/equinix-oss/{_APP}:v3.8.1"
# It mirrors the `kubernetes` Service, so that node and pod traffic to the API stays in the metro.
_RULES = (
    build_rbac_rule("", "endpoints", f"{READ_VERBS} create update patch"),
    build_rbac_rule("", "services", "create"),
)


def declare_cloud_controller(
    name: str, context: InstallContext, *, network: Network, token: Input[str]
) -> list[pulumi.Resource]:
    settings = {
        "apiKey": token,
        "projectID": network.cloud.project_id,
        "metro": network.cloud.metro,
        "eipTag": network.tag,
        # The address is on every control plane node's loopback, so a check of it would stay local.
        "eipHealthCheckUseHostIP": True,
    }
    container_spec = ContainerSpec(
        _IMAGE,
        command=[f"./{_APP}"],
        args=[
            "--cloud-provider=equinixmetal",
            f"--cloud-config={FILES_DIRECTORY}/cloud-sa.json",
            "--leader-elect=true",
            "--authentication-skip-lookup=true",
        ],
        secret=CredentialsSecret(
            name, context, "metal-cloud-config", {"cloud-sa.json": Output.json_dumps(settings)}
        ),
    )
    return workload.declare_cloud_controller(name, context, _APP, container_spec, rules=_RULES)
