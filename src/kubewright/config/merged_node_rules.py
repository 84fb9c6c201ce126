"""Rules for a group's `node` settings once they are merged over the cluster's."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from kubewright.config.cluster_base import BaseClusterConfig
from kubewright.config.model import FieldError

_KUBE_PROXY_SYSCTLS = (
    "net.netfilter.nf_conntrack_tcp_timeout_established",
    "net.netfilter.nf_conntrack_tcp_timeout_close_wait",
    "net.netfilter.nf_conntrack_max",
)


def validate_merged_node(config: BaseClusterConfig, name: str, path: str) -> Iterator[FieldError]:
    """`path` is the key path of `config.groups[name]`."""
    node, own_node = config.get_node(name), config.groups[name].node

    def get_key_path(is_own: bool, key: str) -> str:
        return f"{path}.node.{key}" if is_own else f"node.{key}"

    mirror_paths = {
        f"/etc/containerd/certs.d/{registry}" for registry in config.kubernetes.mirrors.images
    }
    for file_path in node.files:
        key_path = get_key_path(file_path in own_node.files, f"files.{file_path}")
        for parent in map(str, PurePosixPath(file_path).parents):
            if parent in node.files:
                yield FieldError(key_path, f"{parent} is a file, not a directory", "remove one")
            if parent in mirror_paths:
                yield FieldError(
                    key_path, "kubernetes.mirrors.images manages this directory", "remove one"
                )
    if config.kubernetes.kube_proxy.tune_kernel:
        for sysctl in filter(node.sysctls.__contains__, _KUBE_PROXY_SYSCTLS):
            yield FieldError(
                get_key_path(sysctl in own_node.sysctls, f"sysctls.{sysctl}"),
                "kube-proxy overwrites it at each start",
                "remove it, or create the cluster with kubernetes.kubeProxy.tuneKernel: false",
            )
    if node.proxy.no_proxy and not (node.proxy.http_proxy or node.proxy.https_proxy):
        yield FieldError(
            get_key_path(bool(own_node.proxy.no_proxy), "proxy.noProxy"),
            "has no effect without a proxy",
            "set httpsProxy, or remove it",
        )
