"""The settings under `kubernetes` reach a tenant's pods and objects."""

import pytest
import yaml

from kubewright.provider.hosted import objects, services
from kubewright.provider.hosted.inputs import TenantInputs
from tests.hosted.configs import build_tenant_config
from tests.hosted.test_manifests import plan_manifests

CONFIG_MAPS_PATH = "/api/v1/namespaces/kube-system/configmaps"
KUBE_PROXY_PATH = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"


def test_flags_reach_their_containers_as_text():
    config = build_tenant_config(nodePort=30443)
    config["kubernetes"] |= {
        "clusterDomain": "prod.internal",
        "apiServerFiles": {"tracing-config-file": {"content": "kind: TracingConfiguration"}},
        "controllerManagerArgs": {"controllers": ["*", "-ttl-controller"]},
        "schedulerArgs": {"v": 4},
        "schedulerConfig": {"percentageOfNodesToScore": 10},
        "etcdArgs": {"snapshot-count": 500, "log-outputs": "$(MEMBER)"},
    }
    plan, manifests = plan_manifests(config)
    commands = {
        container["name"]: container["command"]
        for manifest in manifests
        if manifest["kind"] in ("Deployment", "StatefulSet")
        for container in manifest["spec"]["template"]["spec"]["containers"]
    }
    expected_flags = {
        "etcd": ["--log-outputs=$$(MEMBER)", "--name=$(MEMBER)", "--snapshot-count=500"],
        "kube-apiserver": [
            "--service-account-issuer=https://kubernetes.default.svc.prod.internal",
            "--tracing-config-file=/etc/kubernetes/kubewright/tracing-config-file",
        ],
        "kube-controller-manager": ["--controllers=*,-ttl-controller,bootstrapsigner,tokencleaner"],
        "kube-scheduler": ["--config=/etc/kubernetes/kubewright/scheduler.yaml", "--v=4"],
    }
    for name, flags in expected_flags.items():
        prefixes = tuple(flag.partition("=")[0] + "=" for flag in flags)
        assert [flag for flag in commands[name] if flag.startswith(prefixes)] == flags
    certificates = str([r.inputs for r in plan.of_type("kubewright:index:Certificate")])
    assert "kubernetes.default.svc.prod.internal" in certificates
    assert "kubernetes.default.svc.cluster.local" not in certificates


def build_objects(**kubernetes):
    endpoint = {"host": "192.0.2.1", "port": 6443}
    tenant = TenantInputs(
        secrets={},
        api={"endpoint": endpoint, "caCertificate": "a certificate"},
        name="a",
        kubernetes={"version": "1.34.3", **kubernetes},
        in_cluster=endpoint,
    )
    return objects.build_manifests_by_path(tenant)


def test_the_cluster_domain_replaces_the_default_in_every_object():
    manifests = build_objects(clusterDomain="prod.internal")
    assert "cluster.local" not in str(manifests)
    for name in ("coredns", "kubeadm-config", "kubelet-config"):
        assert "prod.internal" in str(manifests[f"{CONFIG_MAPS_PATH}/{name}"])


def test_kube_proxy_mode_none_omits_kube_proxy():
    manifests = build_objects(kubeProxy={"mode": "none"})
    assert not [path for path in manifests if path.endswith(("kube-proxy", "node-proxier"))]
    kubeadm_config = manifests[f"{CONFIG_MAPS_PATH}/kubeadm-config"]["data"]["ClusterConfiguration"]
    assert yaml.safe_load(kubeadm_config)["proxy"] == {"disabled": True}


def test_a_change_of_mode_or_metrics_is_left_to_the_rollout_with_rollback():
    old, new = build_objects(), build_objects(kubeProxy={"mode": "nftables"}, exposeMetrics=True)
    assert new[KUBE_PROXY_PATH] == old[KUBE_PROXY_PATH]
    live, desired = (manifests[services.KUBE_PROXY_CONFIG_PATH] for manifests in (old, new))
    configuration = yaml.safe_load(desired["data"]["config.conf"])
    assert configuration["mode"] == "nftables"
    assert configuration["metricsBindAddress"] == "0.0.0.0:10249"
    assert services.merge_kube_proxy_config(desired, live) is None

    reformatted = {"data": desired["data"] | {"config.conf": yaml.safe_dump(configuration)}}
    assert services.merge_kube_proxy_config(desired, reformatted) is None


@pytest.mark.parametrize("content", ["clusterCIDR: 10.9.0.0/16", "", "{", "text"])
def test_an_edited_kube_proxy_configuration_is_restored(content):
    desired = build_objects()[services.KUBE_PROXY_CONFIG_PATH]
    live = {"data": desired["data"] | {"config.conf": content}}
    assert services.merge_kube_proxy_config(desired, live) == desired
