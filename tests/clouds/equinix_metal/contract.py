from unittest import mock

from tests.clouds.equinix_metal.api import PROJECT, TOKEN, FakeMetalApi
from tests.clouds.fixture import CloudFixture
from tests.harness.call_log import FakeProviderError
from tests.harness.plugins import ALL_INPUTS, FakeProvider


class FakeMetalProvider(FakeProvider):
    package = "equinix-metal"
    schema_file = "data/pulumi-equinix-metal/schema.json"
    replace_on = {
        "Device": (
            "projectId",
            "plan",
            "operatingSystem",
            "metro",
            "billingCycle",
            "projectSshKeyIds",
            "userData",
        ),
        "ReservedIpBlock": ALL_INPUTS,
        "ProjectSshKey": ("projectId", "publicKey"),
    }

    def __init__(self, api):
        super().__init__()
        self.api = api
        self._deleted_ids = set()

    async def create(self, resource):
        public_address = f"192.0.2.{resource.number}"
        if resource.kind == "ReservedIpBlock":
            resource.outputs["address"] = self.api.addresses[resource.id] = public_address
        elif resource.kind == "Device":
            resource.id = resource.inputs["hostname"]
            if resource.id in self._deleted_ids:  # the API never reuses an id
                resource.id += f"-{resource.number}"
            self.api.add_device(resource.id, resource.inputs.get("tags", ()))
            resource.outputs = {
                "accessPublicIpv4": public_address,
                "accessPrivateIpv4": f"10.8.0.{resource.number}",
                "rootPassword": "marker-of-the-root-password",
            }

    async def delete(self, resource):
        if resource.kind == "Device":
            self.api.remove_device(resource.id)
            self._deleted_ids.add(resource.id)
        elif resource.outputs.get("address") in self.api.assigned:
            raise FakeProviderError("the address is still assigned")


def patch_api_url(api):
    return mock.patch.multiple(
        "kubewright.provider.clouds.equinix_metal.api", API_URL=api.url, POLL_INTERVAL_SECONDS=0.01
    )


class EquinixMetalFixture(CloudFixture):
    cloud = {"kind": "equinix-metal", "projectId": PROJECT, "metro": "fr"}
    machine_types = ("c3.small.x86", "m3.small.x86")
    machine_kind = "Device"
    firewall_kinds = ()  # nftables on the hosts, not a cloud resource
    autoscales = True
    refuses_api_allow_list = True
    secrets = {"equinix-metal:authToken": TOKEN}

    def create_plugins(self, exit_stack):
        self.api = exit_stack.enter_context(FakeMetalApi())
        exit_stack.enter_context(patch_api_url(self.api))
        return [FakeMetalProvider(self.api)]


CLOUD_FIXTURE = EquinixMetalFixture
