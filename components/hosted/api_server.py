"""A tenant's API servers, each with a Konnectivity server as a sidecar."""

from pulumi import Input

from kubewright.components.hosted import etcd, workloads
from kubewright.config import versions
from kubewright.config.api_server_flags import FlagValue, get_default_issuer
from kubewright.config.hosted import KONNECTIVITY_PORT, Hosted
from kubewright.config.kubernetes import API_PORT, Kubernetes
from kubewright.core.manifests import (
    KUBE_SYSTEM_NAMESPACE,
    Manifest,
    build_command,
    build_security_context,
    build_volume_mount,
)
from kubewright.kubeadm import api_server, text
from kubewright.kubeadm.api_server import CONFIG_DIRECTORY
from kubewright.provider.hosted.agents import KONNECTIVITY_AGENT, KONNECTIVITY_SERVER

FRONT_PROXY_CLIENT = "front-proxy-client"

_SOCKET_MOUNT = build_volume_mount("sockets", "/run/konnectivity", writable=True)
_SOCKET_PATH = "/run/konnectivity/server.socket"

EGRESS_SELECTOR = text.render_yaml(
    {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [
            {
                "name": "cluster",
                "connection": {
                    "proxyProtocol": "GRPC",
                    "transport": {"uds": {"udsName": _SOCKET_PATH}},
                },
            }
        ],
    }
)


def _build_flags(hosted: Hosted, kubernetes: Kubernetes) -> dict[str, str]:
    files = {
        "client-ca-file": "ca.crt",
        "tls-cert-file": "apiserver.crt",
        "tls-private-key-file": "apiserver.key",
        "etcd-cafile": "etcd-ca.crt",
        "etcd-certfile": "etcd-client.crt",
        "etcd-keyfile": "etcd-client.key",
        "kubelet-client-certificate": "kubelet-client.crt",
        "kubelet-client-key": "kubelet-client.key",
        "proxy-client-cert-file": f"{FRONT_PROXY_CLIENT}.crt",
        "proxy-client-key-file": f"{FRONT_PROXY_CLIENT}.key",
        "requestheader-client-ca-file": "front-proxy-ca.crt",
        "service-account-key-file": "sa.pub",
        "service-account-signing-key-file": "sa.key",
    }
    return {flag: f"{CONFIG_DIRECTORY}/{file}" for flag, file in files.items()} | {
        "secure-port": str(API_PORT),
        "etcd-servers": ",".join(
            f"https://{member}:2379" for member in etcd.get_member_names(hosted)
        ),
        "service-cluster-ip-range": str(kubernetes.service_cidr),
        "service-account-issuer": get_default_issuer(kubernetes.cluster_domain),
        "authorization-mode": "Node,RBAC",
        "enable-admission-plugins": "NodeRestriction",
        "enable-bootstrap-token-auth": "true",
        "allow-privileged": "true",
        "kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
        "requestheader-allowed-names": FRONT_PROXY_CLIENT,
        "requestheader-username-headers": "X-Remote-User",
        "requestheader-group-headers": "X-Remote-Group",
        "requestheader-extra-headers-prefix": "X-Remote-Extra-",
        "endpoint-reconciler-type": "none",
        # From this pod, a tenant's Service IP would be routed in the management cluster.
        "enable-aggregator-routing": "true",
        "shutdown-delay-duration": "5s",
    }


def _build_konnectivity_server(hosted: Hosted) -> Manifest:
    health_request = {"path": "/healthz", "port": 8134}
    flags = {
        "mode": "grpc",
        "uds-name": _SOCKET_PATH,
        "server-port": 0,
        "agent-port": KONNECTIVITY_PORT,
        "admin-port": 8133,
        "health-port": health_request["port"],
        "cluster-cert": f"{CONFIG_DIRECTORY}/apiserver.crt",
        "cluster-key": f"{CONFIG_DIRECTORY}/apiserver.key",
        "kubeconfig": f"{CONFIG_DIRECTORY}/konnectivity.conf",
        "agent-namespace": KUBE_SYSTEM_NAMESPACE,
        "agent-service-account": KONNECTIVITY_AGENT,
        "authentication-audience": KONNECTIVITY_SERVER,
        "server-count": hosted.replicas,
        # One TokenReview per connection. The default of 5 would admit 5,000 agents in 17 minutes.
        "kubeconfig-qps": 100,
        "kubeconfig-burst": 200,
        # Each dial uses a random agent, so a dead node's agent must be dropped quickly.
        "keepalive-time": "15s",
    }
    # No readiness probe: it is ready only after an agent connects, through the pod's Service.
    return {
        "name": "konnectivity-server",
        "image": f"registry.k8s.io/kas-network-proxy/proxy-server:{versions.KONNECTIVITY}",
        "command": build_command("/proxy-server", flags),
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "1Gi"}},
        "livenessProbe": {"httpGet": health_request, "initialDelaySeconds": 15},
        "securityContext": build_security_context(),
        "volumeMounts": [workloads.FILES_MOUNT, _SOCKET_MOUNT],
    }


def build_deployment(
    namespace: str,
    hosted: Hosted,
    kubernetes: Kubernetes,
    secret_name: Input[str],
    *,
    konnectivity: bool,
    verify_kubelets: bool,
) -> Manifest:
    flags: dict[str, FlagValue] = {**_build_flags(hosted, kubernetes)}
    if verify_kubelets:
        flags["kubelet-certificate-authority"] = f"{CONFIG_DIRECTORY}/ca.crt"
    if konnectivity:
        flags["egress-selector-config-file"] = f"{CONFIG_DIRECTORY}/egress.yaml"
    flags |= api_server.build_flags(kubernetes, CONFIG_DIRECTORY)
    if kubernetes.audit.enabled:
        flags["audit-log-path"] = "-"
    image = f"registry.k8s.io/kube-apiserver:v{kubernetes.version}"
    # Restarting the API server does not fix an etcd outage.
    liveness_request = {"path": "/livez?exclude=etcd", "port": API_PORT, "scheme": "HTTPS"}
    arguments = [f"--{name}={value}" for name, value in api_server.expand_flags(flags)]
    server = workloads.build_container(
        hosted, "apiServer", image, ["kube-apiserver", *arguments], liveness_request
    ) | {
        **workloads.build_readiness_probe(liveness_request | {"path": "/readyz"}),
        # The binary has this file capability, so exec fails if the container drops it.
        "securityContext": build_security_context("NET_BIND_SERVICE"),
    }
    containers, volumes = [server], [workloads.build_files_volume(secret_name)]
    if konnectivity:
        server["volumeMounts"] = [workloads.FILES_MOUNT, _SOCKET_MOUNT]
        containers.append(_build_konnectivity_server(hosted))
        volumes.append({"name": _SOCKET_MOUNT["name"], "emptyDir": {"medium": "Memory"}})
    return workloads.build_workload(
        "Deployment",
        "apiserver",
        namespace,
        hosted.replicas,
        containers,
        volumes,
        # If the new pods fail to start, the old pods keep serving.
        strategy={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
    )
