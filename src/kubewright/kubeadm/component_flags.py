"""The configurable flags and files of the controller manager, the scheduler and etcd.

A control plane on machines and a hosted one merge these over their own required flags, and pass
the result through `api_server.expand_flags`.
"""

from collections.abc import Mapping, Sequence

from kubewright.config.api_server_flags import FlagValue, split_flag_value
from kubewright.config.kubernetes import Kubernetes
from kubewright.kubeadm import text
from kubewright.kubeadm.api_server import CONFIG_DIRECTORY

SCHEDULER_CONFIG_FILE = "scheduler.yaml"


def _join_lists(flags: Mapping[str, FlagValue]) -> dict[str, str]:
    """These components read each list flag as one comma-separated value."""
    return {
        name: value if isinstance(value, str) else ",".join(value) for name, value in flags.items()
    }


def _append_missing(value: str, required_items: Sequence[str]) -> str:
    """Items have the form NAME or NAME=VALUE, and are compared by name."""
    items = split_flag_value(value)
    names = {item.partition("=")[0] for item in items}
    return ",".join(items + [i for i in required_items if i.partition("=")[0] not in names])


def build_controller_manager_flags(kubernetes: Kubernetes) -> dict[str, str]:
    flags = _join_lists(kubernetes.controller_manager_args)
    if "controllers" in flags:
        required_controllers = ("bootstrapsigner", "tokencleaner")
        flags["controllers"] = _append_missing(flags["controllers"], required_controllers)
    return flags


def build_scheduler_flags(kubernetes: Kubernetes) -> dict[str, str]:
    flags = _join_lists(kubernetes.scheduler_args)
    if kubernetes.scheduler_config:
        flags["config"] = f"{CONFIG_DIRECTORY}/{SCHEDULER_CONFIG_FILE}"
    return flags


def render_scheduler_files(kubernetes: Kubernetes, kubeconfig_path: str) -> dict[str, str]:
    """The scheduler's files in `CONFIG_DIRECTORY`, by name."""
    config = kubernetes.scheduler_config
    if not config:
        return {}
    # With --config, the scheduler ignores --kubeconfig and --profiling.
    document = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "enableProfiling": False,
        **config,
        "clientConnection": config.get("clientConnection", {}) | {"kubeconfig": kubeconfig_path},
    }
    return {SCHEDULER_CONFIG_FILE: text.render_yaml(document)}


def build_etcd_flags(kubernetes: Kubernetes) -> dict[str, str]:
    flags = _join_lists(kubernetes.etcd_args)
    if "feature-gates" in flags:  # it replaces kubeadm's flag of that name
        required_gates = ("InitialCorruptCheck=true",)
        flags["feature-gates"] = _append_missing(flags["feature-gates"], required_gates)
    return flags
