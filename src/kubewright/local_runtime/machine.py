"""A machine: a system container that boots systemd and cloud-init from a disk of its own."""

import json
import os
import shutil
import uuid
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from pydantic import BaseModel

from kubewright.core.cache import ProgressCallback, lock_directory, print_to_stderr
from kubewright.core.errors import OperationError
from kubewright.local_runtime import host, image, reboot
from kubewright.local_runtime.container import (
    SYSTEM_CAPABILITIES,
    Container,
    ContainerSpec,
    RunningContainer,
)
from kubewright.local_runtime.files import (
    Directory,
    SecretFile,
    remove_tree,
    save_record,
    write_tree,
)
from kubewright.local_runtime.image import layers
from kubewright.local_runtime.network import Network

_SEED_DIRECTORY = "/var/lib/cloud/seed/nocloud"
# Bind-mounted host directories, because an overlay cannot contain the upper layer of another.
_VOLUMES = ("containerd", "kubelet")

# Because of the symlink, the install script treats the image's containerd as one of its own earlier
# installations, and replaces it during the node's rolling update instead of on all nodes at once.
_UNPIN_RUNTIME_SCRIPT = f"""
set -e
mkdir -p "$(dirname {layers.CONTAINERD_DROP_IN_PATH})"
cat >{layers.CONTAINERD_DROP_IN_PATH}
[ -e /usr/local/bin/containerd ] || ln -s /usr/bin/containerd /usr/local/bin/
rm -f {layers.RUNTIME_MARKER}
"""


class _MachineRecord(BaseModel):
    instance_id: str
    image: Path
    bare: bool
    # The network uid of each interface, keyed by interface name.
    interfaces: dict[str, str]


