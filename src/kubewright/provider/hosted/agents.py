"""The DaemonSets on a tenant's workers that carry traffic to and from the control plane."""

from kubewright.config import versions
from kubewright.core.manifests import (
    KUBE_SYSTEM_NAMESPACE,
    Manifest,
    build_command,
    build_config_volume,
    build_daemon_set,
    build_haproxy_container,
    build_manifest,
    build_rbac_subject,
    build_role_binding,
    build_security_context,
    build_volume_mount,
)
from kubewright.kubeadm.settings import Endpoint
from kubewright.provider.hosted import tunnel
from kubewright.provider.hosted.services import SERVICE_ACCOUNT_DIRECTORY

KONNECTIVITY_AGENT = "konnectivity-agent"
# The server's user in the tenant, and the audience of the agents' tokens.
KONNECTIVITY_SERVER = "system:konnectivity-server"
NODE_PORT_AGENT = "node-port-agent"


def _build_haproxy_agent(name: str, config: str, pod: Manifest) -> list[Manifest]:
    files = {"haproxy.cfg": config}
    pod = pod | {
        "automountServiceAccountToken": False,
        "volumes": [build_config_volume(name), *pod.get("volumes", ())],
    }
    return [
        build_manifest("ConfigMap", name, KUBE_SYSTEM_NAMESPACE, data=files),
        build_daemon_set(name, pod, files),
    ]


def build_tunneling_agent(tenant: str, listen: Endpoint, proxy: Endpoint) -> list[Manifest]:
    name, config = "tunneling-agent", tunnel.render_agent_config(tenant, listen, proxy)
    return _build_haproxy_agent(name, config, {"containers": [build_haproxy_container(name)]})


def build_node_port_agent(listen: Endpoint, api_server: Endpoint) -> list[Manifest]:
    """Forwards `listen` to a management node that responds, which kube-proxy cannot select."""
    container = build_haproxy_container(NODE_PORT_AGENT)
    # Not a boot script, which a running autoscaled node would never receive. The image has no `ip`.
    add_address = f"chroot /host /usr/bin/env ip address replace {listen.host}/32 dev lo"
    init_container = {
        "name": "add-address",
        "image": container["image"],
        "command": add_address.split(),
        "securityContext": build_security_context("NET_ADMIN", "SYS_CHROOT")
        | {"runAsNonRoot": False, "runAsUser": 0},
        "volumeMounts": [build_volume_mount("host", "/host")],
    }
    probe = {"tcpSocket": {"host": listen.host, "port": listen.port}, "periodSeconds": 2}
    pod = {
        "initContainers": [init_container],
        "containers": [container | {"startupProbe": probe | {"failureThreshold": 30}}],
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
        # On its stop signal, HAProxy closes the listener and then waits for every watch to end.
        "terminationGracePeriodSeconds": 1,
    }
    config = tunnel.render_node_port_agent_config(listen, api_server)
    return _build_haproxy_agent(NODE_PORT_AGENT, config, pod)


def build_konnectivity_agent(server: Endpoint) -> list[Manifest]:
    """Uses `hostNetwork`, so that `kubectl logs` works even if the CNI plugin is broken."""
    name = KONNECTIVITY_AGENT
    health_request = {"host": "127.0.0.1", "path": "/healthz", "port": 8134}
    flags = {
        "proxy-server-host": server.host,
        "proxy-server-port": server.port,
        "ca-cert": f"{SERVICE_ACCOUNT_DIRECTORY}/ca.crt",
        "service-account-token-path": "/var/run/secrets/tokens/token",
        "admin-server-port": 8133,
        "health-server-host": health_request["host"],
        "health-server-port": health_request["port"],
        # The agent dials at this interval while it has fewer connections than `server-count`.
        "sync-interval": "3s",
        # Detects a lost management node. The server disconnects an agent that pings more often.
        "keepalive-time": "30s",
    }
    container = {
        "name": name,
        "image": f"registry.k8s.io/kas-network-proxy/proxy-agent:{versions.KONNECTIVITY}",
        "command": build_command("/proxy-agent", flags),
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "livenessProbe": {"httpGet": health_request, "initialDelaySeconds": 15},
        "readinessProbe": {
            "httpGet": health_request | {"path": "/readyz"},
            "periodSeconds": 2,
            "failureThreshold": 15,
        },
        "securityContext": build_security_context(),
        "volumeMounts": [build_volume_mount("token", "/var/run/secrets/tokens")],
    }
    token = {"serviceAccountToken": {"path": "token", "audience": KONNECTIVITY_SERVER}}
    pod = {
        "serviceAccountName": name,
        "containers": [container],
        "volumes": [{"name": "token", "projected": {"sources": [token]}}],
        # The agent exits only on a second SIGTERM, so it always uses the whole grace period.
        "terminationGracePeriodSeconds": 3,
    }
    daemon_set = build_daemon_set(name, pod)
    daemon_set["spec"]["updateStrategy"] = {"rollingUpdate": {"maxUnavailable": "10%"}}
    server_user = build_rbac_subject("User", KONNECTIVITY_SERVER)
    return [
        build_role_binding(KONNECTIVITY_SERVER, "system:auth-delegator", [server_user]),
        build_manifest("ServiceAccount", name, KUBE_SYSTEM_NAMESPACE),
        daemon_set,
    ]
