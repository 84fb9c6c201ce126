"""Host setup: caches, image pruning and unsupported hosts."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubewright.core import tools
from kubewright.core.cache import build_directory_once
from kubewright.core.errors import OperationError
from kubewright.local_runtime import host
from kubewright.local_runtime.files import Symlink, write_tree
from kubewright.local_runtime.pruning import prune_images
from kubewright.provider.clouds.local import resources


def test_concurrent_callers_build_once(tmp_path):
    builds = []

    def build():
        subprocess.run(["sleep", "0.1"], check=True)
        builds.append(1)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: build_directory_once(tmp_path / "built", build), range(4)))
    assert builds == [1]


def test_output_of_an_interrupted_build_is_discarded(tmp_path):
    def build_until_interrupted():
        write_tree(tmp_path, {"/partial/file": "", "/link": Symlink("partial")})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_directory_once(tmp_path, build_until_interrupted)
    build_directory_once(tmp_path, (tmp_path / "complete").touch)
    assert [path.name for path in tmp_path.glob("[a-z]*")] == ["complete"]


def test_cached_tools_are_linked_without_loading_the_installer(tmp_path):
    (tmp_path / "helm").symlink_to("/gone")
    program = (
        "import pathlib, sys; from kubewright.core.tools import link_tools;"
        "link_tools(pathlib.Path(sys.argv[1])); assert 'rattler' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    assert subprocess.check_output([tmp_path / "helm", "version", "--short"]).startswith(b"v")


def test_installation_error_names_the_package(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(OperationError, match=r"Could not install runc\[ from conda-forge"):
        tools.install_prefix("runc[")


def test_only_old_unused_images_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBEWRIGHT_LOCAL_HOME", str(tmp_path))
    images = tmp_path / "images"
    tree = {"/images/debian-used/root": "", "/images/debian-unused/root": ""}
    for name in ("machine", "gateway", "recent"):
        tree[f"/images/node-{name}/debian"] = Symlink(f"{images}/debian-used")
    tree["/images/node-unused/debian"] = Symlink(f"{images}/debian-unused")
    tree["/networks/a/machines/one/layers/0"] = Symlink(f"{images}/node-machine/base")
    tree["/networks/a/gateway/layers/0"] = Symlink(f"{images}/node-gateway/appliance")
    write_tree(tmp_path, tree)
    for directory in images.iterdir():
        if directory.name != "node-recent":
            os.utime(directory, (0, 0))

    prune_images()

    remaining = {directory.name for directory in images.iterdir()}
    assert remaining == {"node-machine", "node-gateway", "node-recent", "debian-used"}


@pytest.mark.parametrize(
    ("platform", "user_id", "expected"),
    [("darwin", 0, "needs Linux"), ("linux", 1000, "needs root")],
)
def test_error_on_an_unsupported_host_suggests_plan(monkeypatch, platform, user_id, expected):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(os, "geteuid", lambda: user_id)
    inputs = resources.NetworkInputs(uid="a", pod_cidr="", service_cidr="", egress=False)
    with pytest.raises(OperationError, match=f"{expected}.*kubewright plan"):
        resources.Network(None).check(inputs, None)


def test_without_apt_the_missing_packages_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBEWRIGHT_LOCAL_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OperationError, match="needs iproute2, nftables"):
        host.require_programs("ip", "nft", progress=print)
