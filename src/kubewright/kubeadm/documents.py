"""The configuration documents of kubeadm, the kubelet and kube-proxy."""

from collections.abc import Mapping
from typing import Any

from kubewright.config import versions
from kubewright.config.api_server_flags import DEFAULT_CLUSTER_DOMAIN, FlagValue
from kubewright.config.kubernetes import METRICS_PORTS, Kubernetes
from kubewright.config.labels import (
    CONTROL_PLANE_ROLE,
    POOL_LABEL,
    format_taints,
    is_kubelet_allowed_label,
    split_taint,
)
from kubewright.kubeadm import api_server, component_flags, hardening
from kubewright.kubeadm.settings import (
    OWNER_LABEL,
    ClusterSettings,
    LabelsAndTaints,
    NodeSettings,
    Software,
    SshHost,
)

Document = dict[str, Any]

PATCH_DIRECTORY = "/etc/kubewright/patches"
_KUBEADM_API_VERSION = "kubeadm.k8s.io/v1beta4"


def _build_extra_args(flags: Mapping[str, str]) -> list[Document]:
    return [{"name": name, "value": value} for name, value in sorted(flags.items())]


def _build_component_args(flags: Mapping[str, str]) -> list[Document]:
    return _build_extra_args(dict(api_server.expand_flags(flags)))


def _build_volume(name: str, path: str, *, read_only: bool, path_type: str) -> Document:
    return {
        "name": name,
        "hostPath": path,
        "mountPath": path,
        "readOnly": read_only,
        "pathType": path_type,
    }


def build_node_labels(node: LabelsAndTaints, owner: str) -> dict[str, str]:
    return node.labels | {POOL_LABEL: node.pool, OWNER_LABEL: owner}


def _build_node_registration(node: NodeSettings, name: str | None) -> Document:
    """Labels and taints are set at registration, so that no pod is scheduled before they apply."""
    labels = build_node_labels(node, "pulumi" if name else "autoscaler")
    flags = {
        "node-labels": ",".join(
            f"{k}={v}" for k, v in labels.items() if is_kubelet_allowed_label(k)
        )
    }
    if node.taints:
        flags["register-with-taints"] = format_taints(node.taints)
    return {
        **({"name": name} if name else {}),
        "criSocket": "unix:///run/containerd/containerd.sock",
        "kubeletExtraArgs": _build_extra_args(flags),
        "taints": [],
    }


def build_init_configuration(node: NodeSettings, host: SshHost) -> Document:
    return {
        "apiVersion": _KUBEADM_API_VERSION,
        "kind": "InitConfiguration",
        # kubeadm always creates a bootstrap token. No node uses this one.
        "bootstrapTokens": [{"ttl": "1s"}],
        "localAPIEndpoint": {"advertiseAddress": host.address},
        "nodeRegistration": _build_node_registration(node, host.name),
        "patches": {"directory": PATCH_DIRECTORY},
    }


def build_join_configuration(node: NodeSettings, name: str | None) -> Document:
    """`name` is None for an autoscaled machine, whose Node is named after its hostname."""
    return {
        "apiVersion": _KUBEADM_API_VERSION,
        "kind": "JoinConfiguration",
        "discovery": {"file": {"kubeConfigPath": "discovery.conf"}},
        "nodeRegistration": _build_node_registration(node, name),
    }


def build_image_configuration(software: Software) -> Document:
    """The subset of the ClusterConfiguration that determines the container images."""
    tags = software.image_tags
    return {
        "apiVersion": _KUBEADM_API_VERSION,
        "kind": "ClusterConfiguration",
        "kubernetesVersion": f"v{software.version}",
        "etcd": {"local": {"imageTag": tags.etcd} if tags.etcd else {}},
        "dns": {"imageTag": tags.coredns} if tags.coredns else {},
    }


