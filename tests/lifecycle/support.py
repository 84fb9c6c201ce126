"""The plugin's inputs as the real program declares them, with unknown values filled in."""

from kubewright import parse_config
from kubewright.core import x509
from kubewright.lifecycle.inputs import ControlPlaneInputs, WorkerPoolInputs
from kubewright.stacks.plan import plan_cluster
from tests.configs import build_local_config

CA = x509.create_ca("kubernetes")


def get_declared_inputs(resource_type, config):
    resources = plan_cluster(parse_config(config)).resources
    inputs = next(
        resource.inputs
        for resource in resources
        if resource.type == f"kubewright:index:{resource_type}"
    )
    machines = [
        {**machine, "id": machine["name"], "address": f"10.0.0.{index}", "sshAddress": "10.0.1.1"}
        for index, machine in enumerate(inputs["machines"], 1)
    ]
    resolved_values = {
        "caCertificate": CA.certificate,
        "endpoint": {"host": "10.0.0.99", "port": 6443},
    }
    return inputs | {"machines": machines, "node": inputs["node"] | resolved_values, "secrets": {}}


def build_control_plane_inputs(config=None):
    inputs = get_declared_inputs("ControlPlane", config or build_local_config())
    inputs["cluster"]["apiNames"] = []
    inputs["recent"] = "[]"
    return ControlPlaneInputs.model_validate(inputs)


def build_pool_inputs(config):
    return WorkerPoolInputs.model_validate(get_declared_inputs("WorkerPool", config))