@dataclass(frozen=True)
class Machine:
    """A handle: all state is on disk and in the kernel, and every method is idempotent."""

    network: Network
    name: str

    @property
    def directory(self) -> Path:
        return self.network.directory / "machines" / self.name

    @property
    def container(self) -> Container:
        return Container(f"kubewright-{self.network.uid}-{self.name}", self.directory)

    @property
    def instance_id(self) -> str:
        """Generated for each new disk. It is also the machine's /etc/machine-id."""
        return self._read_record().instance_id

    @property
    def address(self) -> IPv4Address:
        self.require_exists()
        return self.network.acquire_lease(self.name).address

    def exists(self) -> bool:
        return (self.directory / "machine.json").exists()

    def require_exists(self) -> None:
        if not self.exists():
            raise OperationError(
                f"The disk of machine {self.name} was not found in {self.directory}. "
                "Run `pulumi refresh`, and the next `pulumi up` creates a new machine."
            )

    def create(
        self,
        user_data: str,
        *,
        control_plane: bool = False,
        pod_network: bool = False,
        bare: bool = False,
        interface: str | None = "eth0",
        progress: ProgressCallback = print_to_stderr,
    ) -> Machine:
        """Create the disk, unless it exists, and start the machine.

        `control_plane` selects an address that the load balancer probes. `pod_network` adds a
        routed /24 of the pod CIDR and its CNI configuration. `bare` selects stock Debian. If
        `interface` is None, the machine has no network until `attach_network`.
        """
        if not self.exists():
            self.container.remove()
            node_image = image.ensure_image(progress)
            lease = self.network.acquire_lease(
                self.name, control_plane=control_plane, pod_network=pod_network
            )
            record = _MachineRecord(
                instance_id=uuid.uuid4().hex,
                image=node_image.directory,
                bare=bare,
                interfaces={interface: self.network.uid} if interface else {},
            )
            meta_data = {"instance-id": record.instance_id, "local-hostname": self.name}
            files: dict[str, str | Directory | SecretFile] = {
                _SEED_DIRECTORY: Directory(0o700),
                f"{_SEED_DIRECTORY}/meta-data": json.dumps(meta_data),
                f"{_SEED_DIRECTORY}/user-data": SecretFile(user_data),
                "/etc/machine-id": f"{record.instance_id}\n",
                "/etc/hostname": f"{self.name}\n",
                "/etc/resolv.conf": f"nameserver {self.network.gateway_address}\n",
            }
            if lease.pod_subnet:
                files["/etc/cni/net.d/10-bridge.conflist"] = _render_cni_config(lease.pod_subnet)
            write_tree(self.container.disk, files)
            for volume in _VOLUMES:
                (self.directory / volume).mkdir()
            if not bare:
                _share_store(node_image.containerd_store, self.directory / "containerd")
            # Saved last, so that a disk with a record is complete.
            self._save_record(record)
        self.start()
        return self

    def is_running(self) -> bool:
        return self.network.is_connected(self.container)

    def get_start_time(self) -> str:
        """The time at which the current boot started."""
        return self._require_running().started_at

    def start(self) -> None:
        with self._lock():
            if not self.is_running():
                self._boot()

    def finish_reboot(self) -> None:
        """Start the machine, unless it was started or stopped since it shut down for a reboot."""
        with self._lock():
            if reboot.get_marker(self.container).exists():
                self._boot()

    def _lock(self) -> AbstractContextManager[None]:
        return lock_directory(self.directory) if self.directory.exists() else nullcontext()

    def _boot(self) -> None:
        record = self._read_record()
        self.container.stop()
        reboot.prepare_disk(self.container)
        # kubeadm's preflight checks read the kernel's configuration.
        kernel_config = Path(f"/boot/config-{os.uname().release}")
        guest = self.container.create(
            ContainerSpec(
                [layers.BOOT_PROGRAM],
                image.Image(record.image).get_layers(bare=record.bare),
                hostname=self.name,
                binds={f"/var/lib/{volume}": self.directory / volume for volume in _VOLUMES},
                read_only_binds={str(kernel_config): kernel_config}
                if kernel_config.exists()
                else {},
                capabilities=SYSTEM_CAPABILITIES,
                label=self.network.require_gateway().started_at,
            )
        )
        for interface, uid in record.interfaces.items():
            self._attach_interface(Network(uid), interface, guest)
        self.container.start_process()
        reboot.watch_for_reboot(self.container, guest, self.network.uid, self.name)

    def set_runtime_pinned(self, pinned: bool) -> None:
        """Forbid or allow the install script to replace a preloaded machine's container runtime."""
        if self._read_record().bare:
            return
        if pinned:
            self.run("touch", layers.RUNTIME_MARKER)
        else:
            self.run("sh", "-c", _UNPIN_RUNTIME_SCRIPT, stdin=layers.CONTAINERD_DROP_IN)

    def attach_network(
        self, network: Network, interface: str, *, control_plane: bool = False
    ) -> IPv4Address:
        """Attach `network`, now and at later boots. Only `self.network` gets the default route."""
        record = self._read_record()
        lease = network.acquire_lease(self.name, control_plane=control_plane)
        if interface not in record.interfaces:
            self._attach_interface(network, interface, self._require_running())
            record.interfaces[interface] = network.uid
            self._save_record(record)
        return lease.address

    def run(self, *command: str, stdin: str = "") -> str:
        """Run `command` as root through `runc exec`, which needs no network. Return its stdout."""
        return self.container.execute(*command, stdin=stdin)

    def run_interactively(self, *command: str) -> int:
        self._require_running()
        return self.container.execute_interactively(*command)

    def stop(self) -> None:
        """Force a power-off."""
        with self._lock():
            self.container.stop()
            reboot.get_marker(self.container).unlink(missing_ok=True)

    def destroy(self) -> None:
        self.stop()
        attached_uids = self._read_record().interfaces.values() if self.exists() else ()
        for uid in {self.network.uid, *attached_uids}:
            Network(uid).release_lease(self.name)
        (self.directory / "machine.json").unlink(missing_ok=True)
        remove_tree(self.directory)

    def _attach_interface(self, network: Network, interface: str, guest: RunningContainer) -> None:
        network.attach_interface(self.name, guest, interface, default_route=network == self.network)

    def _require_running(self) -> RunningContainer:
        running = self.container.get_running_state()
        if not running:
            raise OperationError(f"Machine {self.name} is powered off. `pulumi up` starts it.")
        return running

    def _read_record(self) -> _MachineRecord:
        self.require_exists()
        return _MachineRecord.model_validate_json((self.directory / "machine.json").read_bytes())

    def _save_record(self, record: _MachineRecord) -> None:
        save_record(self.directory / "machine.json", record)


def list_machines(network: Network) -> list[Machine]:
    records = sorted(network.directory.glob("machines/*/machine.json"))
    return [Machine(network, record.parent.name) for record in records]


def _share_store(store: Path, destination: Path) -> None:
    """Hard-link the image files, to share disk and memory. Copy the mutable databases."""
    host.run_command("cp", "--archive", "--link", "--no-target-directory", store, destination)
    for database in store.glob("*/*.db"):
        database_copy = destination / database.relative_to(store)
        database_copy.unlink()
        shutil.copy(database, database_copy)


def _render_cni_config(pod_subnet: IPv4Network) -> str:
    ipam = {
        "type": "host-local",
        "ranges": [[{"subnet": str(pod_subnet)}]],
        "routes": [{"dst": "0.0.0.0/0"}],
        # A tmpfs, so that a reboot releases the addresses of the previous boot's pods.
        "dataDir": "/run/cni-ipam",
    }
    plugins = [
        {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "ipam": ipam},
        {"type": "portmap", "capabilities": {"portMappings": True}},
    ]
    return json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": plugins})
