"""The image that local machines boot, built once from Debian's and conda-forge's packages."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kubewright.config.clouds.local import VERSIONS
from kubewright.core import tools
from kubewright.core.cache import ProgressCallback, build_directory_once, print_to_stderr
from kubewright.local_runtime import host
from kubewright.local_runtime.container import (
    SYSTEM_CAPABILITIES,
    Container,
    ContainerSpec,
    ensure_runc,
)
from kubewright.local_runtime.files import remove_tree, write_tree
from kubewright.local_runtime.image import containers, debian, layers
from kubewright.local_runtime.pruning import prune_images

_IMPORT_SCRIPT = """
set -e
containerd --log-level error &
for archive in /archives/*.tar; do
  ctr --connect-timeout 60s --namespace k8s.io images import "$archive"
done
kill $!
wait
"""


@dataclass(frozen=True)
class Image:
    directory: Path

    def get_layers(self, *, bare: bool) -> list[Path]:
        """The root filesystem's layers, topmost first. `bare` omits containerd and Kubernetes."""
        names = ("base", "debian/root") if bare else ("node", "base", "debian/root")
        return [self.directory / name for name in names]

    @property
    def system(self) -> debian.Debian:
        return debian.Debian(self.directory / "debian")

    @property
    def containerd_store(self) -> Path:
        """containerd's data directory, with every preloaded image unpacked."""
        return self.directory / "store"

    @property
    def infrastructure_root(self) -> Path:
        """The root filesystem of the gateway, load balancer and egress containers."""
        return self.directory / "appliance"


def ensure_image(progress: ProgressCallback = print_to_stderr) -> Image:
    """Return the image for this package's source and `VERSIONS`, building it on a cache miss."""
    host.require_root_on_linux()
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    cache_key = _compute_digest([VERSIONS, sources])
    image = Image(host.get_home_directory() / "images" / f"node-{cache_key}")
    build_directory_once(image.directory, lambda: _build_image(image, progress))
    return image


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def _ensure_debian(progress: ProgressCallback) -> debian.Debian:
    cache_key = _compute_digest([debian.SUITE, debian.INSTALLED_PACKAGES, debian.UNPACKED_PACKAGES])
    system = debian.Debian(host.get_home_directory() / "images" / f"debian-{cache_key}")
    build_directory_once(system.directory, lambda: system.build(progress))
    return system


def ensure_kubernetes(version: str, progress: ProgressCallback) -> Path:
    """Return the directory that contains the programs of `version`, one of `VERSIONS`."""
    packages = (f"kubernetes-{part}=={version}" for part in ("server", "node", "client"))
    return tools.install_prefix(*packages, progress=progress) / "bin"


def _build_image(image: Image, progress: ProgressCallback) -> None:
    # Images contain setuid binaries and disks contain keys, so other host users get no access.
    image.directory.parent.chmod(0o700)
    with ThreadPoolExecutor(1) as executor:
        debian_future = executor.submit(_ensure_debian, progress)
        ensure_runc(progress)
        bin_by_version = {version: ensure_kubernetes(version, progress) for version in VERSIONS}
        networking_prefix = tools.install_prefix(
            "cni-plugins==1.3.0", "coredns==1.8.4", progress=progress
        )
        system = debian_future.result()

    progress("Assembling the node image")
    (image.directory / "debian").symlink_to(system.directory)
    write_tree(image.directory / "base", layers.build_base_layer())
    write_tree(
        image.directory / "node",
        layers.build_node_layer(system, bin_by_version, networking_prefix / "lib/cni"),
    )
    write_tree(image.infrastructure_root, containers.build_infrastructure_tree(system))

    progress("Preloading container images")
    temporary_directory = image.directory / "scratch"
    archives = temporary_directory / "archives"
    archives.mkdir(parents=True)
    image.containerd_store.mkdir()
    preloaded = containers.iter_preloaded_images(
        system, bin_by_version, networking_prefix / "bin/coredns"
    )
    for index, container_image in enumerate(preloaded):
        containers.write_archive(container_image, archives / f"{index}.tar")
    Container(
        f"kubewright-{_compute_digest(image.directory)}-import", temporary_directory
    ).run_to_completion(
        ContainerSpec(
            command=["sh", "-c", _IMPORT_SCRIPT],
            layers=image.get_layers(bare=False),
            binds={"/var/lib/containerd": image.containerd_store, "/archives": archives},
            capabilities=SYSTEM_CAPABILITIES,
        )
    )
    remove_tree(temporary_directory)
    prune_images()
