"""Validation reports all errors together, each with its key path, rule and fix."""

import pytest

from kubewright.config.model import ErrorCode
from tests.config.samples import build_local_config, build_static_config
from tests.configs import build_host_entry, get_error_texts, get_field_errors

OIDC = {"issuerUrl": "https://id.example.com", "clientId": "k"}


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        ("controlplane", {}, "write controlPlane"),
        ("kubernetes.podCIDR", "10.0.0.0/16", "write podCidr"),
        ("cloud.egres", True, "write egress"),
        ("pools.web.lables", {}, "write labels"),
        ("pools.web.kubelet.maxPod", 20, "write maxPods"),
        ("pools.web.lables", None, "write labels"),
        ("backup.zzz", 1, "use one of enabled, interval"),
        ("controlPlane.count", 2, "1, 3 or 5"),
        ("controlPlane.count", 0, "1, 3 or 5"),
        ("controlPlane.count", 7, "1, 3 or 5"),
        ("controlPlane.count", True, "an integer"),
        ("pools.web.count", -1, "at least 0"),
        ("pools.web.count", 2.5, "an integer"),
        ("pools.web.count", "two", "an integer"),
        ("pools.web.count", 5001, "at most 5000"),
        ("pools.web.count", 10**30, "too large"),
        ("pools.web.autoscale", [], "mapping"),
        ("pools.web.machineType", "big", "not supported when cloud.kind is"),
        ("pools.web.zones", "fsn1", "must be a list"),
        ("pools.web.drainTimeout", 10, "with a unit"),
        ("pools.web.retire", ["other-1"], "not the name of a machine in pools.web"),
        ("pools.web.taints", ["a:NoSchedule", "a=b:NoSchedule"], "twice"),
        ("pools.web", {}, "requires one of count"),
        ("pools.web", None, "mapping"),
        ("pools.cp", {"count": 1}, "rename"),
        ("pools.Web_1", {"count": 1}, "host names"),
        ("pools", [{"name": "web"}], "mapping"),
        ("pools", {f"p{n}": {"count": 0} for n in range(101)}, "at most 100"),
        ("name", "Prod", "host names"),
        ("name", "prod_eu", "host names"),
        ("name", "prod-", "host names"),
        ("name", "1prod", "host names"),
        ("name", "größe", "host names"),
        ("name", "a" * 25, "1 to 24"),
        ("name", "", "1 to 24"),
        ("name", None, "is required"),
        ("kubernetes.version", 1.3, "read this as the number 1.3"),
        ("kubernetes.version", "1.34", "exact patch"),
        ("kubernetes.version", "latest", "exact patch"),
        ("kubernetes.version", "1.30.2", "1.33 to 1.37"),
        ("kubernetes.version", "1.36.3", "must download Kubernetes 1.36.3"),
        ("kubernetes.podCidr", "10.96.0.0/12", "overlaps kubernetes.serviceCidr"),
        ("kubernetes.podCidr", "10.213.0.0/16", "overlaps the local cloud's"),
        ("kubernetes.podCidr", "10.244.0.0/23", "a /24 for each"),
        ("kubernetes.podCidr", "10.244.0.1/16", "write 10.244.0.0/16"),
        ("kubernetes.podCidr", "127.0.0.0/16", "cannot be routed"),
        ("kubernetes.podCidr", "fd00::/48", "IPv4 CIDR"),
        ("kubernetes.serviceCidr", "10.96.0.0/28", "/12 to /24"),
        ("kubernetes.cni", "calico", "'cilium'"),
        ("kubernetes.routing", "native", "use overlay"),
        ("kubernetes.certificateLifetime", "1s", "from 2m"),
        ("kubernetes.apiServerArgs.etcd-servers", "x", "Kubewright sets"),
        ("kubernetes.apiServerArgs.v", "a\0b", "NUL"),
        ("kubernetes.apiServerArgs.v", "\ud800", "Unicode string"),
        ("kubernetes.mirrors.files", "https://user:pw@example.com", "no credentials"),
        ("cloud.kind", "locl", "write local"),
        ("cloud.kind", "aws", "static"),
        ("cloud", "local", "mapping"),
        ("access.ssh", ["203.0.113.7/32"], "cannot enforce"),
        ("protect", "maybe", "true or false"),
    ],
)
def test_one_invalid_value_gives_one_error(path, value, expected):
    kind = {"cloud.kind": "local"} if path.startswith("cloud.") else {}
    errors = get_error_texts(build_local_config(kind | {path: value}))
    assert list(errors) == [path]
    assert expected in errors[path]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("a b", "x"),
        ("-a", "x"),
        ("a" * 64, "x"),
        ("Example.com/a", "x"),
        ("a/b/c", "x"),
        ("/a", "x"),
        ("kubewright.io/pool", "x"),
        ("größe", "x"),
        ("a", "two words"),
        ("a", "x" * 64),
        ("a", "x-"),
        ("a", "$(id)"),
        ("a", 1.5),
        ("a", ["x"]),
    ],
)
def test_invalid_labels_are_rejected(key, value):
    assert list(get_error_texts(build_local_config({"pools.web.labels": {key: value}}))) == [
        f"pools.web.labels.{key}"
    ]


