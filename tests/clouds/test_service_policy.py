"""The admission policy for Services, as each cloud declares it, on a real API server."""

import contextlib
import json

import pytest
import yaml

from tests.clouds.declared import get_created_manifests
from tests.clouds.fixture import create_cloud_fixture, list_clouds
from tests.harness.api_server import KubectlError
from tests.harness.call_log import is_sequential
from tests.harness.waiting import wait_until

NAME_ANNOTATION = "load-balancer.hetzner.cloud/name"
POLICY_NAME = "kubewright-api-load-balancer"


def build_service(annotations=None, port=6443, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "policy-test", "namespace": "default", "annotations": annotations},
        "spec": {"type": "LoadBalancer", "ports": [{"port": port}], **spec},
    }


def is_denied(api_server, service):
    try:
        api_server.apply([service], "--dry-run=server")
    except KubectlError as error:
        assert POLICY_NAME in str(error) and "Fix:" in str(error)
        return True
    return False


@contextlib.contextmanager
def install_policy(api_server, cloud, directory, **settings):
    """Yields the call log of the first `up`, and the API endpoint host that nodes use."""
    cloud_fixture = create_cloud_fixture(cloud)
    cluster = cloud_fixture.build_config() | {"pools": {}} | settings
    cluster["controlPlane"]["count"] = 1
    with cloud_fixture.open_stack(directory, cluster) as (stack, harness):
        stack.up()
    items = [
        item
        for item in get_created_manifests(harness.call_log)
        if item["kind"].startswith("Validating")
    ]
    (control_plane,) = harness.call_log.find("create", "ControlPlane")
    endpoint = control_plane.inputs["node"]["endpoint"]
    probe = build_service(externalIPs=[endpoint["host"]], port=endpoint["port"])
    api_server.apply(items, "--validate=strict")
    try:
        wait_until(lambda: is_denied(api_server, probe), 30)
        yield harness.call_log, endpoint["host"]
    finally:
        api_server.kubectl("delete", "-f-", stdin=yaml.safe_dump_all(items))
        wait_until(lambda: not is_denied(api_server, probe), 30)


class TestHetzner:
    @pytest.fixture(scope="class")
    @classmethod
    def call_log(cls, api_server, tmp_path_factory):
        with install_policy(api_server, "hetzner", tmp_path_factory.mktemp("policy")) as installed:
            yield installed[0]

    @pytest.fixture
    def load_balancer_name(self, call_log):
        (load_balancer,) = call_log.find("create", "LoadBalancer")
        return load_balancer.inputs["name"]

    @pytest.mark.parametrize("service_type", ["LoadBalancer", "ClusterIP"])
    def test_creation_is_denied(self, api_server, load_balancer_name, service_type):
        for name in (load_balancer_name, f" {load_balancer_name.upper()} "):
            assert is_denied(api_server, build_service({NAME_ANNOTATION: name}, type=service_type))

    @pytest.mark.parametrize("flags", [[], ["--subresource=status"]], ids=["object", "status"])
    def test_an_update_is_denied(self, api_server, load_balancer_name, flags):
        def set_name(name):
            patch = json.dumps({"metadata": {"annotations": {NAME_ANNOTATION: name}}})
            api_server.kubectl("patch", "service/policy-test", "--type=merge", "-p", patch, *flags)
            return api_server.get("service/policy-test")["metadata"]["annotations"][NAME_ANNOTATION]

        api_server.apply([build_service()])
        try:
            assert set_name("shop") == "shop"
            with pytest.raises(KubectlError, match=POLICY_NAME):
                set_name(load_balancer_name)
        finally:
            api_server.kubectl("delete", "service/policy-test")

    def test_other_services_are_admitted(self, api_server, load_balancer_name):
        for annotations in (None, {"a": "b"}, {NAME_ANNOTATION: f"{load_balancer_name}-gateway"}):
            assert not is_denied(api_server, build_service(annotations))
        external_name = {"type": "ExternalName", "externalName": "example.com"}
        assert not is_denied(api_server, build_service() | {"spec": external_name})

    def test_the_policy_is_bound_before_the_controller_starts(self, call_log):
        assert is_sequential(
            call_log.find("create", "ValidatingAdmissionPolicyBinding"),
            call_log.find("create", "Release", "controller-manager"),
        )

    def test_a_protected_cluster_has_delete_protection(self, call_log):
        (load_balancer,) = call_log.find("create", "LoadBalancer")
        assert load_balancer.inputs["deleteProtection"] is True


def test_the_policy_also_covers_a_controller_that_the_user_installs(api_server, tmp_path):
    with install_policy(api_server, "hetzner", tmp_path, addons={"controller": {"enabled": False}}):
        assert is_denied(api_server, build_service({NAME_ANNOTATION: "prod-api"}))


def test_stackit_denies_a_request_for_the_api_address(api_server, tmp_path):
    with install_policy(api_server, "stackit", tmp_path) as (_, address):
        for key in ("lb.stackit.cloud/external-address", "yawol.stackit.cloud/existingFloatingIP"):
            assert is_denied(api_server, build_service({key: address}))
            assert not is_denied(api_server, build_service({key: "203.0.113.9"}))


@pytest.mark.parametrize("cloud", list_clouds())
def test_only_the_api_endpoint_is_denied_as_an_external_ip(api_server, tmp_path, cloud):
    with install_policy(api_server, cloud, tmp_path) as (call_log, address):
        port = call_log.find("create", "ControlPlane")[0].inputs["node"]["endpoint"]["port"]
        assert is_denied(api_server, build_service(externalIPs=["203.0.113.9", address], port=port))
        assert not is_denied(api_server, build_service(externalIPs=[address], port=80))
        assert not is_denied(api_server, build_service(externalIPs=["203.0.113.9"], port=port))
