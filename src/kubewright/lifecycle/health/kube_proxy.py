"""Compares kube-proxy's ConfigMap with the one that kubeadm renders for the stack."""

import contextlib

import yaml

from kubewright.core.manifests import get_object_path
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.api import ApiClient, KubernetesObject
from kubewright.lifecycle.control_plane_status import ControlPlaneHosts
from kubewright.lifecycle.health.conditions import RUN_REFRESH, Condition, ConditionType

# `Readiness` changes these, once every node has its firewall rules.
_ROLLED_OUT_FIELDS = ("mode", "metricsBindAddress")


def _parse_files(config_map: KubernetesObject) -> dict[str, object]:
    files = dict(config_map.get("data", {}))
    with contextlib.suppress(yaml.YAMLError):
        if isinstance(config := yaml.safe_load(files.get("config.conf", "")), dict):
            files["config.conf"] = config | dict.fromkeys(_ROLLED_OUT_FIELDS)
    return files


async def evaluate_config(
    control_plane: ControlPlaneHosts, client: ApiClient, host: SshHost
) -> list[Condition]:
    """`host` is a control plane node whose current bundle is the desired one."""
    if control_plane.inputs.cluster.kubernetes.kube_proxy.mode == "none":
        return []
    manifests = yaml.safe_load_all(await control_plane.executor.run_step(host, "render_kube_proxy"))
    expected = next(manifest for manifest in manifests if manifest["kind"] == "ConfigMap")
    actual = await client.get(get_object_path(expected)) or {}
    if _parse_files(actual) == _parse_files(expected):
        return []
    cause = "the ConfigMap kube-system/kube-proxy differs from the stack's"
    return [Condition(ConditionType.DRIFT, "kube-proxy", cause, RUN_REFRESH)]
