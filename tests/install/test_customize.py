"""Applying and undoing `node` settings, with /etc and /var/lib in a private mount namespace."""

import pytest

from kubewright.config.node import Node
from kubewright.kubeadm import customization
from kubewright.kubeadm.settings import Endpoint, NodeSettings, Software
from tests.install.script import build_namespace_prefix, run_script

# Loading a real module would change the host's kernel.
FAKE_PROGRAMS = """
CUSTOM_STATE=/var/lib/custom
modprobe() { echo "$*" >>/etc/modprobe.log; [ "$1" != missing ]; }
systemctl() { :; }
"""


@pytest.fixture
def apply_node(tmp_path_factory, tmp_path):
    """Applies a `node` from a new bundle. The node's root directory is `tmp_path`."""
    prefix = build_namespace_prefix(tmp_path)

    def apply(node):
        settings = NodeSettings(
            pool="a",
            software=Software(version="1.36.3", containerd="1", runc="1", cni_plugins="1"),
            endpoint=Endpoint(host="192.0.2.1", port=6443),
            ca_certificate="",
            service_cidr="10.96.0.0/16",
            customization=Node.model_validate(node),
        )
        directory = tmp_path_factory.mktemp("bundle")
        files = customization.render_customization(settings, is_autoscaled=False)
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(content)
        return run_script(directory, "apply_customization", FAKE_PROGRAMS, prefix)

    return apply


def test_a_removed_file_is_deleted_or_its_original_is_restored(apply_node, tmp_path):
    etc = tmp_path / "etc"
    (etc / "regular").write_text("original")
    (etc / "regular").chmod(0o640)
    (etc / "link").symlink_to("regular")
    for content in ("first", "$(second)"):
        file = {"content": content, "mode": "0755"}
        paths = ("/etc/regular", "/etc/link", "/etc/new/file")
        assert apply_node({"files": dict.fromkeys(paths, file)}).returncode == 0
        for path in paths:
            assert (tmp_path / path[1:]).read_text() == content
            assert (tmp_path / path[1:]).lstat().st_mode == 0o100755

    assert apply_node({}).returncode == 0
    assert (etc / "regular").read_text() == "original"
    assert (etc / "regular").stat().st_mode == 0o100640
    assert (etc / "link").readlink().name == "regular"
    assert not (etc / "new/file").exists()


def test_a_directory_is_never_replaced_by_a_file(apply_node, tmp_path):
    (tmp_path / "etc/directory").mkdir()
    assert "is a directory" in apply_node({"files": {"/etc/directory": {"content": ""}}}).stderr
    assert apply_node({}).returncode == 0
    assert (tmp_path / "etc/directory").is_dir()


def test_commands_run_again_only_after_a_change_an_edit_or_a_failure(apply_node, tmp_path):
    node = {"files": {"/etc/a": {"content": "a"}}, "commands": ["cat /etc/a >>/etc/log"]}
    apply_node(node)
    apply_node(node)
    assert (tmp_path / "etc/log").read_text() == "a"
    (tmp_path / "etc/a").write_text("edited")
    apply_node(node)
    assert (tmp_path / "etc/log").read_text() == "aa"

    result = apply_node(node | {"commands": ["false | cat\ntouch /etc/late", "touch /etc/late"]})
    assert "this command failed: false | cat" in result.stderr
    assert not (tmp_path / "etc/late").exists()
    apply_node(node)
    assert (tmp_path / "etc/log").read_text() == "aaa"


def test_only_a_module_that_was_loaded_here_is_unloaded(apply_node, tmp_path):
    result = apply_node({"kernelModules": ["example", "missing"]})
    assert "node.kernelModules: could not load missing" in result.stderr
    assert apply_node({}).returncode == 0
    assert (tmp_path / "etc/modprobe.log").read_text() == "example\nmissing\n-r example\n"
    assert not (tmp_path / "etc/modules-load.d/kubewright.conf").exists()
