"""The RBAC objects and ConfigMaps that `kubeadm join` and `kubeadm upgrade node` require."""

from kubewright.config.api_server_flags import DEFAULT_CLUSTER_DOMAIN
from kubewright.core.manifests import (
    KUBE_SYSTEM_NAMESPACE,
    Manifest,
    build_manifest,
    build_rbac_subject,
    build_role_and_binding,
    build_role_binding,
)
from kubewright.kubeadm import text
from kubewright.provider.hosted.inputs import TenantInputs

KUBELET_CLIENT = "kube-apiserver-kubelet-client"

_NODES = build_rbac_subject("Group", "system:nodes")
_BOOTSTRAPPERS = build_rbac_subject("Group", "system:bootstrappers:kubeadm:default-node-token")
_CSR_ROLE_PREFIX = "system:certificates.k8s.io:certificatesigningrequests"


def _build_read_rules(*config_maps: str) -> list[Manifest]:
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}
    return [rule | {"resourceNames": list(config_maps)}]


def build_rbac_manifests() -> list[Manifest]:
    node_subjects = [_NODES, _BOOTSTRAPPERS]
    get_nodes_rule = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}
    settings_rules = _build_read_rules("kubeadm-config", "kubelet-config", "kube-proxy")
    # Token discovery reads cluster-info anonymously, before it has verified the server.
    discovery_subjects = [*node_subjects, build_rbac_subject("User", "system:anonymous")]
    return [
        build_role_binding(
            "kubeadm:kubelet-bootstrap", "system:node-bootstrapper", [_BOOTSTRAPPERS]
        ),
        build_role_binding(
            "kubeadm:node-autoapprove-bootstrap", f"{_CSR_ROLE_PREFIX}:nodeclient", [_BOOTSTRAPPERS]
        ),
        build_role_binding(
            "kubeadm:node-autoapprove-certificate-rotation",
            f"{_CSR_ROLE_PREFIX}:selfnodeclient",
            [_NODES],
        ),
        build_role_binding(
            KUBELET_CLIENT, "system:kubelet-api-admin", [build_rbac_subject("User", KUBELET_CLIENT)]
        ),
        *build_role_and_binding("kubeadm:get-nodes", [get_nodes_rule], [_BOOTSTRAPPERS]),
        *build_role_and_binding(
            "kubewright:node-settings", settings_rules, node_subjects, KUBE_SYSTEM_NAMESPACE
        ),
        *build_role_and_binding(
            "kubewright:cluster-info",
            _build_read_rules("cluster-info"),
            discovery_subjects,
            "kube-public",
        ),
    ]


def build_config_maps(tenant: TenantInputs) -> list[Manifest]:
    kubernetes, endpoint = tenant.kubernetes, tenant.api.endpoint
    cluster: Manifest = {
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "clusterName": tenant.name,
        "kubernetesVersion": f"v{kubernetes.version}",
        "controlPlaneEndpoint": endpoint.host_port,
        "networking": {
            "podSubnet": str(kubernetes.pod_cidr),
            "serviceSubnet": str(kubernetes.service_cidr),
        },
    }
    if kubernetes.cluster_domain != DEFAULT_CLUSTER_DOMAIN:
        cluster["networking"]["dnsDomain"] = kubernetes.cluster_domain
    if kubernetes.kube_proxy.mode == "none":
        cluster["proxy"] = {"disabled": True}
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": True},
            "x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": "systemd",
        "clusterDNS": [str(kubernetes.service_cidr[10])],
        "clusterDomain": kubernetes.cluster_domain,
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "rotateCertificates": True,
        "staticPodPath": "/etc/kubernetes/manifests",
    }
    server = {
        "server": endpoint.url,
        "certificate-authority-data": text.encode_base64(tenant.api.ca_certificate),
    }
    cluster_info = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "", "cluster": server}],
    }
    return [
        build_manifest("ConfigMap", name, namespace, data={key: text.render_yaml(document)})
        for namespace, name, key, document in (
            (KUBE_SYSTEM_NAMESPACE, "kubeadm-config", "ClusterConfiguration", cluster),
            (KUBE_SYSTEM_NAMESPACE, "kubelet-config", "kubelet", kubelet),
            ("kube-public", "cluster-info", "kubeconfig", cluster_info),
        )
    ]
