import asyncio
from unittest import mock

import pytest

from kubewright.core.errors import OperationError
from kubewright.core.properties import EmptyOutputs
from kubewright.provider.clouds.equinix_metal import resources
from kubewright.provider.resource import State
from tests.clouds.equinix_metal.api import PROJECT, TOKEN, FakeMetalApi
from tests.clouds.equinix_metal.contract import patch_api_url

TAGS = ["k8s-cluster-prod-0123456789ab", "k8s-nodepool-general"]


@pytest.fixture
def api():
    with FakeMetalApi() as api, patch_api_url(api):
        yield api


def run_cleanup(token=TOKEN):
    inputs = resources.OrphanCleanupInputs(token=token, project_id=PROJECT, tags=TAGS)
    asyncio.run(resources.OrphanCleanup(mock.Mock()).delete(State("id", inputs, EmptyOutputs())))


def test_cleanup_deletes_only_one_pools_devices_and_retries_provisioning_ones(api):
    api.add_device("prod-general-unmanaged")
    api.add_device("preprod-general-a", ["k8s-cluster-preprod-0123456789ab", TAGS[1]])
    api.add_device("prod-general-2-a", [TAGS[0], "k8s-nodepool-general-2"])
    expected_devices = dict(api.devices)
    for name in "abc":
        api.add_device(f"prod-general-{name}", TAGS)
    api.provisioning["prod-general-c"] = 2
    run_cleanup()
    assert api.devices == expected_devices


def test_cleanup_timeout_names_the_remaining_device(api):
    api.add_device("locked", TAGS)
    api.provisioning["locked"] = 10**6
    with (
        mock.patch("kubewright.provider.clouds.equinix_metal.api.DELETION_TIMEOUT_SECONDS", 0),
        pytest.raises(OperationError, match="locked could not be deleted"),
    ):
        run_cleanup()


def test_api_error_mentions_that_the_service_has_closed(api):
    with pytest.raises(OperationError, match=r"401 .*\nThe service closed"):
        run_cleanup(token="another")


def test_the_address_is_assigned_only_while_no_device_has_it(api):
    api.addresses["reservation"] = "192.0.2.1"
    for device in ("first", "second"):
        api.add_device(device)
        inputs = resources.AssignmentInputs(
            token=TOKEN, reservation_id="reservation", device_id=device
        )
        asyncio.run(resources.Assignment(None).create(inputs))
    assert api.assigned == {"192.0.2.1": "first"}
