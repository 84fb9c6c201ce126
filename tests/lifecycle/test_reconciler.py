"""The control plane reconciler, over a fake SSH executor and a fake Kubernetes API."""

import itertools
import json

import pytest

from kubewright.core import manifests
from kubewright.core.errors import OperationError
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.admin_access import INITIAL_BINDING
from tests.lifecycle.fake_cluster import FakeCluster, ProcessKilledError
from tests.lifecycle.fake_host import get_version
from tests.lifecycle.support import build_control_plane_inputs

pytestmark = pytest.mark.usefixtures("fake_clock")

MEMBERSHIP_CHANGES = ("member add", "member promote", "member remove")


@pytest.fixture(scope="module")
def build_inputs():
    base_inputs = build_control_plane_inputs()

    def build(*indexes, version="1.34.3", **node_settings):
        """Inputs with the host `cp-<index>` for each of `indexes`."""
        machines = [
            SshHost(name=f"cp-{index}", address=f"10.0.0.{index}", ssh_address=f"192.0.2.{index}")
            for index in indexes
        ]
        software = base_inputs.node.software.model_copy(update={"version": version})
        node = base_inputs.node.model_copy(update={"software": software, **node_settings})
        return base_inputs.model_copy(update={"machines": machines, "node": node})

    return build


def create_cluster(inputs):
    cluster = FakeCluster(inputs.node)
    cluster.reconcile(inputs, None)
    return cluster


def assert_converged(cluster, inputs):
    names = sorted(host.name for host in inputs.machines)
    assert sorted(member.name for member in cluster.etcd.members.values()) == names
    assert sorted(cluster.api.nodes) == names
    for name in names:
        host, node = cluster.hosts[name], cluster.api.nodes[name]
        assert host.is_serving
        assert not host.is_uncommitted
        assert not host.initial_cluster
        assert host.applied_bundle["digest"] == host.committed_bundle["digest"]
        assert get_version(host.committed_bundle) == inputs.node.software.version
        assert host.allowed_peers == {machine.address for machine in inputs.machines}
        assert "unschedulable" not in node["spec"]
        assert "kubewright.io/managed" in node["metadata"]["annotations"]


def list_operations(cluster, *included):
    return [operation for _, operation in cluster.operations if operation in included]


def assert_only_operations(cluster, expected_operations):
    assert {operation for _, operation in cluster.operations} == expected_operations


def has_max_pods_setting(bundle):
    return any("maxPods" in content for path, content in bundle.items() if path.startswith("root"))


def test_bootstrap_starts_three_members_as_one_cluster(build_inputs):
    inputs = build_inputs(1, 2, 3)
    cluster = create_cluster(inputs)
    assert_converged(cluster, inputs)
    assert cluster.voter_counts == [0, 3]
    assert list_operations(cluster, *MEMBERSHIP_CHANGES) == []
    assert cluster.get_targets("upload_cluster_config") == ["cp-1"]
    assert manifests.get_object_path(INITIAL_BINDING) in cluster.api.objects


def test_an_update_with_no_change_restarts_nothing(build_inputs):
    inputs = build_inputs(1, 2, 3)
    cluster = create_cluster(inputs)
    cluster.reconcile(inputs, inputs)
    assert_only_operations(cluster, {"finalize_member"})


def test_scaling_up_takes_a_snapshot_then_adds_one_learner_at_a_time(build_inputs):
    old, new = build_inputs(1), build_inputs(1, 2, 3)
    cluster = create_cluster(old)
    cluster.reconcile(new, old)
    assert_converged(cluster, new)
    assert cluster.voter_counts == [1, 2, 3]
    join = ["member add", "start_etcd", "member promote", "start_api"]
    expected = ["snapshot_before_change", *join, *join]
    assert list_operations(cluster, *expected) == expected


