"""The mirror from which bare machines install the upstream programs."""

from urllib.parse import urlsplit

import yaml

from kubewright.config import versions
from tests.cluster import mirror
from tests.upstream import images, programs

_CNI_PLUGINS = ("bridge", "host-local", "loopback", "portmap")


class UpstreamMirror:
    """`files` is the content that `serve_mirror` serves at `url`, on every interface."""

    def __init__(self, url, files):
        self.port, self.files = urlsplit(url).port, files
        self._registries, self._chart_entries = set(), {}

    def add_image(self, *container_images):
        """Each name of an image includes the registry and the tag: docker.io/library/busybox:1."""
        for container_image in container_images:
            self.files.update(mirror.build_registry_files(container_image))
            self._registries.update(name.partition("/")[0] for name in container_image.names)

    def add_kubernetes(self, *kubernetes_versions):
        """Serve all files and images that a node of one of these versions installs."""
        containerd = programs.find_programs(
            f"containerd-{versions.CONTAINERD}", "containerd", "containerd-shim-runc-v2", "ctr"
        )
        runc = programs.find_program(f"runc-{versions.RUNC}", "runc")
        cni_plugins = programs.find_programs(f"cni-plugins-{versions.CNI_PLUGINS}", *_CNI_PLUGINS)
        self.files.update(mirror.build_runtime_files(containerd, runc, cni_plugins))
        for version in kubernetes_versions:
            directory = programs.find_kubernetes(version)
            self.files.update(mirror.build_kubernetes_files(version, directory))
            self.add_image(*images.build_cluster_images(version))

    def add_chart(self, directory):
        """Serve the unpacked chart in `directory`. Return the URL of the Helm repository."""
        metadata = yaml.safe_load((directory / "Chart.yaml").read_text())
        name = metadata["name"]
        paths = sorted(path for path in directory.rglob("*") if path.is_file())
        archive_name = f"{name}-{metadata['version']}.tgz"
        self.files[f"/charts/{archive_name}"] = mirror.build_tarball(
            {f"{name}/{path.relative_to(directory)}": path for path in paths}
        )
        self._chart_entries.setdefault(name, []).append(metadata | {"urls": [archive_name]})
        index = {"apiVersion": "v1", "entries": self._chart_entries}
        self.files["/charts/index.yaml"] = yaml.safe_dump(index).encode()
        return f"http://127.0.0.1:{self.port}/charts"

    def build_config(self, host_address):
        """The value of kubernetes.mirrors, for the registries of the images added so far."""
        url = f"http://{host_address}:{self.port}"
        registry_urls = {registry: f"{url}/v2/{registry}" for registry in sorted(self._registries)}
        return {"files": url, "images": registry_urls}
