"""Runs the steps of a schedule on a cluster, and checks the invariants after each."""

import contextlib
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from kubewright.lifecycle.nodes import is_dead
from kubewright.local_runtime.machine import list_machines
from tests.cluster.chaos import faults, probes
from tests.cluster.chaos.schedule import ADMIN_COUNTER, CONTROL_PLANE, WORKER_POOL, Fault, Operation
from tests.cluster.clients import ApiClient
from tests.cluster.interruption import interrupt_up
from tests.harness.waiting import wait_until
from tests.patching.repository import SECURITY, Repository, get_boot_id

INITIAL_VERSION, UPGRADED_VERSION = "1.33.4", "1.34.3"
# Above the node monitor grace period, after which a node without heartbeats is NotReady.
AGREEMENT_TIMEOUT = 90


class StepRunner:
    def __init__(self, live, writer):
        self._live, self._writer, self._network = live, writer, live.network
        self._client = ApiClient(live.kubeconfig)
        self._snapshot = live.directory / "snapshot.db"
        # Names of the ConfigMaps that `writer` has had acknowledged.
        self._names_in_snapshot, self._names_discarded_by_restore = set(), set()

    def run_step(self, step):
        rng = random.Random(step.timing_seed)
        # A slow member may or may not serve. Any other fault must show in the probe.
        expected_health = None if step.fault is Fault.SLOW_MEMBER else step.fault is None
        match step.operation:
            case None:
                with self._inject_fault(step, rng):
                    self._assert_status_matches_probe(expected_health)
            case Operation.BACKUP:
                with self._inject_fault(step, rng):
                    self._assert_status_matches_probe(expected_health)
                    self._take_snapshot()
            case Operation.RESTORE:
                self._restore_snapshot(step, rng)
                # Before the rerun, which could repair what the restore left inconsistent.
                self._assert_data_is_intact()
            case Operation.PATCH:
                self._patch_machines(step)
            case Operation.REPAIR:
                self._repair_machine(step)
            case Operation.ROTATE:
                self._rotate_credentials(step)
            case Operation.APPLY_BAD_SETTING:
                self._edit_config(step)
                self._live.up_expecting_failure()
            case _:
                self._edit_config(step)
                self._run_up(step, rng)
        # With the bad setting in the config, `up` cannot converge until the next step reverts it.
        if step.operation is not Operation.APPLY_BAD_SETTING:
            self._assert_rerun_converges()
        self._assert_status_matches_probe(expected_health=True)
        self._assert_data_is_intact()

    def _get_machines(self, pool):
        prefix = f"{self._live.cluster['name']}-{pool}-"
        return [m for m in list_machines(self._network) if m.name.startswith(prefix)]

    def _get_pool_config(self, pool):
        config = self._live.cluster
        return config["controlPlane"] if pool == CONTROL_PLANE else config["pools"][pool]

    def _get_target(self, step):
        machines = self._get_machines(step.target_pool)
        return machines[step.target_index % len(machines)]

    def _inject_fault(self, step, rng):
        if step.fault is None:
            return contextlib.nullcontext()
        return faults.MACHINE_FAULTS[step.fault](self._get_target(step), rng)

    def _edit_config(self, step):
        pool_config = self._get_pool_config(step.operation_pool or WORKER_POOL)
        match step.operation:
            case Operation.SCALE:
                pool_config["count"] = step.worker_count
            case Operation.ROLLING_REPLACEMENT:
                pool_config["generation"] = pool_config.get("generation", 0) + 1
            case Operation.UPGRADE:
                self._live.cluster["kubernetes"]["version"] = UPGRADED_VERSION
            case Operation.APPLY_BAD_SETTING:
                pool_config["kubelet"] = {"systemReserved": {"memory": "512Gi"}}
            case Operation.REVERT_BAD_SETTING:
                del pool_config["kubelet"]

    def _run_up(self, step, rng):
        if step.fault is None:
            self._live.up()
        elif step.fault is Fault.KILLED_UP:
            name = self._live.cluster["name"]
            if step.operation_pool == WORKER_POOL:
                interrupt_up(
                    self._live, rng, f"WorkerPool {name}-{WORKER_POOL} updating", max_delay=3
                )
            else:
                interrupt_up(self._live, rng, f"ControlPlane {name} updating", max_delay=20)
        else:
            # This `up` may fail because of the fault. The rerun must not.
            arguments = ("up", "--yes", "--skip-preview", "--parallel=64")
            with ThreadPoolExecutor() as executor:
                up = executor.submit(self._live.pulumi, *arguments, check=False)
                time.sleep(rng.uniform(1, 3))
                with self._inject_fault(step, rng):
                    time.sleep(rng.uniform(5, 10))
                print(f"  `up` under the fault exited with {up.result().returncode}", flush=True)

    def _patch_machines(self, step):
        """The target needs a reboot. The other machines have nothing to install."""
        target, machines = self._get_target(step), list_machines(self._network)
        repository = Repository(self._live.directory / "packages")
        repository.publish(SECURITY, "unused", 1)  # apt ignores an empty suite
        for machine in machines:
            for path in (f"/{SECURITY}/Release", f"/{SECURITY}/Packages"):
                content = repository.files[path].decode()
                machine.run("install", "-Dm644", "/dev/stdin", f"/srv{path}", stdin=content)
            sources = f"deb [trusted=yes] file:/srv/{SECURITY} ./\n"
            machine.run("tee", "/etc/apt/sources.list", stdin=sources)
        target.run("touch", "/run/reboot-required")
        boot_ids = {machine.name: get_boot_id(machine) for machine in machines}
        self._live.kubewright("patch")
        assert [m.name for m in machines if get_boot_id(m) != boot_ids[m.name]] == [target.name]

    def _repair_machine(self, step):
        target, machines = self._get_target(step), list_machines(self._network)
        instance_ids = {machine.name: machine.instance_id for machine in machines}
        target.stop()
        wait_until(
            lambda: is_dead(self._live.get("node", target.name, "--request-timeout=5s")), interval=2
        )
        self._live.kubewright("repair", "--after=1s")
        assert [m.name for m in machines if m.instance_id != instance_ids[m.name]] == [target.name]

    def _rotate_credentials(self, step):
        rotation = self._live.cluster.setdefault("rotation", {})
        rotation |= {counter: rotation.get(counter, 0) + 1 for counter in step.counters}
        self._live.up()
        if {ADMIN_COUNTER, "certificateAuthority"} & set(step.counters):
            wait_until(lambda: self._client.get_status_code("GET", probes.CONFIG_MAPS_PATH) != 200)
        self._client = ApiClient(self._live.kubeconfig)
        self._writer.load_kubeconfig(self._live.kubeconfig)

    def _take_snapshot(self):
        self._names_in_snapshot = self._writer.get_acknowledged_names()
        self._live.kubewright("backup", "--output", self._snapshot)

    def _restore_snapshot(self, step, rng):
        self._live.kubectl("create", "configmap", "after-snapshot")
        with faults.delay_snapshot_staging(self._get_target(step), rng):
            self._live.kubewright("restore", self._snapshot, "--yes")
        acknowledged_names = self._writer.get_acknowledged_names()
        self._names_discarded_by_restore = acknowledged_names - self._names_in_snapshot
        path = f"{probes.CONFIG_MAPS_PATH}/after-snapshot"
        wait_until(lambda: self._client.get_status_code("GET", path) == 404, 30)

    def _assert_rerun_converges(self):
        self._live.up("--refresh")
        assert self._live.preview_changes("--refresh") == []
        nodes = self._live.get_nodes()
        assert sorted(nodes) == sorted(machine.name for machine in list_machines(self._network))
        for pool in (CONTROL_PLANE, WORKER_POOL):
            assert len(self._get_machines(pool)) == self._get_pool_config(pool)["count"]
        expected_version = f"v{self._live.cluster['kubernetes']['version']}"
        for node in nodes.values():
            assert node["status"]["nodeInfo"]["kubeletVersion"].startswith(expected_version)

    def _run_status(self):
        return subprocess.run(
            ["kubewright", "status"],
            cwd=self._live.directory,
            env=self._live.env,
            text=True,
            capture_output=True,
            timeout=180,
        )

    def _assert_status_matches_probe(self, expected_health):
        control_plane_machines = self._get_machines(CONTROL_PLANE)
        node_names = [machine.name for machine in list_machines(self._network)]

        def compare_status_with_probe():
            with ThreadPoolExecutor() as executor:
                pending_status = executor.submit(self._run_status)
                errors = probes.find_serving_errors(
                    self._client, control_plane_machines, node_names
                )
                status = pending_status.result()
            summary = f"status exited with {status.returncode}, probe errors: {errors}"
            print(f"  {summary}", flush=True)
            details = f"{summary}\n{status.stdout}{status.stderr}"
            assert (status.returncode == 0) == (not errors), details
            assert expected_health in (None, not errors), details
            return True

        wait_until(compare_status_with_probe, AGREEMENT_TIMEOUT)

    def _assert_data_is_intact(self):
        # A new write shows that the writer is running, and exposes diverged revisions.
        write_count = len(self._writer.acknowledged)
        wait_until(lambda: len(self._writer.acknowledged) > write_count, 30)
        expected_names = self._writer.get_acknowledged_names() - self._names_discarded_by_restore
        etcd_data = probes.read_identical_data(self._get_machines(CONTROL_PLANE))
        lost_names = sorted(expected_names - probes.get_config_map_names(etcd_data))
        assert not lost_names, f"{len(lost_names)} acknowledged writes are lost: {lost_names[:3]}"
