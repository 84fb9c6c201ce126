"""All Kubernetes objects that Kubewright manages inside a tenant."""

from kubewright.config.digest import compute_digest
from kubewright.core.manifests import Manifest, get_object_path
from kubewright.provider.hosted import agents, joining, services
from kubewright.provider.hosted.inputs import TenantInputs


def build_manifests_by_path(tenant: TenantInputs) -> dict[str, Manifest]:
    manifests = [
        *joining.build_rbac_manifests(),
        *joining.build_config_maps(tenant),
        *services.build_api_endpoints(tenant.in_cluster),
        *services.build_kube_proxy(tenant),
        *services.build_coredns(tenant.kubernetes),
    ]
    if tenant.tunnel:
        manifests += agents.build_tunneling_agent(tenant.name, tenant.in_cluster, tenant.tunnel)
    if tenant.has_node_port_agent:
        manifests += agents.build_node_port_agent(tenant.in_cluster, tenant.api.endpoint)
    if tenant.konnectivity:
        manifests += agents.build_konnectivity_agent(tenant.konnectivity)
    return {
        get_object_path(manifest): _add_host_aliases(manifest, tenant) for manifest in manifests
    }


def _add_host_aliases(manifest: Manifest, tenant: TenantInputs) -> Manifest:
    """A pod copies its node's /etc/hosts only at startup, so a new `address` must restart it."""
    endpoint, direct = tenant.api.endpoint, tenant.api.direct
    if manifest["kind"] == "DaemonSet" and direct and direct != endpoint:
        names = sorted({target.host for target in (endpoint, tenant.konnectivity) if target})
        manifest["spec"]["template"]["spec"]["hostAliases"] = [
            {"ip": direct.host, "hostnames": names}
        ]
    return manifest


def compute_manifests_digest(tenant: TenantInputs) -> str:
    return compute_digest(build_manifests_by_path(tenant))
