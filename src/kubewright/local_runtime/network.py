"""A private network: a bridge and its gateway, in a namespace that has no uplink.

The host is one more peer on the bridge. It gets one interface, and forwards nothing.
"""

import hashlib
import json
import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from kubewright.config.clouds.local import NETWORK_POOL_CIDR
from kubewright.core.cache import ProgressCallback, lock_directory, print_to_stderr
from kubewright.core.errors import OperationError
from kubewright.local_runtime import addresses, host, image
from kubewright.local_runtime.container import (
    Container,
    ContainerSpec,
    RunningContainer,
    list_container_names,
)
from kubewright.local_runtime.files import remove_tree, save_record

HOST_PORT = "host"
_LINK_LOCAL = IPv4Network("169.254.0.0/16")

_GATEWAY_SYSCTLS = {
    "net.ipv4.ip_forward": "1",
    # Machines would cache a redirect beyond the life of the route.
    "net.ipv4.conf.all.send_redirects": "0",
    "net.ipv4.conf.default.send_redirects": "0",
    # No ICMP rate limit, so that every connection to an unreachable address fails immediately.
    "net.ipv4.icmp_ratemask": "0",
}

# A connection to a Service that kube-proxy has not programmed yet must fail fast and be retried.
_GATEWAY_RULES = """\
table ip gateway {{
  chain unanswered_services {{
    type filter hook prerouting priority filter
    ip daddr {service_cidr} meta l4proto tcp reject with tcp reset
  }}
}}
table bridge gateway {{
  chain to_host {{
    type filter hook postrouting priority filter
    oifname != "{port}" accept
    ether type arp accept
    ip saddr {subnet} ip daddr {host} accept
    drop comment "the host would route this, or its answer, out of the network"
  }}
}}
"""


class Lease(BaseModel):
    address: IPv4Address
    pod_subnet: IPv4Network | None