@pytest.mark.parametrize("taint", ["a", "a=b", "a:Never", "a=b c:NoSchedule", ":NoSchedule", {}])
def test_invalid_taints_are_reported_by_index(taint):
    assert list(
        get_error_texts(build_local_config({"pools.web.taints": ["b:NoExecute", taint]}))
    ) == ["pools.web.taints[1]"]


@pytest.mark.parametrize(
    ("changes", "path", "expected"),
    [
        ({"controlPlane.hosts.b": build_host_entry(2)}, "controlPlane.hosts", "quorum"),
        ({"controlPlane.count": 3}, "controlPlane", "mutually exclusive"),
        ({"pools.p.hosts.b": build_host_entry(1)}, "pools.p.hosts.b", "same name or address"),
        ({"pools.p.count": 1}, "pools.p.count", "cannot create machines"),
        ({"pools.p.autoscale": {}}, "pools.p.autoscale", "no autoscaler"),
        ({"controlPlane.hosts.a.hostKey": "x"}, "controlPlane.hosts.a.hostKey", "public key"),
        ({"controlPlane.hosts.a.hostKey": None}, "controlPlane.hosts.a.hostKey", "required"),
        ({"controlPlane.hosts.a.address": "10.96.0.9"}, "kubernetes.serviceCidr", "contains"),
        ({"cloud.endpoint": "https://a.example.com"}, "cloud.endpoint", "scheme"),
        ({"cloud.prot": 443}, "cloud.prot", "write port"),
        ({"kubernetes.cni": "bridge"}, "kubernetes.cni", "local cloud"),
    ],
)
def test_invalid_static_host_settings_are_rejected(changes, path, expected):
    errors = get_error_texts(build_static_config(changes))
    assert list(errors) == [path]
    assert expected in errors[path]


def test_single_field_and_cross_field_errors_are_reported_together():
    changes = {
        "name": "My Cluster",
        "kubernetes.version": 1.3,
        "kubernetes.podCidr": "10.96.0.0/12",
        "controlPlane.count": 4,
        "pools.web.cuont": 1,
        "pools.web.labels": {"a b": "c"},
        "pools.web.machineType": "big",
        "access.api": ["203.0.113.0/24"],
    }
    expected = {*changes, "pools.web.labels.a b"} - {"pools.web.labels"}
    assert get_error_texts(build_local_config(changes)).keys() == expected


@pytest.mark.parametrize(
    "incomplete",
    [
        {"kubernetes.oidc": {"clientId": "k"}},
        {"kubernetes.oidc": OIDC | {"issuerUrl": "http://id.example.com"}},
        {"backup.s3": {}},
        {"pools.db.hosts.a": {"address": "192.0.2.1"}},
    ],
)
def test_an_incomplete_section_does_not_suppress_other_errors(incomplete):
    assert "kubernetes.podCidr" in get_error_texts(
        build_local_config(incomplete | {"kubernetes.podCidr": "10.0.0.0/8"})
    )


