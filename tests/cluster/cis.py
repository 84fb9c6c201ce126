"""The controls of the CIS Kubernetes Benchmark that can be evaluated on a node.

The numbers are those of kube-bench's `cis-2.0` configuration.
"""

import json
import re

from tests import environment

MANIFESTS = "/etc/kubernetes/manifests"
PKI = "/etc/kubernetes/pki"
STRONG_CIPHER = (
    r"TLS_ECDHE_(ECDSA|RSA)_WITH_(AES_128_GCM_SHA256|AES_256_GCM_SHA384|CHACHA20_POLY1305)"
)
STRONG_CIPHERS = f"{STRONG_CIPHER}(,{STRONG_CIPHER})*"
ANY, UNSET, NOT_TRUE = ".+", "", "|false"

# The control for the mode, the control for the owner, a shell pattern, and the widest mode.
CONTROL_PLANE_FILES = [
    ("1.1.1", "1.1.2", f"{MANIFESTS}/kube-apiserver.yaml", 0o600),
    ("1.1.3", "1.1.4", f"{MANIFESTS}/kube-controller-manager.yaml", 0o600),
    ("1.1.5", "1.1.6", f"{MANIFESTS}/kube-scheduler.yaml", 0o600),
    ("1.1.7", "1.1.8", f"{MANIFESTS}/etcd.yaml", 0o600),
    ("1.1.13", "1.1.14", "/etc/kubernetes/*admin.conf", 0o600),
    ("1.1.15", "1.1.16", "/etc/kubernetes/scheduler.conf", 0o600),
    ("1.1.17", "1.1.18", "/etc/kubernetes/controller-manager.conf", 0o600),
    ("1.1.20", "1.1.19", f"{PKI}/*.crt {PKI}/etcd/*.crt", 0o644),
    ("1.1.21", "1.1.19", f"{PKI}/*.key {PKI}/etcd/*.key", 0o600),
]
NODE_FILES = [
    ("1.1.9", "1.1.10", "/etc/cni/net.d/*", 0o600),
    ("4.1.1", "4.1.2", "/etc/systemd/system/kubelet.service", 0o600),
    ("4.1.3", "4.1.4", "/var/lib/kubelet/pods/*/volumes/*/kube-proxy/kubeconfig.conf", 0o600),
    ("4.1.5", "4.1.6", "/etc/kubernetes/kubelet.conf", 0o600),
    ("4.1.7", "4.1.8", f"{PKI}/ca.crt", 0o644),
    ("4.1.9", "4.1.10", "/var/lib/kubelet/config.yaml /etc/kubewright/kubelet.d/50-*", 0o600),
]
# By program: the control, its flags, and a pattern of each flag's value. An unset flag is "".
FLAGS = {
    "kube-apiserver": [
        ("1.2.1", "anonymous-auth", "false"),
        ("1.2.2", "token-auth-file", UNSET),
        ("1.2.3", "enable-admission-plugins", ".*DenyServiceExternalIPs.*"),
        ("1.2.4", "kubelet-client-certificate kubelet-client-key", ANY),
        ("1.2.5", "kubelet-certificate-authority", ANY),
        ("1.2.6", "authorization-mode", "(?!.*AlwaysAllow).+"),
        ("1.2.7", "authorization-mode", ".*Node.*"),
        ("1.2.8", "authorization-mode", ".*RBAC.*"),
        ("1.2.9", "enable-admission-plugins", ".*EventRateLimit.*"),
        ("1.2.10", "enable-admission-plugins", "(?!.*AlwaysAdmit).*"),
        ("1.2.11", "enable-admission-plugins", ".*AlwaysPullImages.*"),
        ("1.2.12", "disable-admission-plugins", "(?!.*ServiceAccount).*"),
        ("1.2.13", "disable-admission-plugins", "(?!.*NamespaceLifecycle).*"),
        ("1.2.14", "enable-admission-plugins", ".*NodeRestriction.*"),
        ("1.2.15", "profiling", "false"),
        ("1.2.16", "audit-log-path", ANY),
        ("1.2.17", "audit-log-maxage", "30"),
        ("1.2.18", "audit-log-maxbackup", "10"),
        ("1.2.19", "audit-log-maxsize", "100"),
        ("1.2.20", "request-timeout", UNSET),
        ("1.2.21", "service-account-lookup", "|true"),
        ("1.2.22", "service-account-key-file", ANY),
        ("1.2.23", "etcd-certfile etcd-keyfile", ANY),
        ("1.2.24", "tls-cert-file tls-private-key-file", ANY),
        ("1.2.25", "client-ca-file", ANY),
        ("1.2.26", "etcd-cafile", ANY),
        ("1.2.27", "encryption-provider-config", ANY),
        ("1.2.29", "tls-cipher-suites", STRONG_CIPHERS),
        ("1.2.30", "service-account-extend-token-expiration", "false"),
        ("3.2.1", "audit-policy-file", ANY),
    ],
    "kube-controller-manager": [
        ("1.3.1", "terminated-pod-gc-threshold", ANY),
        ("1.3.2", "profiling", "false"),
        ("1.3.3", "use-service-account-credentials", "true"),
        ("1.3.4", "service-account-private-key-file", ANY),
        ("1.3.5", "root-ca-file", ANY),
        ("1.3.6", "feature-gates", "(?!.*RotateKubeletServerCertificate=false).*"),
        ("1.3.7", "bind-address", r"127\.0\.0\.1"),
    ],
    "kube-scheduler": [("1.4.1", "profiling", "false"), ("1.4.2", "bind-address", r"127\.0\.0\.1")],
    "etcd": [
        ("2.1", "cert-file key-file", ANY),
        ("2.2", "client-cert-auth", "true"),
        ("2.3", "auto-tls", NOT_TRUE),
        ("2.4", "peer-cert-file peer-key-file", ANY),
        ("2.5", "peer-client-cert-auth", "true"),
        ("2.6", "peer-auto-tls", NOT_TRUE),
    ],
}


