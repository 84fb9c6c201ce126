"""`kubewright install-tools`, with the real solver and installer on a local conda channel."""

import hashlib
import io
import json
import tarfile

import pytest
import rattler

from kubewright import load_config
from kubewright.cli.app import main
from kubewright.cli.new import TEMPLATE_DIRECTORY
from kubewright.config import versions
from kubewright.core import tools

PROGRAMS_BY_PACKAGE = {
    "pulumi-core": ["pulumi"],
    "pulumi-sdk-python": ["pulumi-language-python", "pulumi-language-python-exec"],
    "kubernetes-client": ["kubectl"],
    "kubernetes-node": ["kubeadm"],
    "kubernetes-helm": ["helm"],
}


class Channel:
    """Each program of a published package is a text file that holds the package's version."""

    def __init__(self, directory):
        self.directory, self.records = directory, {}
        (directory / "noarch").mkdir(parents=True)

    def publish_packages(self, version, *names):
        for name in names:
            index = {"name": name, "version": version, "build": "0", "build_number": 0}
            index |= {"subdir": "noarch", "noarch": "generic", "depends": []}
            files = {f"bin/{program}": version for program in PROGRAMS_BY_PACKAGE[name]}
            paths = [{"_path": path, "path_type": "hardlink"} for path in files]
            files["info/paths.json"] = json.dumps({"paths": paths, "paths_version": 1})
            files["info/index.json"] = json.dumps(index)
            package = self.directory / f"noarch/{name}-{version}-0.tar.bz2"
            with tarfile.open(package, "w:bz2") as archive:
                for path, text in files.items():
                    entry = tarfile.TarInfo(path)
                    entry.size = len(text)
                    archive.addfile(entry, io.BytesIO(text.encode()))
            digest = hashlib.sha256(package.read_bytes()).hexdigest()
            self.records[package.name] = index | {"sha256": digest}
        repodata = {"info": {"subdir": "noarch"}, "packages": self.records}
        (self.directory / "noarch/repodata.json").write_text(json.dumps(repodata))


@pytest.fixture
def channel(tmp_path, monkeypatch):
    channel, solve = Channel(tmp_path / "channel"), rattler.solve
    channel.publish_packages("3.125.0", "pulumi-core", "pulumi-sdk-python")
    channel.publish_packages("1.34.3", "kubernetes-client", "kubernetes-node")
    channel.publish_packages("4.2.0", "kubernetes-helm")
    sources = [channel.directory.as_uri()]
    monkeypatch.setattr(rattler, "solve", lambda _, *args, **kw: solve(sources, *args, **kw))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return channel


@pytest.fixture
def bin_directory(tmp_path):
    (tmp_path / "bin").mkdir()
    return tmp_path / "bin"


def test_existing_programs_and_links_are_preserved(channel, bin_directory, kubewright):
    (bin_directory / "pulumi").write_text("the user's program")
    (bin_directory / "kubectl").symlink_to("pulumi")
    (bin_directory / "helm").symlink_to("/unmounted/helm")
    output = kubewright("install-tools", bin_directory)

    assert (bin_directory / "pulumi").read_text() == "the user's program"
    assert str((bin_directory / "kubectl").readlink()) == "pulumi"
    assert str((bin_directory / "helm").readlink()) == "/unmounted/helm"
    assert not (bin_directory / "pulumi-language-python").exists()
    assert (bin_directory / "kubeadm").read_text() == "1.34.3"
    assert output.count("Skipped") == 3


def test_only_install_tools_upgrades_to_the_newest_cli(channel, bin_directory, kubewright):
    kubewright("install-tools", bin_directory)
    channel.publish_packages("3.284.0", "pulumi-core", "pulumi-sdk-python")
    tools.link_tools(bin_directory)
    assert (bin_directory / "pulumi").read_text() == "3.125.0"

    kubewright("install-tools", bin_directory)
    for program in ("pulumi", "pulumi-language-python"):
        assert (bin_directory / program).read_text() == "3.284.0"


def test_kubectl_is_within_the_version_skew_of_every_template(channel, bin_directory, kubewright):
    for version in ("1.35.4", "1.36.3", "1.37.0"):
        channel.publish_packages(version, "kubernetes-client")
    kubewright("install-tools", bin_directory)
    kubectl_minor = versions.get_minor_version((bin_directory / "kubectl").read_text())
    for template in TEMPLATE_DIRECTORY.iterdir():
        cluster_minor = versions.get_minor_version(load_config(template).kubernetes.version)
        assert abs(cluster_minor - kubectl_minor) <= 1


def test_a_channel_with_only_an_old_kubectl_causes_a_warning(channel, bin_directory, capsys):
    assert main(["install-tools", str(bin_directory)]) == 0
    assert "supports Kubernetes up to 1.35" in capsys.readouterr().err