@pytest.mark.parametrize("remaining_index", [1, 3], ids=["leader stays", "leader is removed"])
def test_scaling_down_drains_and_stops_each_node_before_removing_it(build_inputs, remaining_index):
    old, new = build_inputs(1, 2, 3), build_inputs(remaining_index)
    cluster = create_cluster(old)
    assert cluster.etcd.leader.name == "cp-1"
    cluster.reconcile(new, old)
    assert_converged(cluster, new)
    assert cluster.voter_counts == [3, 2, 1]
    removal = ["cordon", "stop_api", "member remove", "reset_node", "DELETE"]
    expected = ["snapshot_before_change", *removal, *removal]
    assert list_operations(cluster, *expected) == expected
    assert cluster.get_targets("reset_node") == ["cp-2", "cp-3" if remaining_index == 1 else "cp-1"]


@pytest.mark.parametrize(
    ("old_indexes", "new_indexes", "expected_voter_counts"),
    [((1, 2, 3), (4, 5, 6), [3, 4, 3, 4, 3, 4, 3]), ((1,), (2,), [1, 2, 1])],
)
def test_a_rolling_replacement_adds_a_member_before_each_removal(
    build_inputs, old_indexes, new_indexes, expected_voter_counts
):
    old, new = build_inputs(*old_indexes), build_inputs(*new_indexes)
    cluster = create_cluster(old)
    cluster.reconcile(new, old)
    assert_converged(cluster, new)
    assert cluster.voter_counts == expected_voter_counts
    assert cluster.get_targets("reset_node")[-1] == "cp-1"  # the leader


@pytest.mark.parametrize("dead_index", [1, 3], ids=["leader", "follower"])
def test_a_dead_member_is_removed_before_its_replacement_joins(build_inputs, dead_index):
    old = build_inputs(1, 2, 3)
    new = build_inputs(*sorted({1, 2, 3, 4} - {dead_index}), retired=[f"cp-{dead_index}"])
    cluster = create_cluster(old)
    cluster.hosts[f"cp-{dead_index}"].power_off()
    cluster.reconcile(new, old)
    assert_converged(cluster, new)
    assert cluster.voter_counts == [3, 2, 3]


def test_an_unreachable_member_that_is_still_desired_is_not_removed(build_inputs):
    old, new = build_inputs(1, 2, 3), build_inputs(1, 2, 3, version="1.34.4")
    cluster = create_cluster(old)
    cluster.hosts["cp-3"].power_off()
    with pytest.raises(OperationError, match="MachineUnreachable cp-3"):
        cluster.reconcile(new, old)
    assert cluster.operations == []


def test_a_diverged_member_is_removed_before_any_member_can_copy_its_data(build_inputs):
    old, new = build_inputs(1, 2, 3), build_inputs(1, 2, 4)
    cluster = create_cluster(old)
    cluster.hosts["cp-3"].data_hash += 1
    with pytest.raises(OperationError, match="EtcdInconsistent"):
        cluster.reconcile(old, old)
    assert cluster.operations == []
    cluster.reconcile(new, old)
    assert_converged(cluster, new)
    assert cluster.voter_counts == [3, 2, 3]


@pytest.mark.parametrize(
    ("new_indexes", "retired", "expected_condition"),
    [
        ((1, 2, 3), [], "EtcdUnavailable"),
        ((1, 4, 5), [], "EtcdUnavailable"),
        ((1, 4, 5), ["cp-2", "cp-3"], "EtcdQuorumLost"),
        ((4, 5, 6), ["cp-2", "cp-3"], "EtcdQuorumLost"),
    ],
)
def test_without_a_quorum_no_member_is_changed_and_no_cluster_is_bootstrapped(
    build_inputs, new_indexes, retired, expected_condition
):
    old, new = build_inputs(1, 2, 3), build_inputs(*new_indexes, retired=retired)
    cluster = create_cluster(old)
    for name in ("cp-2", "cp-3"):
        cluster.hosts[name].power_off()
    with pytest.raises(OperationError, match=expected_condition):
        cluster.reconcile(new, old)
    assert cluster.operations == [("cp-1", "restart_services")]


def test_an_update_never_bootstraps_over_a_cluster_whose_hosts_are_all_lost(build_inputs):
    old, new = build_inputs(1), build_inputs(2, retired=["cp-1"])
    cluster = create_cluster(old)
    cluster.hosts["cp-1"].power_off()
    with pytest.raises(OperationError, match="EtcdQuorumLost"):
        cluster.reconcile(new, old)
    assert cluster.operations == []


