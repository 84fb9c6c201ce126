"""Kubelet settings, labels and taints are validated by Kubernetes' rules."""

import pytest

from kubewright import parse_config
from tests.config.samples import build_local_config, build_static_config
from tests.configs import build_example_config, get_error_paths, get_error_texts

ROLE_TAINT_KEY = "node-role.kubernetes.io/control-plane"


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("kubeReserved.memory", "10%", "not a percentage"),
        ("systemReserved.cpu", "5%", "not a percentage"),
        ("systemReserved.memory", "-1Gi", "non-negative"),
        ("systemReserved.memory", "1GB", "quantity"),
        ("systemReserved.memory", "512m", "use Mi"),
        ("evictionHard", {"memory.available": "101%"}, "0% to 100%"),
        ("evictionHard", {"memory.available": 0}, "0% disables"),
        ("evictionHard", {"nodefs.available": "0.0Gi"}, "positive"),
        ("evictionHard", {"memory.available": "100m"}, "use Mi"),
        ("containerLogMaxSize", "10%", "size in bytes"),
        ("containerLogMaxSize", "50m", "size in bytes"),
        ("containerLogMaxSize", "1.5Gi", "no fraction"),
        ("containerLogMaxSize", "0Mi", "positive"),
        ("containerLogMaxFiles", 2**31, "at most"),
        ("podPidsLimit", 5, "at least 100"),
        ("allowedUnsafeSysctls", ["vm.max_map_count"], "not a namespaced sysctl"),
        ("allowedUnsafeSysctls", ["kernel.*"], "not a namespaced sysctl"),
        ("allowedUnsafeSysctls", ["net*"], "not a namespaced sysctl"),
        ("allowedUnsafeSysctls", ["user.max_user_namespaces"], "Kubernetes 1.34"),
        ("allowedUnsafeSysctls", ["net.Core.somaxconn"], "sysctl name"),
        ("allowedUnsafeSysctls", ["net..core"], "sysctl name"),
    ],
)
def test_invalid_kubelet_settings_are_rejected(key, value, expected):
    [(path, message)] = get_error_texts(
        build_local_config({f"pools.web.kubelet.{key}": value})
    ).items()
    assert path.startswith(f"pools.web.kubelet.{key}")
    assert expected in message


@pytest.mark.parametrize(
    "kubelet",
    [
        {"kubeReserved": {"cpu": ".5", "memory": "1e9", "ephemeral-storage": "1Pi", "pid": "1k"}},
        {"systemReserved": {"cpu": "500000u", "memory": "512Gi"}},
        {"evictionHard": {"memory.available": "0%", "nodefs.available": "7.5%"}},
        {"evictionHard": {"memory.available": "1.5Gi", "pid.available": "100%"}},
        {"containerLogMaxSize": "0.5G"},
        {"podPidsLimit": -1},
        {"allowedUnsafeSysctls": ["net.*", "kernel.shm*", "net/ipv4/conf/eth0.100/rp_filter"]},
    ],
)
def test_valid_kubelet_settings_are_passed_unchanged(kubelet):
    parsed = parse_config(build_local_config({"pools.web.kubelet": kubelet})).pools["web"].kubelet
    assert parsed.model_dump(mode="json", exclude_none=True) == kubelet


def test_an_unquoted_fraction_is_a_quantity():
    config = parse_config(build_local_config({"pools.web.kubelet.kubeReserved.cpu": 0.5}))
    assert config.pools["web"].kubelet.kube_reserved == {"cpu": "0.5"}


def test_user_sysctls_are_namespaced_from_1_37():
    changes = {"controlPlane.kubelet.allowedUnsafeSysctls": ["user.*"]}
    assert get_error_paths(build_static_config(changes)) == [
        "controlPlane.kubelet.allowedUnsafeSysctls[0]"
    ]
    parse_config(build_static_config(changes | {"kubernetes.version": "1.37.0"}))


@pytest.mark.parametrize(
    ("group", "taint"),
    [
        ("controlPlane", f"{ROLE_TAINT_KEY}=true:NoSchedule"),
        ("pools.web", "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule"),
        ("pools.web", "node.kubernetes.io/not-ready:NoExecute"),
    ],
)
def test_a_taint_that_conflicts_with_a_managed_taint_is_rejected(group, taint):
    assert get_error_paths(build_local_config({f"{group}.taints": ["a:NoSchedule", taint]})) == [
        f"{group}.taints[1]"
    ]


def test_the_control_plane_taint_without_a_value_is_accepted():
    parse_config(build_local_config({"controlPlane.taints": [f"{ROLE_TAINT_KEY}:NoSchedule"]}))


def test_the_hostname_label_is_rejected():
    errors = get_error_paths(
        build_local_config({"pools.web.labels": {"kubernetes.io/hostname": "a"}})
    )
    assert errors == ["pools.web.labels.kubernetes.io/hostname"]


def test_an_autoscaled_node_may_set_the_labels_that_node_restriction_allows():
    pool = {"autoscale": {}, "machineType": "cx33", "labels": {"kubernetes.io/arch": "amd64"}}
    parse_config(build_example_config("hetzner", pools__burst=pool))


def test_a_hosted_control_plane_needs_a_pool_for_coredns():
    def build_config(taint):
        return build_example_config("hosted", pools={"web": {"count": 1, "taints": [taint]}})

    assert "CoreDNS" in get_error_texts(build_config("dedicated=app:NoSchedule"))["pools"]
    parse_config(build_config("CriticalAddonsOnly:NoSchedule"))
    parse_config(build_config("dedicated=app:PreferNoSchedule"))
