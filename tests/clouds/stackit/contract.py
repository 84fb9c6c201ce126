import contextlib
import os
from unittest import mock

from tests.clouds.fixture import CloudFixture
from tests.clouds.stackit.api import PROJECT, REGION, FakeStackitApi, build_service_account_key
from tests.clouds.stackit.plugin import OUTBOUND_ADDRESS, FakeStackitProvider

IMAGE = "7a1c9e52-3b6d-4f80-8c24-5e9d0b1a6f37"


class StackitFixture(CloudFixture):
    machine_types = ("c2i.2", "c2i.4")
    machine_kind = "Server"
    firewall_kinds = ("SecurityGroupRule",)

    def __init__(self):
        self.cloud = {"kind": "stackit", "projectId": PROJECT, "region": REGION, "image": IMAGE}
        self.secrets = {"stackit:serviceAccountKey": build_service_account_key()}
        self.plugin = FakeStackitProvider()
        self.api = self.plugin.api = FakeStackitApi(self.plugin.list_interfaces)

    def create_plugins(self, exit_stack):
        exit_stack.enter_context(self.api)
        # Kubewright's plugin is served from this process.
        exit_stack.enter_context(mock.patch.dict(os.environ, self.api.environment))
        exit_stack.enter_context(
            mock.patch("kubewright.provider.clouds.stackit.sweep.POLL_INTERVAL_SECONDS", 0.01)
        )
        return [self.plugin]

    @contextlib.contextmanager
    def open_stack(self, *arguments, **options):
        with super().open_stack(*arguments, **options) as (stack, harness):
            urls = {"iaas": self.api.url, "loadBalancer": self.api.url}
            stack.cluster["cloud"]["endpoints"] = urls
            yield stack, harness

    def is_required_for_ssh(self, step):
        return step.inputs.get("portRange") != {"min": 6443, "max": 6443}

    def get_api_source_cidrs(self, call_log):
        (load_balancer,) = call_log.find("create", "Loadbalancer")
        return {*load_balancer.inputs["options"]["acls"]} - {
            "10.0.0.0/20",
            f"{OUTBOUND_ADDRESS}/32",
        }


CLOUD_FIXTURE = StackitFixture
