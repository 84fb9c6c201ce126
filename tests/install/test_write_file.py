"""Steps that write a file from standard input can be repeated with the Rust coreutils."""

import stat

import pytest

from tests.install.script import build_namespace_prefix, run_script

# A fake of one defect of uutils' `install`, which Ubuntu 26.04 ships: if the destination exists, it
# canonicalizes the source, and that fails for a pipe. It otherwise runs the host's `install`.
# https://github.com/uutils/coreutils/issues/12407
FAKES = """
install() {
  if (($# > 2)) && [ -p "${*: -2:1}" ] && [ -e "${*: -1}" ]; then
    echo "install: No such file or directory" >&2
    return 1
  fi
  command install "$@"
}
nft() { :; }
"""


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("step_allow_peers {}", "etc/kubewright/firewall.d/20-etcd.nft"),
        ("echo {} | install_kubelet_certificate", "var/lib/kubelet/pki/kubelet-client-first.pem"),
    ],
    ids=["etcd firewall rules", "kubelet certificate"],
)
def test_an_existing_file_is_replaced_with_mode_0600(tmp_path, command, path):
    prefix = build_namespace_prefix(tmp_path / "root")
    for value in ("192.0.2.1", "192.0.2.2"):
        result = run_script(tmp_path, command.format(value), FAKES, prefix)
        assert result.returncode == 0, result.stderr
    file = tmp_path / "root" / path
    assert "192.0.2.2" in file.read_text()
    assert "192.0.2.1" not in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