def read_documented_exceptions():
    """The controls that docs/cis.md lists as not met by default."""
    page = (environment.ROOT / "docs/cis.md").read_text()
    section = page.partition("## Controls that are not met")[2].partition("\n## ")[0]
    first_cells = re.findall(r"^\| ([\d., ]+) \|", section, re.MULTILINE)
    return {control for cell in first_cells for control in cell.split(", ")}


def get_process_flags(machine, program):
    """The flags of the running process. A repeated flag has its last value."""
    command_line = machine.run("cat", f"/proc/{machine.run('pidof', program).strip()}/cmdline")
    arguments = (argument.removeprefix("--") for argument in command_line.split("\0")[1:-1])
    return {name: value for name, _, value in (argument.partition("=") for argument in arguments)}


def get_kubelet_config(live, node_name):
    response = live.kubectl("get", "--raw", f"/api/v1/nodes/{node_name}/proxy/configz")
    return json.loads(response)["kubeletconfig"]


def _evaluate_files(machine, rows):
    for mode_control, owner_control, pattern, widest_mode in rows:
        for line in machine.run("sh", "-c", f"stat -Lc '%a %U:%G' {pattern}").splitlines():
            mode, owner = line.split()
            yield mode_control, not int(mode, 8) & ~widest_mode
            yield owner_control, owner == "root:root"


def evaluate_control_plane(machine):
    """Yields each control, and whether it is met."""
    yield from _evaluate_files(machine, CONTROL_PLANE_FILES)
    mode, owner = machine.run("stat", "-c", "%a %U:%G", "/var/lib/etcd").split()
    yield from {"1.1.11": mode == "700", "1.1.12": owner == "etcd:etcd"}.items()
    flags = {program: get_process_flags(machine, program) for program in FLAGS}
    for program, rows in FLAGS.items():
        for control, names, pattern in rows:
            for name in names.split():
                yield control, bool(re.fullmatch(pattern, flags[program].get(name, "")))
    encryption = json.loads(
        machine.run("cat", flags["kube-apiserver"]["encryption-provider-config"])
    )
    yield "1.2.28", list(encryption["resources"][0]["providers"][0]) == ["secretbox"]
    ca_paths = flags["etcd"]["trusted-ca-file"], flags["kube-apiserver"]["client-ca-file"]
    yield "2.7", len({machine.run("cat", path) for path in ca_paths}) == 2


def evaluate_node(live, machine):
    """Yields each control, and whether it is met."""
    yield from _evaluate_files(machine, NODE_FILES)
    config = get_kubelet_config(live, machine.name)
    metrics_socket = machine.run("ss", "-Hltn", "sport = :10249").split()[3]
    yield from {
        "4.2.1": not config["authentication"]["anonymous"]["enabled"],
        "4.2.2": config["authorization"]["mode"] == "Webhook",
        "4.2.3": bool(config["authentication"]["x509"]["clientCAFile"]),
        "4.2.4": not config.get("readOnlyPort"),
        "4.2.5": config["streamingConnectionIdleTimeout"] != "0s",
        "4.2.6": config["makeIPTablesUtilChains"],
        "4.2.7": "hostname-override" not in get_process_flags(machine, "kubelet"),
        "4.2.8": config["eventRecordQPS"] > 0,
        # The kubelet reports the path of its self-signed certificate as tlsCertFile.
        "4.2.9": config.get("serverTLSBootstrap", False),
        "4.2.10": config["rotateCertificates"],
        "4.2.11": config.get("featureGates", {}).get("RotateKubeletServerCertificate", True),
        "4.2.12": bool(re.fullmatch(STRONG_CIPHERS, ",".join(config.get("tlsCipherSuites", [])))),
        "4.2.13": config["podPidsLimit"] > 0,
        "4.2.14": config["seccompDefault"],
        "4.3.1": metrics_socket == "127.0.0.1:10249",
    }.items()
