"""The secret that the hosted cluster's saved state needs in addition to those of its cloud."""

import pytest

from tests.clouds.fixture import create_cloud_fixture


@pytest.fixture(autouse=True)
def management_kubeconfig(monkeypatch):
    """The value that the state was saved with. Its workers are Hetzner servers."""
    secrets = create_cloud_fixture("hetzner").secrets
    monkeypatch.setitem(secrets, "kubewright:managementKubeconfig", "clusters: []")
