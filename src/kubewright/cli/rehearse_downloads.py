"""Decides whether a rehearsal's machines download Kubernetes, or run a preloaded version."""

import socket
from pathlib import Path
from urllib.parse import urlsplit

from kubewright.config.clouds import local
from kubewright.config.cluster import ClusterConfig
from kubewright.config.errors import KubewrightError
from kubewright.config.kubernetes import Mirrors

_CONNECT_TIMEOUT_SECONDS = 3
# The file exists in the state directory of a rehearsal whose machines download.
MARKER_FILE = "downloads"


def list_source_urls(mirrors: Mirrors) -> list[str]:
    """The servers from which a machine downloads its programs and images."""
    file_urls = [mirrors.files] if mirrors.files else ["https://dl.k8s.io", "https://github.com"]
    return [*file_urls, mirrors.images.get(local.REGISTRY, f"https://{local.REGISTRY}")]


def _accepts_connections(url: str) -> bool:
    """Ignores this host's proxy settings, which machines do not inherit."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    try:
        socket.create_connection((parts.hostname, port), _CONNECT_TIMEOUT_SECONDS).close()
    except OSError:
        return False
    return True


def get_no_download_reason(
    config: ClusterConfig, state_directory: Path, download: bool | None, *, probe: bool = True
) -> str | None:
    """Why the machines download nothing, or None if they download. `download` is the CLI option.

    Without `probe`, no connection is opened and the download servers count as reachable.
    An existing rehearsal keeps its mode, because the other mode may run another minor version.
    """
    if state_directory.exists():
        is_downloading = (state_directory / MARKER_FILE).exists()
        if download not in (None, is_downloading):
            raise KubewrightError(
                f"--{'' if download else 'no-'}download: the existing rehearsal was created"
                f" {'with' if is_downloading else 'without'} downloads."
                " Fix: destroy it first with --down."
            )
        return None if is_downloading else "the rehearsal was created without downloads"
    if download is not None:
        return None if download else "--no-download is set"
    cloud = config.cloud
    if isinstance(cloud, local.Local) and cloud.is_preloaded(config.kubernetes.version):
        return "the file selects the preloaded programs"
    for url in list_source_urls(config.kubernetes.mirrors):
        if probe and not _accepts_connections(url):
            return f"this host cannot connect to {urlsplit(url).hostname}"
    return None
