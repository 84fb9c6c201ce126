"""Context managers that inject a fault into one local machine and remove it on exit."""

import base64
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.chaos.probes import call_etcd
from tests.cluster.chaos.schedule import Fault

_PARTITION_RULES = """
table inet partition {
  chain ingress { type filter hook prerouting priority -400; iifname "eth0" drop; }
  chain egress { type filter hook postrouting priority 400; oifname "eth0" drop; }
}
"""
# The kubelet would restart etcd while its data directory is being moved. It is suspended rather
# than stopped, because a starting kubelet waits a minute for an API server that has no etcd.
_STOP_ETCD = """
kill -STOP $(pidof kubelet)
while pid=$(pidof etcd); do kill -KILL $pid || true; sleep 0.1; done
"""
_MOUNT_TMPFS = f"""{_STOP_ETCD}
mv /var/lib/etcd /var/lib/etcd-on-disk
mkdir /var/lib/etcd
size=$(($(du -sm --apparent-size /var/lib/etcd-on-disk | cut -f1) + 96))
mount -t tmpfs -o size=${{size}}m,mode=700 tmpfs /var/lib/etcd
mv /var/lib/etcd-on-disk/* /var/lib/etcd
kill -CONT $(pidof kubelet)
timeout 90 sh -c 'until curl -fsm 2 http://127.0.0.1:2381/health; do sleep 0.25; done'
cat /dev/zero >/var/lib/etcd/filler || true
test "$(stat -f -c %a /var/lib/etcd)" = 0
"""
_UNMOUNT_TMPFS = f"""{_STOP_ETCD}
rm /var/lib/etcd/filler
mv /var/lib/etcd/* /var/lib/etcd-on-disk
umount --lazy /var/lib/etcd
mv -T /var/lib/etcd-on-disk /var/lib/etcd
kill -CONT $(pidof kubelet)
"""
_STAGED_SNAPSHOT = "/var/lib/kubewright/restore.db"


@contextlib.contextmanager
def power_off_machine(machine, _rng):
    machine.stop()
    yield
    machine.start()


@contextlib.contextmanager
def partition_machine(machine, _rng):
    machine.run("nft", "-f", "-", stdin=_PARTITION_RULES)
    yield
    machine.run("nft", "delete", "table", "inet", "partition")


@contextlib.contextmanager
def throttle_etcd(machine, rng):
    """Suspends etcd for most of each duty cycle."""
    pid, suspended_seconds = machine.run("pidof", "etcd").strip(), rng.uniform(0.2, 0.6)
    cycle = f"kill -STOP {pid}; sleep {suspended_seconds:.2f}; kill -CONT {pid}; sleep 0.1"
    machine.run(
        *("systemd-run", "--unit=throttle-etcd", f"--property=ExecStopPost=-kill -CONT {pid}"),
        *("sh", "-c", f"while true; do {cycle}; done"),
    )
    yield
    machine.run("systemctl", "stop", "throttle-etcd")


@contextlib.contextmanager
def fill_etcd_disk(machine, _rng):
    """Moves etcd's data directory to a small tmpfs, fills it, and writes until etcd fails."""
    machine.run("bash", "-ec", _MOUNT_TMPFS)
    # etcd fails only once it has used up the free pages of its database file.
    entry = {"key": base64.b64encode(b"/filler").decode(), "value": "A" * 100_000}
    with pytest.raises(AssertionError, match="kv/put"):
        for _ in range(500):
            call_etcd(machine, "kv/put", entry)
    yield
    machine.run("bash", "-ec", _UNMOUNT_TMPFS)


@contextlib.contextmanager
def delay_snapshot_staging(machine, rng):
    """Holds the node lock for at least 2 seconds from when the snapshot arrives on `machine`."""
    # The last command fails if the snapshot was unpacked before the lock was acquired.
    script = f"""
    timeout 120 sh -c 'until [ -e {_STAGED_SNAPSHOT} ]; do sleep 0.01; done'
    flock /run/kubewright.lock sh -c 'sleep {rng.uniform(3, 5):.1f}; ls {_STAGED_SNAPSHOT}'
    """
    with ThreadPoolExecutor() as executor:
        delay = executor.submit(machine.run, "sh", "-ec", script)
        yield
        delay.result()


MACHINE_FAULTS = {
    Fault.POWER_OFF: power_off_machine,
    Fault.PARTITION: partition_machine,
    Fault.SLOW_MEMBER: throttle_etcd,
    Fault.FULL_DISK: fill_etcd_disk,
}
