"""Selects the etcd images for an upgrade."""

from collections.abc import Iterable

from kubewright.config.versions import get_minor_version, parse_version

# By minor version, the patch that etcd's upgrade guide requires before the next minor. kubeadm
# ships older ones: 3.5.24 with Kubernetes 1.33, and 3.6.8 with 1.36.
_REQUIRED_BEFORE_UPGRADE = {5: "3.5.32", 6: "3.6.11"}


def get_tag(image: str) -> str:
    return image.rpartition(":")[2]


def get_newest_image(images: Iterable[str]) -> str:
    return max(filter(None, images), key=lambda image: parse_version(get_tag(image)), default="")


def count_minor_steps(running: str, desired: str) -> int:
    return get_minor_version(get_tag(desired)) - get_minor_version(get_tag(running))


def get_intermediate_image(running: str, desired: str) -> str | None:
    """The patch release that every member must run before any of them runs `desired`."""
    repository, _, tag = running.rpartition(":")
    required = _REQUIRED_BEFORE_UPGRADE.get(get_minor_version(tag))
    if (
        required
        and count_minor_steps(running, desired) == 1
        and parse_version(tag) < parse_version(required)
    ):
        return f"{repository}:{required}-0"
    return None
