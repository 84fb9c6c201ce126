"""A machine's user data contains its SSH host key."""

import os
import stat
from unittest.mock import Mock

import pytest

from kubewright.local_runtime import machine


@pytest.mark.parametrize("umask", [0o000, 0o022], ids=oct)
def test_user_data_has_mode_600(umask, tmp_path, monkeypatch):
    monkeypatch.setattr(machine.image, "ensure_image", lambda _: Mock(directory=tmp_path))
    monkeypatch.setattr(machine.Container, "remove", Mock())
    monkeypatch.setattr(machine.Machine, "start", Mock())
    network = Mock(
        directory=tmp_path, uid="uid", acquire_lease=Mock(return_value=Mock(pod_subnet=None))
    )
    original_umask = os.umask(umask)
    try:
        created = machine.Machine(network, "node").create("#cloud-config\n", bare=True)
    finally:
        os.umask(original_umask)
    path = created.container.disk / "var/lib/cloud/seed/nocloud/user-data"
    assert path.read_text() == "#cloud-config\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
