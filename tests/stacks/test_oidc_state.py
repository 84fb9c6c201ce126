"""The OIDC settings that `kubewright kubeconfig --oidc` reads from a stack's state."""

import pytest

from kubewright.config.kubernetes import Oidc
from kubewright.stacks.cluster_state import parse_deployment
from tests.clouds.fixture import create_cloud_fixture
from tests.configs import build_example_config


@pytest.mark.e2e
def test_they_are_stored_with_and_without_control_plane_nodes(tmp_path):
    oidc = {"issuerUrl": "https://id.test", "clientId": "k8s", "groupsClaim": "groups"}
    config = build_example_config("hetzner", kubernetes__oidc=oidc)
    with create_cloud_fixture("hetzner").open_stack(tmp_path, config) as (stack, _):
        stack.up()
        resources = stack.get_resources("--show-secrets")
    as_if_hosted = [item for item in resources if item["type"] != "kubewright:index:ControlPlane"]
    for items in (resources, as_if_hosted):
        assert parse_deployment({"resources": items}, None).oidc == Oidc.model_validate(oidc)