def _build_api_server_arguments(flags: Mapping[str, FlagValue], version: str) -> Document:
    """`extraArgs`, and `extraEnvs` if a repeated flag needs them to keep its order.

    Before 1.36, kubeadm sorts a repeated flag by value, which would change the issuer of new
    tokens. The values are then references to numbered variables, which the kubelet expands.
    """
    arguments: list[Document] = []
    variables: list[Document] = []
    for name, value in api_server.expand_flags(flags):
        if isinstance(flags[name], tuple) and versions.get_minor_version(version) < 36:
            variable = f"{name.upper().replace('-', '_')}_{len(variables):03}"
            variables.append({"name": variable, "value": value})
            arguments.append({"name": name, "value": f"$({variable})"})
        else:
            arguments.append({"name": name, "value": value})
    return {"extraArgs": arguments} | ({"extraEnvs": variables} if variables else {})


def build_etcd_flags(kubernetes: Kubernetes) -> dict[str, str]:
    """The flags that differ from kubeadm's."""
    flags = component_flags.build_etcd_flags(kubernetes)
    if kubernetes.expose_metrics:
        flags["listen-metrics-urls"] = f"http://0.0.0.0:{METRICS_PORTS['etcd']}"
    return flags


def _build_controller_manager(settings: ClusterSettings) -> Document:
    # At the default 20 QPS, the controllers take six seconds to get their service accounts.
    flags = {"profiling": "false", "kube-api-qps": "100", "kube-api-burst": "150"}
    if not settings.allocate_pod_cidrs:
        flags["allocate-node-cidrs"] = "false"
    if settings.kubernetes.expose_metrics:
        flags["bind-address"] = "0.0.0.0"
    flags |= component_flags.build_controller_manager_flags(settings.kubernetes)
    return {"extraArgs": _build_component_args(flags)}


def _build_scheduler(kubernetes: Kubernetes) -> Document:
    flags = {"profiling": "false"} | component_flags.build_scheduler_flags(kubernetes)
    if kubernetes.expose_metrics:
        flags["bind-address"] = "0.0.0.0"
    scheduler = {"extraArgs": _build_component_args(flags)}
    if path := flags.get("config"):
        # Only this file: its directory also contains the Secret encryption key.
        volume = _build_volume("config", path, read_only=True, path_type="File")
        scheduler["extraVolumes"] = [volume]
    return scheduler


def render_component_files(
    kubernetes: Kubernetes, encryption_keys: Mapping[int, str]
) -> dict[str, str]:
    """The files of `api_server.CONFIG_DIRECTORY` on a control plane node, by name."""
    return {
        **api_server.render_config_files(kubernetes, encryption_keys),
        **component_flags.render_scheduler_files(kubernetes, "/etc/kubernetes/scheduler.conf"),
    }


def build_cluster_configuration(settings: ClusterSettings, node: NodeSettings) -> Document:
    """A key with its default value is omitted, since any difference restarts the API servers."""
    kubernetes = settings.kubernetes
    flags = {"shutdown-delay-duration": f"{settings.failover_seconds}s"}
    if settings.verify_kubelets:
        flags["kubelet-certificate-authority"] = "/etc/kubernetes/pki/ca.crt"
    volumes = [
        ("kubewright", api_server.CONFIG_DIRECTORY, True),
        ("audit", api_server.AUDIT_LOG_DIRECTORY, False),
    ]
    networking = {
        "podSubnet": str(kubernetes.pod_cidr),
        "serviceSubnet": str(kubernetes.service_cidr),
    }
    if kubernetes.cluster_domain != DEFAULT_CLUSTER_DOMAIN:
        networking["dnsDomain"] = kubernetes.cluster_domain
    configuration = build_image_configuration(node.software)
    if etcd_flags := build_etcd_flags(kubernetes):
        configuration["etcd"]["local"]["extraArgs"] = _build_component_args(etcd_flags)
    if kubernetes.kube_proxy.mode == "none":
        configuration["proxy"] = {"disabled": True}
    return configuration | {
        "clusterName": settings.name,
        "controlPlaneEndpoint": node.endpoint.host_port,
        "encryptionAlgorithm": "ECDSA-P256",
        "certificateValidityPeriod": kubernetes.certificate_lifetime,
        "networking": networking,
        "apiServer": {
            "certSANs": sorted({"127.0.0.1", *settings.api_names, *kubernetes.api_names}),
            **_build_api_server_arguments(
                flags | api_server.build_flags(kubernetes, "/etc/kubernetes/pki"),
                kubernetes.version,
            ),
            "extraVolumes": [
                _build_volume(name, path, read_only=read_only, path_type="DirectoryOrCreate")
                for name, path, read_only in volumes
            ],
        },
        "controllerManager": _build_controller_manager(settings),
        "scheduler": _build_scheduler(kubernetes),
    }


