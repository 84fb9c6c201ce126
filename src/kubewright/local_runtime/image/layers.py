"""The overlay layers above Debian: `base` boots it in a container, `node` adds Kubernetes."""

from collections.abc import Mapping
from pathlib import Path

from kubewright.local_runtime.files import FileTree, Symlink
from kubewright.local_runtime.image.debian import Debian

# These units would modify the shared kernel, or only slow down the boot.
_MASKED_UNITS = """
    apt-daily.timer apt-daily-upgrade.timer cloud-init-hotplugd.socket console-getty.service
    dev-hugepages.mount dpkg-db-backup.timer fstrim.timer getty-static.service getty@tty1.service
    kmod-static-nodes.service ldconfig.service proc-sys-fs-binfmt_misc.automount
    proc-sys-fs-binfmt_misc.mount sshd-keygen.service sys-fs-fuse-connections.mount
    sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount systemd-binfmt.service
    systemd-firstboot.service systemd-journal-catalog-update.service systemd-journald-audit.socket
    systemd-logind.service systemd-modules-load.service systemd-networkd-wait-online.service
    systemd-pstore.service systemd-random-seed.service systemd-sysusers.service
    systemd-update-done.service
""".split()  # noqa: SIM905
_MASKED_GENERATORS = ("getty", "gpt-auto", "hibernate-resume", "ssh", "sysv", "tpm2")

_CLOUD_INIT_CONFIG = """\
datasource_list: [ NoCloud ]
network: {config: disabled}
manage_etc_hosts: localhost
ssh_genkeytypes: [ed25519]
cloud_init_modules:
  [bootcmd, write_files, set_hostname, update_etc_hosts, ca_certs, users_groups, ssh]
cloud_config_modules: [set_passwords, runcmd]
cloud_final_modules: [write_files_deferred, scripts_per_boot, scripts_user, final_message]
"""

# runc rejects mounts inside /proc, so PID 1 remounts the host's sysctls read-only and then execs
# systemd. The kubelet writes a sysctl only if it differs from the required value, so files with
# the required values are bind-mounted over those sysctls.
BOOT_PROGRAM = "/usr/lib/kubewright/boot"
_BOOT_SCRIPT = """\
#!/bin/sh
set -e
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
mkdir /run/sysctl
read -r boot_id </proc/sys/kernel/random/uuid
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \\
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 \\
    kernel/random/boot_id="$boot_id"; do
  key=${setting%=*}
  echo "${setting#*=}" >"/run/sysctl/${key##*/}"
  mount --bind "/run/sysctl/${key##*/}" "/proc/sys/$key"
done
ln -s null /dev/kmsg
mount --make-rshared /
exec /sbin/init
"""

# While this file exists, the install script leaves the container runtime unchanged.
RUNTIME_MARKER = "/opt/kubewright/own-runtime"

# For containerd 2, which the install script installs. A machine lacks CAP_SYS_RESOURCE.
CONTAINERD_DROP_IN_PATH = "/etc/containerd/conf.d/10-machine.toml"
CONTAINERD_DROP_IN = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
"""

_CONTAINERD_CONFIG = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "registry.k8s.io/pause:3.10.1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/opt/cni/bin"
[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "/etc/containerd/certs.d"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = true
"""

# Disk, swap and cgroup version are the host's, and a garbage-collected image cannot be pulled.
_KUBELET_CONFIG = """\
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
oomScoreAdj: 0
failSwapOn: false
failCgroupV1: false
imageGCHighThresholdPercent: 100
evictionHard:
  nodefs.available: "0%"
  nodefs.inodesFree: "0%"
  imagefs.available: "0%"
  imagefs.inodesFree: "0%"
"""


def build_base_layer() -> FileTree:
    masked = Symlink("/dev/null")
    return {
        BOOT_PROGRAM: _BOOT_SCRIPT,
        "/etc/cloud/cloud.cfg.d/90-local.cfg": _CLOUD_INIT_CONFIG,
        CONTAINERD_DROP_IN_PATH: CONTAINERD_DROP_IN,
        "/etc/kubewright/kubelet.d/10-machine.conf": _KUBELET_CONFIG,
        "/etc/hosts": "127.0.0.1 localhost\n",
        "/etc/systemd/journald.conf.d/local.conf": "[Journal]\nReadKMsg=no\nAudit=\n",
        **{f"/etc/systemd/system/{unit}": masked for unit in _MASKED_UNITS},
        **{
            f"/etc/systemd/system-generators/systemd-{name}-generator": masked
            for name in _MASKED_GENERATORS
        },
    }


def build_node_layer(
    debian: Debian, bin_by_version: Mapping[str, Path], cni_plugins: Path
) -> FileTree:
    """The files that the install script downloads on a real cloud, for each Kubernetes version."""
    runtime = ("bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr", "sbin/runc")
    unit = "/usr/lib/systemd/system/containerd.service"
    return {
        **{f"/usr/{program}": debian.find_file(f"/usr/{program}") for program in runtime},
        unit: debian.find_file(unit).read_text(),
        "/etc/systemd/system/multi-user.target.wants/containerd.service": Symlink(unit),
        "/etc/containerd/config.toml": _CONTAINERD_CONFIG,
        "/etc/sysctl.d/50-forwarding.conf": "net.ipv4.ip_forward = 1\n",
        RUNTIME_MARKER: "This machine brings its own container runtime.\n",
        **{
            f"/opt/cni/bin/{plugin}": cni_plugins / plugin
            for plugin in ("bridge", "host-local", "loopback", "portmap")
        },
        **{
            f"/opt/kubewright/kubernetes-{version}/{program}": bin_directory / program
            for version, bin_directory in bin_by_version.items()
            for program in ("kubeadm", "kubelet", "kubectl")
        },
    }
