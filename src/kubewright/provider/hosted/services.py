"""A tenant's Service networking: kube-proxy, CoreDNS and the `kubernetes` Service's endpoints."""

lazy import yaml

from kubewright.config import versions
from kubewright.config.kubernetes import Kubernetes
from kubewright.core.manifests import (
    KUBE_SYSTEM_NAMESPACE,
    Manifest,
    build_config_volume,
    build_daemon_set,
    build_manifest,
    build_rbac_subject,
    build_role_and_binding,
    build_role_binding,
    build_security_context,
    build_topology_spread,
    build_volume_mount,
)
from kubewright.kubeadm import documents, text
from kubewright.kubeadm.settings import Endpoint
from kubewright.provider.hosted.inputs import TenantInputs

SERVICE_ACCOUNT_DIRECTORY = "/var/run/secrets/kubernetes.io/serviceaccount"

_COREFILE = """\
.:53 {
    errors
    health {
        lameduck 5s
    }
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
        ttl 30
    }
    prometheus :9153
    forward . /etc/resolv.conf {
        max_concurrent 1000
    }
    cache 30 {
        disable success cluster.local
        disable denial cluster.local
    }
    loop
    reload
    loadbalance
}
"""
COREFILE_PATH = "/api/v1/namespaces/kube-system/configmaps/coredns"
KUBE_PROXY_CONFIG_PATH = "/api/v1/namespaces/kube-system/configmaps/kube-proxy"
# `Readiness` changes these fields, one node at a time and after the nodes have their firewall rule.
_READINESS_FIELDS = documents.build_kube_proxy_settings("iptables", False).keys()


