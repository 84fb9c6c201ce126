"""What the install step fetches for each role, and in which order. Downloads and ctr are fakes."""

import pytest

from tests.install.script import run_script

FAKES = """
VERSION=1.36.3
require_supported_cgroups() { :; }
install_packages() { :; }
install_runtime() { :; }
run_with_timeout() { "${@:2}"; }
ctr() { cat "$BUNDLE_DIR/images" 2>/dev/null || true; }
pull_image() { echo "$1" >>"$BUNDLE_DIR/images"; }
download_and_verify() {
  echo "$2" >>"$BUNDLE_DIR/downloads"
  echo 'printf "registry.k8s.io/%s\\n" kube-proxy:v1.36.3 etcd:3 coredns:1 pause:9' >"$2"
}
"""
WORKER_IMAGES = ["kube-proxy:v1.36.3", "pause:3.10.1"]


def install(directory, role, fakes=""):
    """Returns all programs and images that have been fetched into `directory`."""
    result = run_script(directory, f"ROLE={role}; step_install_software", FAKES + fakes)
    assert result.returncode == 0, result.stderr
    programs, images = (
        sorted((directory / name).read_text().replace("registry.k8s.io/", "").split())
        for name in ("downloads", "images")
    )
    assert sorted(p.name for p in (directory / "software/kubernetes-1.36.3").iterdir()) == programs
    return programs, images


def test_a_worker_that_becomes_a_control_plane_node_fetches_only_the_difference(tmp_path):
    assert install(tmp_path, "worker") == (["kubeadm", "kubelet"], WORKER_IMAGES)
    components = ("apiserver", "controller-manager", "scheduler")
    images = ["coredns:1", "etcd:3", *(f"kube-{name}:v1.36.3" for name in components)]
    expected = (["kubeadm", "kubectl", "kubelet"], sorted(images + WORKER_IMAGES))
    assert install(tmp_path, "control-plane") == expected
    assert install(tmp_path, "control-plane") == expected


@pytest.mark.parametrize("path", ["custom/commands/000", "custom/secret.name"])
def test_a_worker_with_commands_or_secret_files_gets_kubectl(tmp_path, path):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).touch()
    assert install(tmp_path, "worker") == (["kubeadm", "kubectl", "kubelet"], WORKER_IMAGES)


def test_images_are_pulled_while_the_programs_download(tmp_path):
    download_after_pull = """
    eval "original_$(declare -f download_and_verify)"
    download_and_verify() {
      until grep -sq kube-apiserver "$BUNDLE_DIR/images"; do command sleep 0.05; done
      original_download_and_verify "$@"
    }"""
    assert "etcd:3" in install(tmp_path, "control-plane", download_after_pull)[1]


@pytest.mark.parametrize("function", ["install_runtime", "pull_image", "download_and_verify"])
def test_a_failure_in_any_concurrent_part_fails_the_step(tmp_path, function):
    failing_fake = f"{function}() {{ echo broken >&2; false; }}"
    result = run_script(tmp_path, "ROLE=worker; step_install_software", FAKES + failing_fake)
    assert result.returncode == 1
    assert "broken" in result.stderr
