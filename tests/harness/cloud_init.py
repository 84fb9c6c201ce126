"""Validates user data with the cloud-init that the local machine image contains."""

import functools
import os
import subprocess

from tests import environment
lazy from kubewright.local_runtime import image


@functools.cache
def _get_image_root():
    environment.require_or_skip(os.geteuid() == 0, "building the image with cloud-init needs root")
    with environment.use_host_network():
        return image.ensure_image().get_layers(bare=True)[-1]


def get_schema_errors(user_data):
    """The output of `cloud-init schema` if it reports an error or a deprecation, else empty."""
    script = (
        'mount -t tmpfs tmpfs "$0/tmp" && cat > "$0/tmp/user-data"'
        ' && exec chroot "$0" cloud-init schema --config-file /tmp/user-data'
    )
    result = subprocess.run(
        [
            "unshare",
            "--mount",
            "--net",
            "--propagation=private",
            "sh",
            "-c",
            script,
            _get_image_root(),
        ],
        input=user_data,
        capture_output=True,
        text=True,
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "PYTHONDONTWRITEBYTECODE": "1"},
    )
    output = result.stdout + result.stderr
    return output if result.returncode or "deprecat" in output.lower() else ""
