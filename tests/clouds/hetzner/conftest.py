import pytest

from tests.clouds.hetzner.api import FakeHetznerApi
from tests.clouds.hetzner.project import FakeProject


@pytest.fixture
def project():
    return FakeProject()


@pytest.fixture
def api(project):
    with FakeHetznerApi(project).serve() as fake_api:
        yield fake_api
