"""Removes outdated node images, each about 2 GB, once no container uses them."""

import time
from pathlib import Path

from kubewright.core.cache import remove_cached_directory
from kubewright.local_runtime.host import get_home_directory

# Another checkout on this host may be using a recent image between two clusters.
_RETENTION_SECONDS = 7 * 24 * 3600


def prune_images() -> None:
    images_directory = get_home_directory() / "images"
    layers = [
        link.readlink()
        for container in ("*", "machines/*")
        for link in get_home_directory().glob(f"networks/*/{container}/layers/*")
    ]
    _remove_unused(images_directory, "node-*", layers)
    _remove_unused(
        images_directory,
        "debian-*",
        [link.readlink() for link in images_directory.glob("node-*/debian")],
    )


def _remove_unused(images_directory: Path, pattern: str, used_paths: list[Path]) -> None:
    for directory in list(images_directory.glob(pattern)):
        is_expired = time.time() - directory.stat().st_mtime > _RETENTION_SECONDS
        if is_expired and not any(directory.name in path.parts for path in used_paths):
            remove_cached_directory(directory)
