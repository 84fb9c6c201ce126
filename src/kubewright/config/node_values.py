"""The paths, sysctls and packages that `node` may set, and those that Kubewright depends on."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator

from kubewright.config.scalars import String, create_field_error, create_pattern_validator

_MANAGED = "Kubewright manages this path"
# By glob, in which * also matches a slash: why the path is refused, and what to do instead.
_RESERVED_PATHS = {
    ("/var/lib/kubelet/config.json",): (_MANAGED, "use `node.registries`"),
    ("/var/lib/kubelet/*", "/etc/systemd/system/kubelet.service"): (
        _MANAGED,
        "use the pool's `kubelet`",
    ),
    ("/home/kubewright/.ssh/*", "/root/.ssh/authorized_keys"): (_MANAGED, "use `access.sshKeys`"),
    ("/etc/containerd/config.toml", "/etc/systemd/system/containerd.service"): (
        _MANAGED,
        "use `node.registries`, `node.proxy` or `kubernetes.mirrors`, or a systemd drop-in",
    ),
    (
        "*kubewright*",
        "/etc/kubernetes/*",
        "/etc/ssh/ssh_host_*",
        "/var/lib/etcd*",
        "/var/lib/containerd/*",
        *(f"/usr/local/bin/{name}" for name in ("kubeadm", "kubelet", "kubectl", "ctr", "runc")),
        "/usr/local/bin/containerd",
        "/usr/local/bin/containerd-shim-runc-v2",
    ): (_MANAGED, "choose another path"),
    (
        *(f"/etc/{name}" for name in ("hostname", "machine-id", "passwd", "shadow", "group")),
        "/etc/sudoers",
        "/etc/sudoers.d/90-cloud-init-users",
    ): ("Kubewright identifies the node and logs in by this file", "change it with `commands`"),
    ("/proc/*", "/sys/*", "/dev/*", "/run/*", "/var/run/*", "/tmp/*"): (
        "would not survive a reboot",
        "choose a path under /etc, or use `node.sysctls`",
    ),
}
_SECCOMP_PROFILE_DIRECTORY = "/var/lib/kubelet/seccomp/"

_RESERVED_SYSCTLS = {
    (
        "net.ipv4.ip_forward",
        "net.ipv4.conf.all.forwarding",
        "net.ipv4.conf.default.forwarding",
        "net.bridge.bridge-nf-call-iptables",
    ): "Kubewright sets it, because pod networking depends on it",
    (
        "vm.overcommit_memory",
        "vm.panic_on_oom",
        "kernel.panic",
        "kernel.panic_on_oops",
        "kernel.keys.root_maxkeys",
        "kernel.keys.root_maxbytes",
    ): "the kubelet overwrites it at each start",
    ("kernel.modules_disabled",): "the kubelet and the CNI plugin load modules after boot",
    ("kernel.hostname",): "the Node is named after the hostname",
}

_RESERVED_PACKAGES = {
    *("kubeadm", "kubelet", "kubernetes-cni", "etcd-server"),
    *("containerd", "containerd.io", "cri-o", "docker.io", "docker-ce"),
}


def _validate_path(path: str) -> str:
    if {".", ".."} & set(path.split("/")):
        raise create_field_error("must not contain . or .. as a segment", "write the real path")
    if not path.startswith(_SECCOMP_PROFILE_DIRECTORY):
        for patterns, (rule, fix) in _RESERVED_PATHS.items():
            if any(fnmatchcase(path, p) or p.startswith(f"{path}/") for p in patterns):
                raise create_field_error(rule, fix)
    return path


def _validate_sysctl(name: str) -> str:
    for names, reason in _RESERVED_SYSCTLS.items():
        if name in names:
            raise create_field_error(f"cannot be set: {reason}", "remove it")
    return name


def _validate_package(name: str) -> str:
    if name in _RESERVED_PACKAGES:
        raise create_field_error(
            f"{name} conflicts with the Kubernetes and containerd that Kubewright installs",
            "remove it",
        )
    return name


FilePath = Annotated[
    String,
    create_pattern_validator(
        r"(/[-\w.@+:]{1,200}){1,20}",
        "must be an absolute file path of letters, digits and -_.@+:",
        "write it like /etc/multipath.conf",
    ),
    AfterValidator(_validate_path),
]
SysctlName = Annotated[
    String,
    create_pattern_validator(
        r"[a-z]+(\.\w[-\w]*)+",
        "must be a sysctl's name, with dots",
        "write it like vm.max_map_count",
    ),
    AfterValidator(_validate_sysctl),
]
Package = Annotated[
    String,
    # apt would remove a package whose name is followed by a hyphen.
    create_pattern_validator(
        r"[a-z0-9][-a-z0-9.+]*[a-z0-9+]",
        "must be the name of one apt package, with no version",
        "write a list like [nfs-common, open-iscsi]",
    ),
    AfterValidator(_validate_package),
]