def test_an_invalid_cloud_is_not_reported_as_an_overlap_with_the_local_cloud():
    changes = {"kubernetes.podCidr": "10.213.0.0/16"}
    [error] = get_field_errors(build_local_config(changes))
    assert error.code is ErrorCode.NODE_CIDR_OVERLAP
    assert list(get_error_texts(build_static_config(changes | {"cloud.port": 0}))) == ["cloud.port"]
    assert list(get_error_texts(build_local_config(changes | {"cloud": "aws"}))) == ["cloud"]


def test_an_invalid_cloud_does_not_suppress_an_overlap_of_pod_and_service_cidrs():
    changes = {"cloud": "aws", "kubernetes.podCidr": "10.96.0.0/16"}
    assert list(get_error_texts(build_local_config(changes))) == ["cloud", "kubernetes.podCidr"]


def test_an_incomplete_cloud_is_reported_with_an_overlap_and_no_spurious_error():
    errors = get_error_texts(
        build_static_config({"cloud.endpoint": None, "kubernetes.podCidr": "10.96.0.0/16"})
    )
    assert errors.keys() == {"cloud.endpoint", "kubernetes.podCidr"}


def test_a_setting_in_both_spellings_is_rejected():
    changes = {"kubernetes.podCidr": "10.1.0.0/16", "kubernetes.pod_cidr": "10.2.0.0/16"}
    assert list(get_error_texts(build_local_config(changes))) == ["kubernetes.pod_cidr"]


@pytest.mark.parametrize(
    ("path", "keys"),
    [("pools.web.labels", ("a", "a ")), ("kubernetes.apiServerArgs", ("v", "--v"))],
)
def test_keys_that_normalize_to_the_same_key_are_rejected(path, keys):
    assert (
        "twice"
        in get_error_texts(build_local_config({path: dict(zip(keys, "12", strict=True))}))[path]
    )


def test_the_total_machine_count_is_limited():
    assert (
        "5000"
        in get_error_texts(build_local_config({"pools.web.count": 4000, "pools.db.count": 4000}))[
            "pools"
        ]
    )


def test_a_long_error_list_is_truncated():
    errors = get_error_texts(build_local_config({f"key{n}": 1 for n in range(1000)}))
    assert len(errors) == 201
    assert "800 more" in errors["kubewright:cluster"]


@pytest.mark.parametrize("data", [None, [], "text", 3])
def test_a_config_must_be_a_mapping(data):
    assert "mapping" in get_error_texts(data)["kubewright:cluster"]


def test_errors_do_not_contain_a_misplaced_credential():
    secret = "s3cr3t-t0ken"
    changes = {"cloud.token": secret, "cloud.kind": "local", "kubernetes.podCidr": secret}
    assert secret not in str(get_error_texts(build_local_config(changes)))


def test_unprintable_keys_are_shown_escaped():
    assert list(get_error_texts(build_local_config({"na\u200bme\x1b": "x"}))) == [
        "na\\u200bme\\x1b"
    ]


def test_cloud_kind_is_required():
    assert (
        "is required" in get_error_texts(build_local_config({"cloud.egress": True}))["cloud.kind"]
    )


def test_an_invalid_host_causes_no_spurious_error_for_its_pool():
    changes = {
        "cloud": {"kind": "hetzner", "network": {"vswitch": {"id": 1, "cidr": "10.0.8.0/24"}}},
        "access.ssh": ["203.0.113.7/32"],
        "controlPlane.machineType": "cx23",
        "pools": {"metal": {"hosts": {"a": build_host_entry(1) | {"hostKey": "AAAA..."}}}},
    }
    assert list(get_error_texts(build_local_config(changes))) == ["pools.metal.hosts.a.hostKey"]
