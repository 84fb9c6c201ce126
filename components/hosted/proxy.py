"""The proxy that all Tunneling tenants of one management cluster share."""

import pulumi
from pulumi import ResourceOptions

from kubewright.components import kubernetes
from kubewright.components.hosted import exposure, workloads
from kubewright.config import hosted
from kubewright.config.digest import compute_digest
from kubewright.config.kubernetes import API_PORT
from kubewright.core.manifests import (
    Manifest,
    build_app_labels,
    build_config_volume,
    build_haproxy_container,
    build_manifest,
)
from kubewright.provider.hosted import tunnel

_NAME, _NAMESPACE = "tunneling-proxy", tunnel.PROXY_NAMESPACE


def _build_deployment(config: hosted.TunnelingProxy, config_map: str) -> Manifest:
    readiness_probe = {"tcpSocket": {"port": API_PORT}, "periodSeconds": 2}
    container = build_haproxy_container(_NAME) | {
        "readinessProbe": readiness_probe,
        # New connections arrive until every node has removed this pod from the Service's endpoints.
        "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
    }
    volumes = [build_config_volume(config_map)]
    return workloads.build_workload(
        "Deployment", _NAME, _NAMESPACE, config.replicas, [container], volumes
    )


def _build_service(config: hosted.TunnelingProxy) -> Manifest:
    port = {"name": "secure", "port": API_PORT}
    if config.node_port:
        spec = {"type": "NodePort", "ports": [port | {"nodePort": config.node_port}]}
    else:
        spec = exposure.build_load_balancer_spec(config.load_balancer) | {"ports": [port]}
    meta = {"annotations": config.load_balancer.annotations}
    return build_manifest(
        "Service", _NAME, _NAMESPACE, meta=meta, spec={**spec, "selector": build_app_labels(_NAME)}
    )


class TunnelingProxy(pulumi.ComponentResource):
    """Routes connections to every tenant by host name, on one port, without terminating TLS.

    Declare it once, in the management cluster's own stack, with that cluster's provider in `opts`.
    """

    def __init__(
        self, name: str, config: hosted.TunnelingProxy, *, opts: ResourceOptions | None = None
    ) -> None:
        super().__init__("kubewright:hosted:TunnelingProxy", name, None, opts)
        files = {"haproxy.cfg": tunnel.render_proxy_config(config.cluster_domain)}
        config_map = f"{_NAME}-{compute_digest(files)}"
        dependencies: list[pulumi.Resource] = []
        for manifest in (
            exposure.build_namespace(_NAMESPACE, {}),
            build_manifest("ConfigMap", config_map, _NAMESPACE, data=files),
            _build_deployment(config, config_map),
            workloads.build_disruption_budget(_NAME, _NAMESPACE),
            _build_service(config),
        ):
            options = ResourceOptions(
                parent=self,
                depends_on=dependencies,
                deleted_with=opts.deleted_with if opts else None,
            )
            dependencies = [kubernetes.declare_manifest(name, manifest, options)]
        self.register_outputs({})
