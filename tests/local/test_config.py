"""Which Kubernetes versions a local cluster can run, and where its machines get them."""

import pytest

from kubewright import parse_config
from kubewright.stacks.plan import plan_cluster
from tests.configs import build_local_config, copy_with_values, get_error_texts

URL = "http://mirror.example.com"
MIRRORS = {"files": URL, "images": {"registry.k8s.io": URL}}


@pytest.mark.parametrize(
    ("version", "overrides", "is_preloaded"),
    [
        ("1.34.3", {"cloud.egress": True}, True),
        ("1.34.3", {"cloud.egress": True, "cloud.preloaded": False}, False),
        ("1.36.3", {"kubernetes.mirrors": MIRRORS}, False),
    ],
)
def test_only_preloaded_machines_get_the_node_images_etcd(version, overrides, is_preloaded):
    plan = plan_cluster(parse_config(copy_with_values(build_local_config(1, version), overrides)))
    (machine,) = plan.of_type("kubewright:local:Machine")
    (installation,) = plan.of_type("kubewright:index:Installation")
    assert machine.inputs.get("preloaded", True) == is_preloaded
    etcd_tag = installation.inputs["software"]["imageTags"].get("etcd")
    assert etcd_tag == ("3.5.16-0" if is_preloaded else None)


@pytest.mark.parametrize(
    ("version", "overrides", "path", "expected_text"),
    [
        ("1.36.3", {"kubernetes.mirrors.files": URL}, "kubernetes.version", "registry.k8s.io"),
        ("1.34.3", {"cloud.preloaded": False}, "cloud.preloaded", "cloud.egress: true"),
        ("1.36.3", {"cloud.preloaded": True}, "cloud.preloaded", "1.33.4 or 1.34.3"),
    ],
)
def test_a_version_without_a_source_is_refused(version, overrides, path, expected_text):
    errors = get_error_texts(copy_with_values(build_local_config(1, version), overrides))
    assert list(errors) == [path]
    assert expected_text in errors[path]


@pytest.mark.parametrize("path", ["node.sysctls", "controlPlane.node.sysctls"])
def test_a_sysctl_of_the_shared_kernel_is_refused(path):
    sysctls = {"net.core.somaxconn": "4096", "vm.max_map_count": "262144"}
    errors = get_error_texts(copy_with_values(build_local_config(1), {path: sysctls}))
    assert list(errors) == [path]
    assert "cannot set vm.max_map_count. " in errors[path]
