"""The upstream programs and charts in KUBEWRIGHT_TEST_BINARIES. See docs/upstream-tests.md."""

import os
from pathlib import Path

import pytest

from kubewright.config.clouds import local
from kubewright.local_runtime import image

VARIABLE = "KUBEWRIGHT_TEST_BINARIES"
KUBERNETES_PROGRAMS = (
    *("kubeadm", "kubelet", "kubectl"),
    *("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"),
)


def get_directory():
    """The directory that the variable names. Skips the test if the variable is not set."""
    if not os.environ.get(VARIABLE):
        pytest.skip(f"{VARIABLE} is not set; see docs/upstream-tests.md")
    return Path(os.environ[VARIABLE]).absolute()


def find_program(release, name):
    """The Path of the file `name` of `release`, which is NAME-VERSION. Skips if it is missing."""
    path = get_directory() / release / name
    if not path.is_file():
        pytest.skip(f"{path} is missing; see docs/upstream-tests.md")
    return path


def find_programs(release, *names):
    return [find_program(release, name) for name in names]


def find_chart(release):
    """The directory of the unpacked Helm chart `release`, which is NAME-VERSION."""
    return find_program(f"charts/{release}", "Chart.yaml").parent


def find_kubernetes(version):
    """The directory of the programs of `version`. The node image's versions are the fallback."""
    release = f"kubernetes-{version}"
    if version in local.VERSIONS and not (get_directory() / release).exists():
        return image.ensure_kubernetes(version, print)
    return find_programs(release, *KUBERNETES_PROGRAMS)[0].parent