def test_stopped_members_are_restarted_to_regain_the_quorum(build_inputs):
    inputs = build_inputs(1, 2, 3)
    cluster = create_cluster(inputs)
    for name in ("cp-2", "cp-3"):
        cluster.hosts[name].stop_services()
    cluster.reconcile(inputs, inputs)
    assert_converged(cluster, inputs)
    assert_only_operations(cluster, {"restart_services", "finalize_member"})


def test_a_minor_upgrade_drains_one_node_at_a_time_and_the_leader_last(build_inputs):
    old, new = build_inputs(1, 2, 3), build_inputs(1, 2, 3, version="1.35.0")
    cluster = create_cluster(old)
    cluster.reconcile(new, old)
    assert_converged(cluster, new)
    update = ["cordon", "configure_control_plane", "save_current_bundle"]
    expected = ["snapshot_before_change", *update * 3, "upload_cluster_config"]
    assert list_operations(cluster, *expected) == expected
    assert cluster.get_targets("configure_control_plane") == ["cp-2", "cp-3", "cp-1"]


@pytest.mark.parametrize("failure_mode", ["crashes_api_server", "breaks_readiness"])
def test_a_failed_change_is_rolled_back_and_reaches_no_other_node(build_inputs, failure_mode):
    old, new = build_inputs(1, 2, 3), build_inputs(1, 2, 3, kubelet={"maxPods": 1})
    cluster = create_cluster(old)
    evaluated_digests = set()

    def is_faulty(bundle):
        if has_max_pods_setting(bundle):
            evaluated_digests.add(bundle["digest"])  # differs for each host
        return has_max_pods_setting(bundle)

    setattr(cluster, failure_mode, is_faulty)
    with pytest.raises(OperationError, match=r"(?s)^cp-2\b.*rolled back"):
        cluster.reconcile(new, old)
    assert len(evaluated_digests) == 1
    assert_converged(cluster, old)
    assert not any(has_max_pods_setting(host.applied_bundle) for host in cluster.hosts.values())


def iterate_interrupted_clusters(old, new, dead_name=None):
    """For each write operation of the update from `old` to `new`, a cluster killed before it."""
    for operation_count in itertools.count():
        cluster = create_cluster(old) if old else FakeCluster(new.node)
        if dead_name:
            cluster.hosts[dead_name].power_off()
        try:
            cluster.reconcile(new, old, kill_after=operation_count)
        except ProcessKilledError:
            yield cluster
        else:
            assert operation_count >= len(cluster.operations) > 0
            return


@pytest.mark.parametrize(
    ("old_indexes", "new_indexes", "version", "dead_name"),
    [
        pytest.param((), (1, 2, 3), "1.34.3", None, id="bootstrap"),
        pytest.param((1,), (1, 2, 3), "1.34.3", None, id="scale up"),
        pytest.param((1, 2, 3), (3,), "1.34.3", None, id="scale down"),
        pytest.param((1, 2, 3), (4, 5, 6), "1.34.3", None, id="rolling replacement"),
        pytest.param((1, 2, 3), (1, 2, 4), "1.34.3", "cp-3", id="dead member"),
        pytest.param((1, 2, 3), (1, 2, 3), "1.35.0", None, id="upgrade"),
    ],
)
def test_a_rerun_converges_after_an_interruption_at_any_operation(
    build_inputs, old_indexes, new_indexes, version, dead_name
):
    old = build_inputs(*old_indexes) if old_indexes else None
    new = build_inputs(*new_indexes, version=version)
    for cluster in iterate_interrupted_clusters(old, new, dead_name):
        cluster.reconcile(new, old)
        assert_converged(cluster, new)


def test_a_rolling_replacement_can_be_reverted_after_an_interruption_at_any_operation(build_inputs):
    old, new = build_inputs(1, 2, 3), build_inputs(4, 5, 6)
    previous_machines = json.dumps([host.model_dump() for host in new.machines])
    reverted = old.model_copy(update={"previous_machines": previous_machines})
    for cluster in iterate_interrupted_clusters(old, new):
        cluster.reconcile(reverted, old)
        assert_converged(cluster, old)
