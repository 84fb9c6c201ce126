"""A bad setting is rolled back on the first node, and reverting the config always converges."""

import pytest

from tests.cluster.clients import ConfigMapWriter
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config

pytestmark = pytest.mark.e2e

POOL_FILE = "/etc/kubewright/kubelet.d/50-pool.conf"
TOO_MUCH_MEMORY = {"systemReserved": {"memory": "512Gi"}}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    config = build_local_config(3, general=2)
    config["pools"]["general"]["maxUnavailable"] = 2
    with LiveCluster(tmp_path_factory.mktemp("rollback"), config) as live:
        live.up()
        yield live


def get_kubelet_start_times(live):
    command = ("systemctl", "show", "kubelet", "-p", "ExecMainStartTimestampMonotonic")
    return {name: live.get_machine(name).run(*command) for name in live.get_outputs()["nodes"]}


@pytest.mark.parametrize(
    ("pool", "settings", "cause"),
    [
        ("general", TOO_MUCH_MEMORY, "invalid Node Allocatable"),
        ("cp", TOO_MUCH_MEMORY, "invalid Node Allocatable"),
        # The kubelet keeps running with this setting, so only a Node condition shows the failure.
        ("general", {"evictionHard": {"nodefs.available": "99%"}}, "DiskPressure"),
    ],
    ids=["pool", "control plane", "eviction threshold"],
)
def test_a_bad_kubelet_setting_is_rolled_back_on_the_first_node(live, pool, settings, cause):
    group = live.cluster["controlPlane"] if pool == "cp" else live.cluster["pools"][pool]
    start_times = get_kubelet_start_times(live)
    group["kubelet"] = settings
    try:
        with ConfigMapWriter(live.kubeconfig) as writer:
            output = live.up_expecting_failure()
    finally:
        del group["kubelet"]
    assert cause in output
    assert "rolled back" in output
    (restarted_node,) = (
        name
        for name, start_time in get_kubelet_start_times(live).items()
        if start_time != start_times[name]
    )
    assert next(iter(settings)) not in live.get_machine(restarted_node).run("cat", POOL_FILE)
    assert writer.failures == []
    live.up_and_verify()


def test_a_saved_bad_setting_is_corrected_with_and_without_a_quorum(live):
    """Release 0.1.0 saved such a bundle as the current one, so running clusters may have it."""
    machines = list(map(live.get_machine, sorted(live.get_nodes("cp"))))
    current = "/var/lib/kubewright/current"
    sed_script = 's/^{/{"systemReserved": {"memory": "512Gi"}, /'

    def save_bad_setting(machine):
        machine.run("sed", "-i", sed_script, POOL_FILE, f"{current}/root{POOL_FILE}")
        machine.run("tee", f"{current}/digest", stdin="of the bad bundle")
        machine.run("systemctl", "restart", "kubelet")

    save_bad_setting(machines[1])
    live.up_and_verify("--refresh")
    assert "512Gi" not in machines[1].run("cat", POOL_FILE)

    for machine in machines:
        save_bad_setting(machine)
    for machine in machines:
        machine.stop()
        machine.start()
    live.kubectl("get", "nodes", "--request-timeout=3s", check=False)
    assert "restore" not in live.kubewright("status", check=False)
    live.up_and_verify("--refresh")
    assert len(live.get_voting_members()) == 3


def test_one_machine_can_be_replaced_but_not_the_quorum(live):
    members = sorted(live.get_nodes("cp"))
    instance_ids = {name: live.get_machine(name).instance_id for name in members}
    replace_flags = [f"--replace={live.get_machine_urn(name)}" for name in members]
    assert "quorum" in live.run_expecting_failure("preview", *replace_flags)
    assert "quorum" in live.up_expecting_failure(*replace_flags)
    assert {name: live.get_machine(name).instance_id for name in members} == instance_ids
    with ConfigMapWriter(live.kubeconfig) as writer:
        live.up(replace_flags[0])
    assert live.get_machine(members[0]).instance_id != instance_ids[members[0]]
    assert live.get_voting_members() == members
    assert writer.failures == []
    writer.assert_no_writes_lost()


def test_a_worker_is_drained_before_its_machine_is_replaced(live):
    live.cluster["pools"]["general"]["drainTimeout"] = "10s"
    live.up()
    name = live.deploy_web()[0]["spec"]["nodeName"]
    instance_id, replace_flag = (
        live.get_machine(name).instance_id,
        f"--replace={live.get_machine_urn(name)}",
    )
    live.kubectl("patch", "pdb", "web", "--type=merge", "-p", '{"spec": {"maxUnavailable": 0}}')
    assert "The disruption budget web" in live.up_expecting_failure(replace_flag)
    assert live.get_machine(name).instance_id == instance_id
    live.kubectl("delete", "pdb", "web")
    live.up(replace_flag)
    assert live.get_machine(name).instance_id != instance_id
    live.up_and_verify()
