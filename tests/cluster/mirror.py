"""A mirror of release files and container images in upstream's layout.

Its content is a dict by URL path. A value is bytes, the Path of a file, or an HTTP error status.
"""

import contextlib
import functools
import hashlib
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from kubewright.config import versions
from kubewright.config.digest import compute_digest
from kubewright.core.cache import build_directory_once
from kubewright.local_runtime import host, image
from kubewright.local_runtime.image import containers

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
ARCHITECTURE = containers.get_architecture()


@functools.cache
def compute_sha256(content):
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_size(content):
    return len(content) if isinstance(content, bytes) else content.stat().st_size


def _describe_content(content):
    if isinstance(content, Path):
        return f"{content.resolve()} {content.stat().st_size} {content.stat().st_mtime_ns}"
    return repr(content)


def _build_cached_archive(kind, files, write_archive):
    """The archive that `write_archive(path)` writes, and the digest that it returns.

    Both are cached across test runs, until an entry of `files` changes.
    """
    entries = sorted((name, _describe_content(content)) for name, content in files.items())
    directory = host.get_home_directory() / "test-mirror" / f"{kind}-{compute_digest(entries)}"
    archive, digest_file = directory / "archive.tar", directory / "digest"
    build_directory_once(directory, lambda: digest_file.write_text(write_archive(archive)))
    return archive, digest_file.read_text()


def build_tarball(files):
    """The Path of a .tar.gz of `files`, a dict of Paths by name, at compression level 0."""

    def write_archive(path):
        with tarfile.open(path, "w:gz", dereference=True, compresslevel=0) as archive:
            for name, source in files.items():
                archive.add(source, name)
        return compute_sha256(path)

    return _build_cached_archive("tarball", files, write_archive)[0]


def build_kubernetes_files(version, directory):
    """The release files of Kubernetes `version`, from the programs in `directory`."""
    files = {}
    for name in ("kubeadm", "kubelet", "kubectl"):
        path = f"/dl.k8s.io/release/v{version}/bin/linux/{ARCHITECTURE}/{name}"
        files[path] = directory / name
        files[f"{path}.sha256"] = compute_sha256(directory / name).encode()
    return files


def build_runtime_files(containerd_programs, runc, cni_plugins):
    """The release files of containerd, runc and the CNI plugins, under the pinned versions."""
    files = {}

    def add_release(project, tag, name, content, checksums, preamble=""):
        release_path = f"/github.com/{project}/releases/download/v{tag}"
        files[f"{release_path}/{name}"] = content
        files[f"{release_path}/{checksums.format(name)}"] = (
            f"{preamble}{compute_sha256(content)}  {name}\n".encode()
        )

    runtime = build_tarball({f"bin/{path.name}": path for path in containerd_programs})
    name = f"containerd-{versions.CONTAINERD}-linux-{ARCHITECTURE}.tar.gz"
    add_release("containerd/containerd", versions.CONTAINERD, name, runtime, "{}.sha256sum")
    pgp_preamble = f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{'0' * 64}  runc.s390x\n"
    name = f"runc.{ARCHITECTURE}"
    add_release("opencontainers/runc", versions.RUNC, name, runc, "runc.sha256sum", pgp_preamble)
    plugins = build_tarball({path.name: path for path in cni_plugins})
    name = f"cni-plugins-linux-{ARCHITECTURE}-v{versions.CNI_PLUGINS}.tgz"
    add_release("containernetworking/plugins", versions.CNI_PLUGINS, name, plugins, "{}.sha256")
    return files


def build_node_image_files(version):
    """All release files, from the programs of the local cloud's node image."""
    layer = image.ensure_image().get_layers(bare=False)[0]
    kubernetes = build_kubernetes_files(version, layer / f"opt/kubewright/kubernetes-{version}")
    return kubernetes | build_runtime_files(
        (layer / "usr/bin").iterdir(), layer / "usr/sbin/runc", (layer / "opt/cni/bin").iterdir()
    )


def build_registry_files(container_image):
    """The registry paths that serve `container_image`. Each of its names is REPOSITORY:TAG."""
    layer, layer_digest = _build_cached_archive(
        "layer",
        container_image.files,
        functools.partial(containers.write_layer, container_image.files),
    )
    config = containers.render_config(container_image, layer_digest).encode()
    config_digest = f"sha256:{compute_sha256(config)}"

    def build_descriptor(kind, digest, content):
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": digest, "size": get_size(content)}

    descriptors = {
        "config": build_descriptor("config.v1+json", config_digest, config),
        "layers": [build_descriptor("layer.v1.tar", layer_digest, layer)],
    }
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, **descriptors}).encode()
    files = {}
    for repository, tag in (name.rsplit(":", 1) for name in container_image.names):
        files |= {
            f"/v2/{repository}/manifests/{tag}": manifest,
            f"/v2/{repository}/manifests/sha256:{compute_sha256(manifest)}": manifest,
            f"/v2/{repository}/blobs/{config_digest}": config,
            f"/v2/{repository}/blobs/{layer_digest}": layer,
        }
    return files


@contextlib.contextmanager
def serve_mirror(address, files):
    """Yields the URL. `files` may change while serving."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(self.path.partition("?")[0], 404)
            if isinstance(body, int):
                self.send_error(body)
                return
            self.send_response(200)
            self.send_header("Content-Length", get_size(body))
            if "/manifests/" in self.path:
                self.send_header("Content-Type", MANIFEST)
                self.send_header("Docker-Content-Digest", f"sha256:{compute_sha256(body)}")
            self.end_headers()
            if self.command == "HEAD":
                return
            if isinstance(body, bytes):
                self.wfile.write(body)
            else:
                with body.open("rb") as file:
                    self.connection.sendfile(file)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128  # each machine opens about ten connections at once

    with Server((str(address), 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{address}:{server.server_port}"
        finally:
            server.shutdown()
