"""The kubelet settings that have no model field, and the kubelet's defaults."""

import json

import pytest

from kubewright import parse_config
from kubewright.kubeadm import kubelet
from tests.config.samples import build_local_config
from tests.configs import get_error_texts

DROP_IN = "/etc/kubewright/kubelet.d/50-pool.conf"
LOGIND_DROP_IN = "/etc/systemd/logind.conf.d/zz-kubewright.conf"
BY_PRIORITY = [
    {"priority": 2000000000, "shutdownGracePeriodSeconds": 15},
    {"priority": 0, "shutdownGracePeriodSeconds": 60},
]
STATIC_POLICY = {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "500m"}}


def parse_settings(settings):
    """As the plugin receives them: gRPC turns each number into a float."""
    config = parse_config(build_local_config({"pools.web.kubelet": settings}))
    return json.loads(
        config.pools["web"].kubelet.model_dump_json(exclude_none=True), parse_int=float
    )


@pytest.mark.parametrize(
    ("settings", "key", "expected"),
    [
        ({"shutdownGracePerod": "1m"}, "shutdownGracePerod", "write shutdownGracePeriod"),
        ({"maxPod": 50}, "maxPod", "write maxPods"),
        ({"staticPodPath": "/a"}, "staticPodPath", "depends on this setting"),
        ({"clusterDomain": "a"}, "clusterDomain", "kubernetes.clusterDomain"),
        ({"staticPodURL": "http://a"}, "staticPodURL", "not supported"),
        ({"syncFrequency": 60}, "syncFrequency", "with a unit"),
        ({"tracing": {"endpont": "a"}}, "tracing.endpont", "unknown key"),
        ({"tlsCurvePreferences": [29]}, "tlsCurvePreferences", "Kubernetes 1.36"),
        ({"cpuManagerPolicy": "static"}, "cpuManagerPolicy", "reserved CPU"),
        (STATIC_POLICY | {"kubeReserved": {"cpu": "0m"}}, "cpuManagerPolicy", "reserved CPU"),
        ({"memoryManagerPolicy": "Static"}, "memoryManagerPolicy", "reservedMemory"),
        ({"shutdownGracePeriodCriticalPods": "5s"}, "shutdownGracePeriodCriticalPods", "as long"),
        (
            {"shutdownGracePeriod": "5s", "shutdownGracePeriodByPodPriority": BY_PRIORITY},
            "shutdownGracePeriod",
            "mutually exclusive",
        ),
        ({"evictionSoft": {"pid.available": "5%"}}, "evictionSoft.pid.available", "grace period"),
        ({"maxParallelImagePulls": 5}, "maxParallelImagePulls", "serializeImagePulls"),
        ({"imageGCHighThresholdPercent": 70}, "imageGCHighThresholdPercent", "(80)"),
    ],
)
def test_an_invalid_setting_is_rejected_by_name(settings, key, expected):
    [(path, message)] = get_error_texts(build_local_config({"pools.web.kubelet": settings})).items()
    assert path == f"pools.web.kubelet.{key}"
    assert expected in message


def test_values_reach_the_drop_in_with_the_types_that_the_kubelet_requires():
    settings = STATIC_POLICY | {
        "cpuManagerPolicyOptions": {"full-pcpus-only": True},
        "shutdownGracePeriodByPodPriority": BY_PRIORITY,
        "reservedSystemCPUs": 0,
        "resolvConf": 'a"\n$(b)',
        "seccompDefault": None,
    }
    drop_in = json.loads(
        kubelet.render_host_files(parse_settings(settings))[DROP_IN], parse_float=str
    )
    assert drop_in["shutdownGracePeriodByPodPriority"] == BY_PRIORITY
    assert drop_in["cpuManagerPolicyOptions"] == {"full-pcpus-only": "true"}
    assert (drop_in["reservedSystemCPUs"], drop_in["resolvConf"]) == ("0", 'a"\n$(b)')
    assert "seccompDefault" not in drop_in


@pytest.mark.parametrize(
    ("settings", "periods", "delay"),
    [
        ({}, ["30s", "10s"], 30),
        ({"shutdownGracePeriod": "2m"}, ["2m", "10s"], 120),
        ({"shutdownGracePeriod": "6s"}, ["6s", "2s"], 6),
        ({"shutdownGracePeriod": "0s"}, ["0s", "0s"], None),
        ({"shutdownGracePeriodByPodPriority": BY_PRIORITY}, [None, None], 75),
        ({"featureGates": {"GracefulNodeShutdown": False}}, [None, None], None),
    ],
)
def test_the_shutdown_defaults_agree_with_explicit_settings(settings, periods, delay):
    files = kubelet.render_host_files(parse_settings(settings))
    drop_in = json.loads(files[DROP_IN])
    assert [drop_in.get(f"shutdownGracePeriod{end}") for end in ("", "CriticalPods")] == periods
    assert files.get(LOGIND_DROP_IN) == (delay and f"[Login]\nInhibitDelayMaxSec={delay}\n")


def test_an_explicit_reservation_replaces_both_defaults_of_its_resource():
    assert kubelet.get_default_reservations({"systemReserved": {"cpu": "1"}}) == {
        "kubeReserved": {"memory": "256Mi"},
        "systemReserved": {"memory": "128Mi"},
    }


def test_total_reservations_include_the_defaults():
    assert kubelet.get_total_reservations({}) == {"cpu": "100m", "memory": str(384 * 2**20)}
    settings = {
        "kubeReserved": {"cpu": "0.5", "memory": "1e9", "pid": "1k"},
        "systemReserved": {"cpu": "250m", "memory": "1G"},
    }
    expected = {"cpu": "750m", "memory": "2000000000", "pid": "1000"}
    assert kubelet.get_total_reservations(settings) == expected


def test_only_a_change_that_invalidates_a_checkpoint_changes_its_digest():
    compute_digest = kubelet.compute_checkpoint_digest
    assert compute_digest({"cpuManagerPolicy": "none", "kubeReserved": {"cpu": "1"}}) == ""
    assert compute_digest(STATIC_POLICY | {"maxPods": 50}) == compute_digest(STATIC_POLICY) != ""
    more_cpu = STATIC_POLICY | {"kubeReserved": {"cpu": "2"}}
    assert compute_digest(more_cpu) != compute_digest(STATIC_POLICY)
