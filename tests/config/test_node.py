"""Validation and merging of `node`, and validation of `access.sshKeys`."""

import pytest

from kubewright import load_config, parse_config
from kubewright.core import x509
from kubewright.stacks.plan import plan_cluster
from tests.configs import HOST_KEY, build_local_config, copy_with_values, get_error_texts
from tests.environment import get_shared_file

CA = x509.create_ca("example")
EMPTY_FILE = {"content": ""}


def build_config(node, pool_node=None):
    config = build_local_config(general=1) | {"node": node}
    config["pools"]["general"]["node"] = pool_node or {}
    return config


def test_a_pool_adds_to_lists_and_replaces_mapping_entries():
    cluster_node = {
        "packages": ["nfs-common"],
        "commands": ["first"],
        "sysctls": {"net.core.somaxconn": 1, "net.ipv4.tcp_ecn": 2},
        "proxy": {"httpsProxy": "http://a:1", "noProxy": ["*.example.com"]},
    }
    pool_node = {
        "packages": ["open-iscsi", "nfs-common"],
        "commands": ["second"],
        "sysctls": {"net.core.somaxconn": 3},
        "proxy": {"noProxy": ["192.0.2.0/24"]},
    }
    config = parse_config(build_config(cluster_node, pool_node))
    node = config.get_node("general")
    assert node.packages == ("nfs-common", "open-iscsi")
    assert node.commands == ("first", "second")
    assert node.sysctls == {"net.core.somaxconn": "3", "net.ipv4.tcp_ecn": "2"}
    assert node.proxy.https_proxy == "http://a:1"
    assert node.proxy.no_proxy == (".example.com", "192.0.2.0/24")
    assert config.get_node("cp").commands == ("first",)


def test_file_content_is_kept_exactly():
    content = "  indented\r\n\n"
    config = parse_config(build_config({"files": {"/etc/a": {"content": content, "mode": "755"}}}))
    file = config.node.files["/etc/a"]
    assert (file.content, file.effective_mode) == (content, "0755")


def test_a_ca_bundle_with_comments_and_crlf_equals_a_clean_one():
    saved = f"# Example CA\r\n{CA.certificate.replace('\n', '\r\n')}\r\n"
    config = parse_config(build_config({"trustedCertificates": [saved]}))
    assert config.node.trusted_certificates == (CA.certificate,)


@pytest.mark.parametrize(
    ("node", "expected_text"),
    [
        ({"files": {"/etc/kubernetes/manifests/a.yaml": EMPTY_FILE}}, "Kubewright manages"),
        ({"files": {"/etc/kubernetes": EMPTY_FILE}}, "Kubewright manages"),
        ({"files": {"/var/lib/kubelet/config.json": EMPTY_FILE}}, "node.registries"),
        ({"files": {"/etc/a/../kubernetes/a": EMPTY_FILE}}, "real path"),
        ({"files": {"/etc//kubernetes/a": EMPTY_FILE}}, "absolute file path"),
        ({"files": {"etc/a": EMPTY_FILE}}, "absolute file path"),
        ({"files": {"/run/a": EMPTY_FILE}}, "reboot"),
        ({"files": {"/etc/a": EMPTY_FILE, "/etc/a/b": EMPTY_FILE}}, "/etc/a is a file"),
        ({"files": {"/etc/a": {}}}, "exactly one of content and contentSecret"),
        ({"files": {"/etc/a": {"content": "", "mode": 420}}}, "in quotes"),
        ({"files": {"/etc/a": {"content": "a" * (2**18 + 1)}}}, "262144"),
        ({"sysctls": {"net.ipv4.ip_forward": 0}}, "pod networking"),
        ({"sysctls": {"vm.overcommit_memory": 2}}, "the kubelet overwrites"),
        ({"sysctls": {"net.netfilter.nf_conntrack_max": 1}}, "kube-proxy overwrites"),
        ({"sysctls": {"net.core.somaxconn": "1\nkernel.panic = 1"}}, "single"),
        ({"packages": ["containerd"]}, "conflicts"),
        ({"packages": ["openssh-server-"]}, "one apt package"),
        ({"packages": ["a b"]}, "one apt package"),
        ({"kernelModules": ["--force"]}, "one kernel module"),
        ({"trustedCertificates": [CA.certificate + CA.key]}, "private key"),
        ({"trustedCertificates": [CA.certificate[:90] + CA.certificate[150:]]}, "PEM"),
        ({"trustedCertificates": ["ca.pem"]}, "PEM"),
        ({"proxy": {"httpProxy": "http://user:password@proxy"}}, "no credentials"),
        ({"proxy": {"httpProxy": "http://proxy", "noProxy": ["a,b"]}}, "one host name"),
        ({"proxy": {"noProxy": ["a"]}}, "without a proxy"),
        ({"registries": {"https://a": {"username": "a", "passwordSecret": "a"}}}, "no scheme"),
    ],
)
def test_an_invalid_setting_is_reported_once_under_its_key(node, expected_text):
    for config, prefix in [
        (build_config(node), "node."),
        (build_config({}, node), "pools.general.node."),
    ]:
        ((path, text),) = get_error_texts(config).items()
        assert path.startswith(prefix + next(iter(node)))
        assert text.count(expected_text) == 1


def test_a_seccomp_profile_may_be_written_below_the_kubelet_directory():
    path = "/var/lib/kubelet/seccomp/audit.json"
    assert path in parse_config(build_config({"files": {path: EMPTY_FILE}})).node.files


def build_key_config(key):
    return copy_with_values(build_local_config(), {"access.sshKeys.alice": key})


def test_the_comment_of_an_ssh_key_is_dropped():
    config = parse_config(build_key_config(f"{HOST_KEY} Alice's laptop\r\n"))
    assert config.access.ssh_keys == {"alice": HOST_KEY}


@pytest.mark.parametrize(
    "key",
    [
        f'from="192.0.2.1" {HOST_KEY}',
        f"{HOST_KEY}\n{HOST_KEY}",
        HOST_KEY[:-4],
        HOST_KEY.replace("ssh-ed25519", "ssh-rsa"),
        CA.key,
    ],
)
def test_an_ssh_key_must_be_one_complete_public_key(key):
    assert "SSH public key" in get_error_texts(build_key_config(key))["access.sshKeys.alice"]


def test_the_production_example_reaches_the_nodes_of_its_pools():
    config = load_config(get_shared_file("examples/production/Pulumi.customized.yaml"))
    (pool,) = plan_cluster(config).of_type("kubewright:index:WorkerPool")
    node = pool.inputs["node"]
    assert node["customization"]["packages"] == ["nfs-common", "open-iscsi"]
    assert node["secretValues"].keys() == {"registryPassword"}
    assert node["sshKeys"] == {"on-call": HOST_KEY}
    exclusions = {".example.com", ".prod.internal", "10.244.0.0/16", "10.96.0.0/16", "10.0.0.0/22"}
    assert exclusions <= set(node["software"]["proxy"]["noProxy"])