def build_api_endpoints(target: Endpoint) -> list[Manifest]:
    """Replaces the endpoint reconciler, which would remove the shared `target` on any shutdown."""
    ports = [{"name": "https", "port": target.port, "protocol": "TCP"}]
    return [
        build_manifest(
            "Endpoints",
            "kubernetes",
            "default",
            meta={"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}},
            subsets=[{"addresses": [{"ip": target.host}], "ports": ports}],
        ),
        build_manifest(
            "EndpointSlice",
            "kubernetes",
            "default",
            meta={"labels": {"kubernetes.io/service-name": "kubernetes"}},
            addressType="IPv4",
            endpoints=[{"addresses": [target.host], "conditions": {"ready": True}}],
            ports=ports,
        ),
    ]


def _omit_readiness_fields(configuration: Manifest) -> Manifest:
    return {key: value for key, value in configuration.items() if key not in _READINESS_FIELDS}


def merge_kube_proxy_config(desired: Manifest, live: Manifest) -> Manifest | None:
    """The ConfigMap `desired` with the `_READINESS_FIELDS` of `live`, or None for no change."""
    try:
        live_configuration = dict(yaml.safe_load(live["data"]["config.conf"]))
    except KeyError, TypeError, ValueError, yaml.YAMLError:
        return desired
    configuration = _omit_readiness_fields(yaml.safe_load(desired["data"]["config.conf"])) | {
        key: live_configuration[key] for key in _READINESS_FIELDS if key in live_configuration
    }
    is_equal = configuration == live_configuration
    content = live["data"]["config.conf"] if is_equal else text.render_yaml(configuration)
    data = desired["data"] | {"config.conf": content}
    return None if data == live["data"] else desired | {"data": data}


def build_kube_proxy(tenant: TenantInputs) -> list[Manifest]:
    if tenant.kubernetes.kube_proxy.mode == "none":
        return []
    name, config_directory, kubernetes = "kube-proxy", "/var/lib/kube-proxy", tenant.kubernetes
    cluster = {
        "server": tenant.api.endpoint.url,
        "certificate-authority": f"{SERVICE_ACCOUNT_DIRECTORY}/ca.crt",
    }
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"tokenFile": f"{SERVICE_ACCOUNT_DIRECTORY}/token"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    configuration = documents.build_kube_proxy_configuration(kubernetes) | {
        "clusterCIDR": str(kubernetes.pod_cidr),
        "clientConnection": {"kubeconfig": f"{config_directory}/kubeconfig.conf"},
    }
    files = {
        "config.conf": text.render_yaml(configuration),
        "kubeconfig.conf": text.render_yaml(kubeconfig),
    }
    restart_configuration = text.render_yaml(_omit_readiness_fields(configuration))
    container = {
        "name": name,
        "image": f"registry.k8s.io/{name}:v{kubernetes.version}",
        "command": [
            name,
            f"--config={config_directory}/config.conf",
            "--hostname-override=$(NODE_NAME)",
        ],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "securityContext": {"privileged": True},
        "volumeMounts": [
            build_volume_mount("config", config_directory),
            build_volume_mount("lock", "/run/xtables.lock", writable=True),
            build_volume_mount("modules", "/lib/modules"),
        ],
    }
    volumes = [
        build_config_volume(name),
        {"name": "lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}},
        {"name": "modules", "hostPath": {"path": "/lib/modules"}},
    ]
    pod = {"serviceAccountName": name, "containers": [container], "volumes": volumes}
    return [
        build_manifest("ServiceAccount", name, KUBE_SYSTEM_NAMESPACE),
        build_role_binding(
            "kubeadm:node-proxier",
            "system:node-proxier",
            [build_rbac_subject("ServiceAccount", name)],
        ),
        build_manifest("ConfigMap", name, KUBE_SYSTEM_NAMESPACE, data=files),
        build_daemon_set(name, pod, files | {"config.conf": restart_configuration}),
    ]


def build_coredns(kubernetes: Kubernetes) -> list[Manifest]:
    name, labels = "coredns", {"k8s-app": "kube-dns"}
    ports = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")]
    corefile = _COREFILE.replace("cluster.local", kubernetes.cluster_domain)
    tag = kubernetes.image_tags.coredns or versions.HOSTED_COREDNS
    container = {
        "name": name,
        "image": f"registry.k8s.io/coredns/coredns:{tag}",
        "args": ["-conf", "/etc/coredns/Corefile"],
        "ports": [{"name": n, "containerPort": port, "protocol": p} for n, port, p in ports],
        "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "170Mi"}},
        "livenessProbe": {
            "httpGet": {"path": "/health", "port": 8080},
            "initialDelaySeconds": 60,
            "timeoutSeconds": 5,
            "failureThreshold": 5,
        },
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 2},
        "securityContext": build_security_context("NET_BIND_SERVICE"),
        "volumeMounts": [build_volume_mount("config", "/etc/coredns")],
    }
    pod = {
        "serviceAccountName": name,
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "securityContext": {
            "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "53"}]
        },
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
        "topologySpreadConstraints": build_topology_spread(labels),
        "containers": [container],
        "volumes": [build_config_volume(name)],
    }
    deployment = {
        "replicas": 2,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    service = {
        "clusterIP": str(kubernetes.service_cidr[10]),
        "selector": labels,
        "ports": [{"name": n, "port": port, "protocol": p} for n, port, p in ports],
    }
    rules = [
        {"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]}
        for group, resources in (
            ("", ["endpoints", "services", "pods", "namespaces"]),
            ("discovery.k8s.io", ["endpointslices"]),
        )
    ]
    return [
        build_manifest("ServiceAccount", name, KUBE_SYSTEM_NAMESPACE),
        *build_role_and_binding(
            "system:coredns", rules, [build_rbac_subject("ServiceAccount", name)]
        ),
        build_manifest("ConfigMap", name, KUBE_SYSTEM_NAMESPACE, data={"Corefile": corefile}),
        build_manifest(
            "Deployment", name, KUBE_SYSTEM_NAMESPACE, meta={"labels": labels}, spec=deployment
        ),
        build_manifest(
            "Service", "kube-dns", KUBE_SYSTEM_NAMESPACE, meta={"labels": labels}, spec=service
        ),
    ]
