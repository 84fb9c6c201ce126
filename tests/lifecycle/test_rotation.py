"""The stages of a rotation, run by the real reconciler on fake hosts."""

import contextlib
import itertools
import json
import random
import re

import pytest

from kubewright.core.errors import OperationError
from kubewright.kubeadm.key_history import (
    KeyGenerations,
    RotationGoal,
    compute_ca_digest,
    format_history,
)
from kubewright.kubeadm.settings import Secrets, SshHost
from kubewright.provider.key_generation import create_key_set
from tests.lifecycle.fake_cluster import FakeCluster, ProcessKilledError
from tests.lifecycle.support import build_control_plane_inputs
from tests.lifecycle.test_reconciler import assert_converged

pytestmark = pytest.mark.usefixtures("fake_clock")

COUNTERS = ("encryption_key", "service_account_key", "certificate_authority")
BUNDLE_FILES = ("ca.crt", "etcd/ca.crt", "front-proxy-ca.crt", "sa.pub")


def list_keys(bundle):
    """For each kind of key, those that a node with `bundle` accepts. It issues from the first."""
    files = (bundle[f"root/etc/kubernetes/pki/{name}"] for name in BUNDLE_FILES)
    pem_lists = [re.findall(r"-----BEGIN.*?-----END[^\n]*\n", text, re.DOTALL) for text in files]
    encryption = json.loads(bundle["root/etc/kubernetes/kubewright/encryption.yaml"])
    return [*pem_lists, encryption["resources"][0]["providers"][0]["secretbox"]["keys"]]


class RotatingCluster(FakeCluster):
    """Also asserts, after each step, that every running node accepts what any other issues."""

    def _assert_members_are_connected(self):
        super()._assert_members_are_connected()
        hosts = [h for h in self.hosts.values() if h.member_id in self.etcd.members]
        key_lists = [list_keys(host.applied_bundle) for host in hosts]
        for issuer, verifier in itertools.permutations(key_lists, 2):
            assert all(own[0] in other for own, other in zip(issuer, verifier, strict=True))


@pytest.fixture(scope="module")
def history():
    key_sets = []
    for generation in range(3):
        generations = KeyGenerations(**dict.fromkeys(COUNTERS, generation))
        key_sets.append(create_key_set(generations, key_sets[-1] if key_sets else None))
    return key_sets


@pytest.fixture(scope="module")
def build_inputs():
    base_inputs = build_control_plane_inputs()

    def build(key_sets, indexes=(1, 2, 3)):
        """As the program declares them: with one key set, there is no history."""
        values = {name: value for name, value in key_sets[-1] if name in Secrets.model_fields}
        if len(key_sets) > 1:
            values["key_history"] = format_history(key_sets)
            values["first_ca_digest"] = compute_ca_digest(key_sets[0].ca_certificate)
        node = base_inputs.node.model_copy(update={"ca_certificate": key_sets[-1].ca_certificate})
        machines = [
            SshHost(name=f"cp-{index}", address=f"10.0.0.{index}", ssh_address=f"192.0.2.{index}")
            for index in indexes
        ]
        update = {"machines": machines, "node": node, "secrets": Secrets(**values)}
        return base_inputs.model_copy(update=update)

    return build


def create_cluster(inputs):
    cluster = RotatingCluster(inputs.node)
    cluster.reconcile(inputs, None)
    return cluster


def rotate(cluster, new, old):
    """The updates of `ControlPlane` and `Rotation`. Returns the names of the restarted nodes."""
    cluster.reconcile(new, old)
    names = cluster.get_targets("configure_control_plane")
    cluster.reconcile(new, new, goal=RotationGoal.FINISH)
    return names + cluster.get_targets("configure_control_plane")


def assert_only_last_keys(cluster, inputs, key_sets):
    assert_converged(cluster, inputs)
    last = key_sets[-1]
    for machine in inputs.machines:
        *pem_lists, encryption_keys = list_keys(cluster.hosts[machine.name].committed_bundle)
        assert pem_lists == [
            [last.ca_certificate],
            [last.etcd_ca_certificate],
            [last.front_proxy_ca_certificate],
            [last.service_account_public_key],
        ]
        assert encryption_keys[0]["secret"] == last.encryption_key
        assert {key["secret"] for key in encryption_keys} == {k.encryption_key for k in key_sets}


@pytest.mark.parametrize(
    ("counters", "pass_count"),
    [(COUNTERS[:1], 2), (COUNTERS[1:2], 3), (COUNTERS[2:], 3), (COUNTERS, 3)],
)
def test_a_rotation_restarts_each_node_once_per_stage(build_inputs, history, counters, pass_count):
    key_sets = [
        history[0],
        create_key_set(KeyGenerations(**dict.fromkeys(counters, 1)), history[0]),
    ]
    old, new = build_inputs(key_sets[:1]), build_inputs(key_sets)
    cluster = create_cluster(old)
    assert sorted(rotate(cluster, new, old)) == sorted(["cp-1", "cp-2", "cp-3"] * pass_count)
    assert_only_last_keys(cluster, new, key_sets)
    assert rotate(cluster, new, new) == []


def iterate_interrupted_rotations(old, new, operation_counts):
    """Yields a cluster for each kill, and the inputs that Pulumi has stored by then."""
    for operation_count in operation_counts:
        cluster, stored = create_cluster(old), old
        with contextlib.suppress(ProcessKilledError):
            cluster.reconcile(new, old, kill_after=operation_count)
            stored, remaining_count = new, operation_count - len(cluster.operations)
            cluster.reconcile(new, new, kill_after=remaining_count, goal=RotationGoal.FINISH)
            return
        yield cluster, stored


@pytest.mark.e2e
@pytest.mark.parametrize("is_raised_again", [False, True])
def test_a_rotation_resumes_after_a_kill_at_any_operation(build_inputs, history, is_raised_again):
    old, new = build_inputs(history[:1]), build_inputs(history[:2])
    key_sets = history if is_raised_again else history[:2]
    final, kill_count = build_inputs(key_sets), 0
    for cluster, stored in iterate_interrupted_rotations(old, new, itertools.count()):
        rotate(cluster, final, stored)
        assert_only_last_keys(cluster, final, key_sets)
        kill_count += 1
    assert kill_count > 2 * 9  # each of the nine updates of a node is applied, then committed


@pytest.mark.e2e
@pytest.mark.parametrize("indexes", [(4, 5, 6), (1, 2, 4)])
def test_members_are_replaced_in_an_interrupted_rotation(build_inputs, history, indexes):
    old, new = build_inputs(history[:1]), build_inputs(history[:2])
    final = build_inputs(history[:2], indexes)
    operation_counts = random.Random(16).sample(range(24), 4)
    for cluster, stored in iterate_interrupted_rotations(old, new, operation_counts):
        if indexes == (1, 2, 4):
            cluster.hosts["cp-3"].power_off()
        rotate(cluster, final, stored)
        assert_only_last_keys(cluster, final, history[:2])


def test_an_unreachable_node_stops_the_removal_of_the_old_keys(build_inputs, history):
    old, new = build_inputs(history[:1]), build_inputs(history[:2])
    cluster = create_cluster(old)
    cluster.reconcile(new, old)
    cluster.hosts["cp-2"].power_off()
    with pytest.raises(OperationError, match="No SSH connection to cp-2"):
        cluster.reconcile(new, new, goal=RotationGoal.FINISH)
    for host in cluster.hosts.values():
        assert history[0].ca_certificate in list_keys(host.applied_bundle)[0]