class _NetworkRecord(BaseModel):
    """The content of network.json. The aliases are the keys in existing files."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    subnet: IPv4Network
    pod_cidr: IPv4Network = Field(alias="pod_range")
    service_cidr: IPv4Network = Field(alias="service_range")
    leases: dict[str, Lease] = {}


def _get_networks_directory() -> Path:
    return host.get_home_directory() / "networks"


def list_networks() -> list[Network]:
    return [
        Network(record.parent.name)
        for record in sorted(_get_networks_directory().glob("*/network.json"))
    ]


def run_ip_commands(*commands: str, namespace: Path | None = None) -> None:
    nsenter = ["nsenter", f"--net={namespace}"] if namespace else []
    host.run_command(*nsenter, "ip", "-batch", "-", stdin="".join(f"{line}\n" for line in commands))


def _list_host_routes() -> list[IPv4Network]:
    routes = json.loads(
        host.run_command("ip", "-4", "-json", "route", "show", "table", "all") or "[]"
    )
    destinations = [IPv4Network(route["dst"]) for route in routes if route["dst"] != "default"]
    # VPNs replace the default route with two /1 routes, which do not reserve a CIDR.
    return [route for route in destinations if route.prefixlen >= 8]


@dataclass(frozen=True)
class Network:
    """A handle: all state is on disk and in the kernel, and every method is idempotent."""

    uid: str

    @property
    def directory(self) -> Path:
        return _get_networks_directory() / self.uid

    @property
    def subnet(self) -> IPv4Network:
        return self._read_record().subnet

    @property
    def gateway_address(self) -> IPv4Address:
        return self.subnet[addresses.GATEWAY_INDEX]

    @property
    def host_address(self) -> IPv4Address:
        return self.subnet[addresses.HOST_INDEX]

    @property
    def host_interface(self) -> str:
        return f"kw{hashlib.sha256(self.uid.encode()).hexdigest()[:10]}"

    def exists(self) -> bool:
        return (self.directory / "network.json").exists()

    def require_exists(self) -> None:
        if not self.exists():
            raise OperationError(
                f"{self.directory} does not exist. Run `pulumi refresh`, then `pulumi up`."
            )

    def create(
        self,
        pod_cidr: IPv4Network = IPv4Network("10.244.0.0/16"),  # noqa: B008
        service_cidr: IPv4Network = IPv4Network("10.96.0.0/16"),  # noqa: B008
        progress: ProgressCallback = print_to_stderr,
    ) -> Network:
        """Allocate a subnet, unless this network has one, and start the gateway."""
        host.require_root_on_linux()
        host.require_bridge_filtering()
        host.require_programs("ip", "nft", progress=progress)
        infrastructure_root = image.ensure_image(progress).infrastructure_root
        with lock_directory(_get_networks_directory()):
            if not self.exists():
                other_subnets = [network.subnet for network in list_networks()]
                subnet = addresses.find_free_subnet(
                    [*other_subnets, *_list_host_routes(), pod_cidr, service_cidr]
                )
                self.directory.mkdir(mode=0o700, exist_ok=True)
                self._save_record(
                    _NetworkRecord(subnet=subnet, pod_cidr=pod_cidr, service_cidr=service_cidr)
                )
        if not self._get_gateway_state():
            self._start_gateway(infrastructure_root)
        if not self._is_host_attached():
            self._attach_host()
        return self

    def is_up(self) -> bool:
        return bool(self._get_gateway_state()) and self._is_host_attached()

    def stop(self) -> None:
        """Stop every container on the network. Disks and leases are kept."""
        self._detach_host()
        for separator in "-.":
            for name in list_container_names(f"kubewright-{self.uid}{separator}"):
                Container(name, self.directory).stop()

    def destroy(self) -> None:
        self.stop()
        with lock_directory(_get_networks_directory()):
            remove_tree(self.directory)

    def get_infrastructure_container(self, role: str) -> Container:
        return Container(f"kubewright-{self.uid}.{role}", self.directory / role)

    def require_gateway(self) -> RunningContainer:
        running = self._get_gateway_state()
        if not running:
            raise OperationError(f"The local network {self.uid} is down. `pulumi up` starts it.")
        return running

    def run_command(self, *command: str, stdin: str = "") -> str:
        """Run one of the host's programs in the gateway's network namespace."""
        return host.run_command(
            "nsenter", f"--net={self.require_gateway().network_namespace}", *command, stdin=stdin
        )

    def replace_nft_table(self, table: str, rules: str) -> None:
        """Atomically replace the gateway's nftables `table`. Empty `rules` delete it."""
        self.run_command("nft", "-f", "-", stdin=f"table {table}\ndelete table {table}\n{rules}")

    def is_connected(self, container: Container) -> bool:
        """Whether `container` is running, and was started after the gateway's last restart."""
        running, gateway = container.get_running_state(), self._get_gateway_state()
        return bool(running and gateway and running.label == gateway.started_at)

    def acquire_lease(
        self, owner: str, *, control_plane: bool = False, pod_network: bool = False
    ) -> Lease:
        """The addresses of `owner`, allocated by the first call and kept until `release_lease`."""
        with lock_directory(_get_networks_directory()):
            record = self._read_record()
            if owner not in record.leases:
                leases = record.leases.values()
                record.leases[owner] = Lease(
                    address=addresses.find_free_address(
                        record.subnet,
                        {lease.address for lease in leases},
                        control_plane=control_plane,
                    ),
                    pod_subnet=addresses.find_free_pod_subnet(
                        record.pod_cidr, {lease.pod_subnet for lease in leases}
                    )
                    if pod_network
                    else None,
                )
                self._save_record(record)
            return record.leases[owner]

    def release_lease(self, owner: str) -> None:
        with lock_directory(_get_networks_directory()):
            if not self.exists():
                return
            record = self._read_record()
            lease = record.leases.pop(owner, None)
            if lease and lease.pod_subnet and self._get_gateway_state():
                self.run_command("ip", "route", "flush", "exact", str(lease.pod_subnet))
            self._save_record(record)

    def attach_interface(
        self, owner: str, guest: RunningContainer, interface: str, *, default_route: bool
    ) -> None:
        """Give `guest` an interface on this network, with the addresses leased to `owner`."""
        lease = self.acquire_lease(owner)
        port = f"port{lease.address.packed[-1]}"
        self._remove_port(port)
        run_ip_commands(
            f"link add {port} type veth peer name {interface}"
            f" address {addresses.derive_mac_address(lease.address)} netns {guest.pid}",
            f"link set {port} master bridge0 up",
            *(
                [f"route replace {lease.pod_subnet} via {lease.address}"]
                if lease.pod_subnet
                else []
            ),
            namespace=self.require_gateway().network_namespace,
        )
        run_ip_commands(
            f"address add {lease.address}/24 dev {interface}",
            f"link set {interface} up",
            *([f"route add default via {self.gateway_address}"] if default_route else []),
            namespace=guest.network_namespace,
        )

    def _get_gateway_state(self) -> RunningContainer | None:
        return self.get_infrastructure_container("gateway").get_running_state()

    def _read_record(self) -> _NetworkRecord:
        self.require_exists()
        return _NetworkRecord.model_validate_json((self.directory / "network.json").read_bytes())

    def _save_record(self, record: _NetworkRecord) -> None:
        save_record(self.directory / "network.json", record)

    def _remove_port(self, port: str) -> None:
        """The kernel deletes namespaces asynchronously, so an old `port` may still exist."""
        self.run_command("sh", "-c", 'ip link delete "$1" || ! ip link show "$1"', "sh", port)

    def _start_gateway(self, infrastructure_root: Path) -> None:
        self._detach_host()
        record, container = self._read_record(), self.get_infrastructure_container("gateway")
        spec = ContainerSpec(
            ["/bin/catatonit", "-P"], [infrastructure_root], sysctls=_GATEWAY_SYSCTLS
        )
        namespace = container.create(spec).network_namespace
        # More specific than the default route that egress adds, so these CIDRs never use it.
        unreachable_cidrs = (_LINK_LOCAL, NETWORK_POOL_CIDR, record.pod_cidr, record.service_cidr)
        mac_address = addresses.derive_mac_address(self.gateway_address)
        run_ip_commands(
            f"link add bridge0 address {mac_address} type bridge",
            f"address add {self.gateway_address}/24 dev bridge0",
            "link set bridge0 up",
            *(f"route replace unreachable {cidr} metric 1000" for cidr in unreachable_cidrs),
            namespace=namespace,
        )
        rules = _GATEWAY_RULES.format(
            service_cidr=record.service_cidr,
            subnet=record.subnet,
            host=self.host_address,
            port=HOST_PORT,
        )
        host.run_command("nsenter", f"--net={namespace}", "nft", "-f", "-", stdin=rules)
        # Started last, so that a running gateway is fully configured.
        container.start_process()

    def _is_host_attached(self) -> bool:
        active_links = json.loads(host.run_command("ip", "-4", "-json", "address", "show", "up"))
        return any(link.get("ifname") == self.host_interface for link in active_links)

    def _attach_host(self) -> None:
        self._detach_host()
        self._remove_port(HOST_PORT)
        gateway, interface = self.require_gateway(), self.host_interface
        run_ip_commands(
            f"link add {interface} address {addresses.derive_mac_address(self.host_address)}"
            f" type veth peer name {HOST_PORT} netns {gateway.pid}"
        )
        Path(f"/proc/sys/net/ipv4/conf/{interface}/forwarding").write_text("0")
        run_ip_commands(
            f"link set {HOST_PORT} master bridge0 up", namespace=gateway.network_namespace
        )
        run_ip_commands(
            f"address add {self.host_address}/24 dev {interface}", f"link set {interface} up"
        )

    def _detach_host(self) -> None:
        if self.host_interface in dict(socket.if_nameindex()).values():
            run_ip_commands(f"link delete {self.host_interface}")
