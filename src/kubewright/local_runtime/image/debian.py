"""The slow stage of the image build: a Debian root filesystem, and packages extracted beside it."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from kubewright.core.cache import ProgressCallback
from kubewright.local_runtime.files import remove_tree
from kubewright.local_runtime.host import require_programs, run_command

SUITE = "trixie"
INSTALLED_PACKAGES = (
    *("systemd", "systemd-sysv", "dbus", "cloud-init", "openssh-server", "sudo", "procps", "kmod"),
    *("ca-certificates", "curl", "openssl"),
    *("conntrack", "ethtool", "iproute2", "iptables", "nftables"),
)
UNPACKED_PACKAGES = (
    *("containerd", "runc", "etcd-server", "etcd-client"),
    *("busybox-static", "catatonit", "haproxy", "slirp4netns"),
)


@dataclass(frozen=True)
class Debian:
    directory: Path

    @property
    def root(self) -> Path:
        return self.directory / "root"

    @property
    def unpacked(self) -> Path:
        """The files of the packages that a stock server does not have."""
        return self.directory / "unpacked"

    @property
    def loader(self) -> Path:
        return next(self.root.glob("usr/lib/*-linux-gnu/ld-linux-*"))

    def build(self, progress: ProgressCallback) -> None:
        require_programs("mmdebstrap", progress=progress)
        progress(f"Building a Debian {SUITE} root filesystem (once, about a minute)")
        archives = self.directory / "archives"
        (archives / "partial").mkdir(parents=True)
        download = ["apt-get", "--yes", "--download-only", f"-oDir::Cache::archives={archives}"]
        run_command(
            # A private mount namespace, so that a killed build leaves no /dev or /proc mount.
            *("unshare", "--mount", "--propagation", "private"),
            *("mmdebstrap", "--variant=apt", "--mode=root", "--dpkgopt=force-unsafe-io"),
            *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
            f"--include={','.join(INSTALLED_PACKAGES)}",
            "--customize-hook=APT_CONFIG=$MMDEBSTRAP_APT_CONFIG "
            + shlex.join([*download, "install", *UNPACKED_PACKAGES]),
            SUITE,
            self.root,
        )
        for package in archives.glob("*.deb"):
            run_command("dpkg-deb", "--extract", package, self.unpacked)
        remove_tree(archives)
        for identity_pattern in ("etc/ssh/ssh_host_*", "var/lib/dbus/machine-id", "etc/hostname"):
            for path in self.root.glob(identity_pattern):
                path.unlink()

    def find_file(self, path: str) -> Path:
        unpacked = self.unpacked / path.lstrip("/")
        return unpacked if unpacked.exists() else self.root / path.lstrip("/")

    def find_libraries(self, *programs: Path) -> dict[str, Path]:
        """The shared libraries of `programs`, keyed by their path in the root filesystem."""
        directory = self.loader.parent.relative_to(self.root)
        library_path = f"{self.unpacked / directory}:{self.root / directory}"
        libraries = self.get_loader_files()
        for program in programs:
            listing = run_command(
                self.loader, "--inhibit-cache", "--library-path", library_path, "--list", program
            )
            for name in re.findall(r"^\t(lib\S+) =>", listing, re.MULTILINE):
                libraries[f"/{directory}/{name}"] = self.find_file(f"{directory}/{name}")
        return libraries

    def get_loader_files(self) -> dict[str, Path]:
        return {f"/{directory}/{self.loader.name}": self.loader for directory in ("lib", "lib64")}
