"""Equivalent spellings of a config, and configs constructed in Python."""

from datetime import date

import pydantic
import pytest

from kubewright import ClusterConfig, ConfigError, derive_config, load_config, parse_config
from kubewright.config.machines import build_machine_specs
from tests.config.samples import build_local_config
from tests.environment import ROOT


@pytest.mark.parametrize(
    ("path", "value", "canonical_value"),
    [
        ("kubernetes.version", "v1.34.3", "1.34.3"),
        ("kubernetes.version", " V1.34.3 ", "1.34.3"),
        ("kubernetes.cni", "Bridge", "bridge"),
        ("kubernetes.podSecurity", "RESTRICTED", "restricted"),
        ("kubernetes.audit.level", "requestresponse", "RequestResponse"),
        ("kubernetes.podCidr", " 10.128.0.0/16 ", "10.128.0.0/16"),
        ("kubernetes.apiNames", ["API.Example.com"], ["api.example.com"]),
        ("kubernetes.apiServerArgs", {"--v": 2}, {"v": "2"}),
        ("kubernetes.apiServerArgs", {"event-ttl": " 2h "}, {"event-ttl": "2h"}),
        ("kubernetes.audit", None, {}),
        ("cloud.kind", " Local", "local"),
        ("name", " t ", "t"),
        ("controlPlane.count", "3", 3),
        ("controlPlane.count", " 3 ", 3),
        ("controlPlane.count", 3.0, 3),
        ("pools.web.labels", {"a": 1, "b": True, "c": None}, {"a": "1", "b": "true", "c": ""}),
        ("pools.web.labels", None, {}),
        ("pools.web.taints", ["a = b : noschedule"], ["a=b:NoSchedule"]),
        ("protect", "yes", True),
        ("protect", "off", False),
    ],
)
def test_another_spelling_gives_the_same_config(path, value, canonical_value):
    assert parse_config(build_local_config({path: value})) == parse_config(
        build_local_config({path: canonical_value})
    )


def test_the_constructor_accepts_snake_case():
    config = ClusterConfig(name="t", kubernetes={"version": "1.34.3"}, control_plane={"count": 1})
    assert config.control_plane.size == 1


def test_the_constructor_rejects_a_misspelt_key_and_a_rule_violation():
    with pytest.raises(pydantic.ValidationError, match="control_plain"):
        ClusterConfig(**build_local_config({"control_plain": {}}))
    with pytest.raises(ConfigError, match="overlaps"):
        ClusterConfig(**build_local_config({"kubernetes.podCidr": "10.96.0.0/16"}))


def test_a_config_cannot_be_changed():
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        parse_config(build_local_config()).name = "other"


def test_a_derived_config_merges_mappings_and_removes_keys_set_to_none():
    base = parse_config(build_local_config({"pools.web.labels": {"a": "1"}, "pools.db.count": 1}))
    derived = derive_config(base, {"name": "u", "pools": {"web": {"count": 5}, "db": None}})
    expected = build_local_config(
        {"name": "u", "pools.web.labels": {"a": "1"}, "pools.web.count": 5}
    )
    assert derived == parse_config(expected)


@pytest.mark.parametrize("value", [5, None])
def test_a_derived_config_is_validated(value):
    with pytest.raises(ConfigError, match=r"pools\.web\.cuont: unknown key\. Fix: write count"):
        derive_config(parse_config(build_local_config()), {"pools": {"web": {"cuont": value}}})


def test_the_longest_names_give_valid_host_names():
    pool = "p" * 24
    config = parse_config(build_local_config({"name": "n" * 24, "pools": {pool: {"count": 120}}}))
    assert max(len(spec.name) for spec in build_machine_specs(config, pool)) <= 63


def test_the_example_ssh_address_causes_a_warning():
    def get_warning_paths(config):
        return [warning.partition(":")[0] for warning in config.get_warnings(date(2026, 1, 1))]

    example = load_config(ROOT / "Pulumi.hetzner.yaml")
    assert get_warning_paths(example) == ["access.ssh"]
    assert get_warning_paths(derive_config(example, {"access": {"ssh": ["10.1.2.3/32"]}})) == []
