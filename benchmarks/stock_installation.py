"""Installs the baseline's software on a bare machine, following upstream's manuals."""

from kubewright.config import versions
from kubewright.config.kubernetes import Mirrors
from kubewright.kubeadm import host_files
from tests.cluster.mirror import ARCHITECTURE

_CONTAINERD_CONFIG = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.k8s.io/pause:3.10.1"
[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "/etc/containerd/certs.d"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
SystemdCgroup = true
"""
_CONTAINERD_UNIT = """\
[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
"""
_RUNTIME_SCRIPT = """
github=$1/github.com arch=$2 containerd=$3 runc=$4 cni=$5
curl -fsS $github/containerd/containerd/releases/download/v$containerd/\
containerd-$containerd-linux-$arch.tar.gz | tar -xzC /usr/local
curl -fsS -o /usr/local/bin/runc $github/opencontainers/runc/releases/download/v$runc/runc.$arch
chmod +x /usr/local/bin/runc
mkdir -p /opt/cni/bin
curl -fsS $github/containernetworking/plugins/releases/download/v$cni/\
cni-plugins-linux-$arch-v$cni.tgz | tar -xzC /opt/cni/bin
sysctl -qw net.ipv4.ip_forward=1
systemctl start containerd
"""
_KUBERNETES_SCRIPT = """
mkdir -p /opt/kubewright/kubernetes-$3
cd /opt/kubewright/kubernetes-$3
curl -fsS --remote-name-all $1/dl.k8s.io/release/v$3/bin/linux/$2/{kubeadm,kubelet,kubectl}
chmod +x kubeadm kubelet kubectl
"""


def _run_script(machine, script, *arguments):
    machine.run("bash", "-eo", "pipefail", "-c", script, "bash", *arguments)


def install_runtime(machine, mirrors):
    registry_hosts = host_files.render_registry_hosts(Mirrors.model_validate(mirrors))
    files = {
        "/etc/containerd/config.toml": _CONTAINERD_CONFIG,
        "/etc/systemd/system/containerd.service": _CONTAINERD_UNIT,
        **{
            f"/etc/containerd/certs.d/{registry}/hosts.toml": content
            for registry, content in registry_hosts.items()
        },
    }
    for path, content in files.items():
        machine.run("sh", "-c", 'mkdir -p "${1%/*}" && cat >"$1"', "sh", path, stdin=content)
    runtime_versions = (versions.CONTAINERD, versions.RUNC, versions.CNI_PLUGINS)
    _run_script(machine, _RUNTIME_SCRIPT, mirrors["files"], ARCHITECTURE, *runtime_versions)


def download_kubernetes(machine, mirrors, version):
    _run_script(machine, _KUBERNETES_SCRIPT, mirrors["files"], ARCHITECTURE, version)


def pull_control_plane_images(machine, version):
    """Optional in the manual. Without it, the control plane nodes would pull one after another."""
    kubeadm = f"/opt/kubewright/kubernetes-{version}/kubeadm"
    machine.run(kubeadm, "config", "images", "pull", f"--kubernetes-version=v{version}")
