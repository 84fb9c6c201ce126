"""The dependency order and the scheduling of add-ons."""

from kubewright.components.addons.helm import merge_values
from tests.addons.support import build_static_config, plan_releases
from tests.clouds.fixture import create_cloud_fixture
from tests.configs import read_example_config

CNI, CONTROLLER = "cilium", "hcloud-cloud-controller-manager"


def collect_dependencies(resources, urn, visited):
    """Add the transitive dependencies and parents of `urn` to `visited`."""
    resource = resources[urn]
    for dependency in filter(None, [*resource.get("dependencies", ()), resource.get("parent")]):
        if dependency not in visited:
            visited.add(dependency)
            collect_dependencies(resources, dependency, visited)
    return visited


def test_cni_and_cloud_controller_depend_on_no_release_or_pool(tmp_path):
    with create_cloud_fixture("hetzner").open_stack(tmp_path) as (stack, _):
        stack.up()
        resources = {resource["urn"]: resource for resource in stack.get_resources()}
    labels = {
        urn: r["inputs"]["name"] if urn.count(":Release::") else "pools"
        for urn, r in resources.items()
        if r["type"].endswith((":Release", ":WorkerPool"))
    }
    dependencies_by_label = {
        label: {
            labels[dependency]
            for dependency in collect_dependencies(resources, urn, set())
            if dependency in labels
        }
        for urn, label in labels.items()
    }
    assert dependencies_by_label == {
        CNI: set(),
        CONTROLLER: set(),
        "pools": set(),
        "kubelet-csr-approver": {CNI, CONTROLLER},
        "cluster-autoscaler": {CNI, CONTROLLER},
        "hcloud-csi": {CNI, CONTROLLER, "pools"},
    }


def test_every_release_skips_await_with_cni_none():
    releases = plan_releases(
        merge_values(read_example_config("hetzner"), {"kubernetes": {"cni": "none"}})
    )
    assert {CONTROLLER, "hcloud-csi"} <= {*releases}
    assert all(release["skipAwait"] for release in releases.values())


def test_controllers_tolerate_the_taints_of_a_single_control_plane_node():
    cluster = build_static_config(controlPlane={"taints": ["mine=yes:NoExecute"]}) | {"pools": {}}
    hosts = cluster["controlPlane"]["hosts"]
    cluster["controlPlane"]["hosts"] = {"a": hosts["a"]}
    cilium = plan_releases(cluster)[CNI]
    operator = cilium["values"]["operator"]
    assert (operator["replicas"], cilium["skipAwait"]) == (1, False)
    assert {"key": "mine", "operator": "Exists", "effect": "NoExecute"} in operator["tolerations"]


def test_with_a_hosted_control_plane_controllers_run_in_an_untainted_pool():
    pools = {"dedicated": {"count": 3, "taints": ["gpu:NoSchedule"]}, "empty": {"count": 0}}
    overrides = {"kubernetes": {"cni": CNI}, "cloud": {"egress": True}, "pools": pools}
    releases = plan_releases(merge_values(read_example_config("hosted"), overrides))
    operator, approver = releases[CNI]["values"]["operator"], releases["kubelet-csr-approver"]
    general = {"kubewright.io/pool": "general"}
    assert operator["nodeSelector"] == approver["values"]["nodeSelector"] == general
    assert operator["replicas"] == 1
    # The workers join at the same time, and can exceed Helm's timeout.
    assert (releases[CNI]["skipAwait"], approver["skipAwait"]) == (True, False)
