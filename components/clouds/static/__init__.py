"""The `static` cloud: the user provides every host and the API endpoint."""

from collections.abc import Sequence

from kubewright.components.cloud import Cloud, CloudNodeConfig, Endpoint, Machine
from kubewright.config.clouds.static import Static
from kubewright.config.machines import MachineSpec
from kubewright.config.scalars import parse_duration


class StaticCloud(Cloud):
    def declare_network(self) -> CloudNodeConfig:
        return CloudNodeConfig()

    def declare_machines(self, group: str, specs: Sequence[MachineSpec]) -> list[Machine]:
        return []

    def declare_endpoint(self, control_planes: Sequence[Machine]) -> Endpoint:
        cloud = self.config.cloud
        assert isinstance(cloud, Static) and cloud.endpoint
        failover_seconds = round(parse_duration(cloud.failover_time))
        return Endpoint(cloud.endpoint, cloud.port, failover_seconds=failover_seconds)


CLOUD = StaticCloud