def build_api_server_patch(settings: ClusterSettings) -> Document:
    return {"spec": {"terminationGracePeriodSeconds": settings.failover_seconds + 30}}


def build_loopback_certificate_patch() -> list[Document]:
    """For the controller manager and the scheduler, whose health endpoints listen on loopback."""
    directory = "/etc/kubernetes/loopback"
    additions = [
        ("containers/0/command", f"--tls-cert-file={directory}/tls.crt"),
        ("containers/0/command", f"--tls-private-key-file={directory}/tls.key"),
        (
            "containers/0/volumeMounts",
            {"name": "loopback", "mountPath": directory, "readOnly": True},
        ),
        ("volumes", {"name": "loopback", "hostPath": {"path": directory}}),
    ]
    return [{"op": "add", "path": f"/spec/{path}/-", "value": value} for path, value in additions]


def build_signing_certificate_patch(path: str) -> list[Document]:
    """The controller manager's signer rejects a file with more than one certificate."""
    flag = f"--cluster-signing-cert-file={path}"
    return [{"op": "add", "path": "/spec/containers/0/command/-", "value": flag}]


def build_default_flag_patches(kubernetes: Kubernetes) -> dict[str, list[Document]]:
    """By file name, kubeadm patches that add the default flags which the config does not set."""
    explicit_flags = {
        "kube-apiserver": kubernetes.api_server_args,
        "kube-controller-manager": kubernetes.controller_manager_args,
        "kube-scheduler": kubernetes.scheduler_args,
    }
    return {
        f"{executable}-defaults+json.json": [
            {"op": "add", "path": "/spec/containers/0/command/-", "value": f"--{name}={value}"}
            for name, value in flags.items()
            if name not in explicit_flags[executable]
        ]
        for executable, flags in hardening.DEFAULT_FLAGS.items()
    }


def build_coredns_patches(control_plane: LabelsAndTaints) -> dict[str, list[Document]]:
    """By file name, kubeadm's patches of CoreDNS, which must tolerate `control_plane.taints`."""
    # With the default period, a new pod is unready for 10 s, which a drain of the other replica
    # waits for. A running pod still becomes unready after 30 s.
    operations: list[Document] = [
        {"op": "add", "path": f"/spec/template/spec/containers/0/readinessProbe/{key}", "value": n}
        for key, n in {"periodSeconds": 1, "failureThreshold": 30}.items()
    ]
    operations += [
        {
            "op": "add",
            "path": "/spec/template/spec/tolerations/-",
            "value": {"key": taint["key"], "operator": "Exists", "effect": taint["effect"]},
        }
        for taint in map(split_taint, control_plane.taints)
        if (taint["key"], taint["effect"]) != (CONTROL_PLANE_ROLE, "NoSchedule")
    ]
    return {"corednsdeployment+json.json": operations}


def build_kube_proxy_settings(mode: str, expose_metrics: bool) -> dict[str, str]:
    """The KubeProxyConfiguration fields that can change in place. "" selects the default."""
    return {
        "mode": "nftables" if mode == "nftables" else "",
        "metricsBindAddress": f"0.0.0.0:{METRICS_PORTS['kube-proxy']}" if expose_metrics else "",
    }


def build_kube_proxy_configuration(kubernetes: Kubernetes) -> Document:
    no_kernel_tuning = {
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }
    settings = build_kube_proxy_settings(kubernetes.kube_proxy.mode, kubernetes.expose_metrics)
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        **{key: value for key, value in settings.items() if value},
        **({} if kubernetes.kube_proxy.tune_kernel else no_kernel_tuning),
    }
