"""The API load balancers on Google Cloud."""

from typing import Annotated, Literal

from pydantic import Field

from kubewright.config.clouds.gcp.network import ResourceName
from kubewright.config.kubernetes import API_PORT
from kubewright.config.model import IMMUTABLE, Model
from kubewright.config.scalars import Address, Integer, Port, create_case_normalizer

LoadBalancerType = Literal["External", "Internal", "InternalExternal"]


class HealthCheck(Model):
    interval_seconds: Integer = Field(
        default=5, ge=1, le=300, description="The time between probes."
    )
    timeout_seconds: Integer = Field(
        default=5, ge=1, le=300, description="The timeout of one probe."
    )
    healthy_threshold: Integer = Field(
        default=1,
        ge=1,
        le=10,
        description="Consecutive successful probes that mark a backend healthy.",
    )
    unhealthy_threshold: Integer = Field(
        default=6,
        ge=1,
        le=10,
        description="Consecutive failed probes that mark a backend unhealthy.",
    )

    @property
    def failover_seconds(self) -> int:
        return self.interval_seconds * self.unhealthy_threshold


class InternalLoadBalancer(Model):
    subnet: ResourceName | None = Field(
        default=None,
        description="The subnet of its address. The machines' subnet by default.",
        json_schema_extra=IMMUTABLE,
    )
    address: Address | None = Field(
        default=None,
        description="Its IP address. Any free address by default.",
        json_schema_extra=IMMUTABLE,
    )
    global_access: bool = Field(default=False, description="Serve clients in other regions too.")


class GcpLoadBalancer(Model):
    type: Annotated[LoadBalancerType, create_case_normalizer(LoadBalancerType)] = Field(
        default="External",
        description="A global TCP proxy, a regional passthrough load balancer, or both.",
        json_schema_extra=IMMUTABLE,
    )
    port: Port = Field(
        default=443, description="The external load balancer's port.", json_schema_extra=IMMUTABLE
    )
    backend_port: Port = Field(
        default=API_PORT,
        description="The backend port on the control plane nodes,"
        " and the internal load balancer's port.",
        json_schema_extra=IMMUTABLE,
    )
    instance_group_tag: ResourceName = Field(
        default="apiserver",
        description="The tag in the instance group names, <cluster>-<tag>-<zone>.",
        json_schema_extra=IMMUTABLE,
    )
    health_check: HealthCheck = Field(
        default_factory=HealthCheck, description="The HTTPS probe of /readyz."
    )
    internal: InternalLoadBalancer = Field(
        default_factory=InternalLoadBalancer, description="The internal load balancer's settings."
    )

    @property
    def is_external(self) -> bool:
        return self.type != "Internal"

    @property
    def is_internal(self) -> bool:
        return self.type != "External"
