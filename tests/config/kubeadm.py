"""Runs the real kubeadm offline on the documents that a config renders."""

import io
import os
import subprocess
import tarfile

import yaml

from kubewright.kubeadm import bundles, documents
from tests.lifecycle.support import build_control_plane_inputs


def run_kubeadm_phase(config, directory, *arguments):
    """Returns standard output. Files that a dry run writes are below `directory`."""
    inputs = build_control_plane_inputs(config)
    bundle = bundles.build_control_plane_bundle(
        inputs.cluster, inputs.node, inputs.secrets, inputs.machines[0]
    )
    patches = f"{directory}/root{documents.PATCH_DIRECTORY}"
    bundle["kubeadm.yaml"] = bundle["kubeadm.yaml"].replace(documents.PATCH_DIRECTORY, patches)
    # control_plane.sh installs these patches.
    for path in [path for path in bundle if path.startswith("default-flags/")]:
        bundle[path.replace("default-flags", f"root{documents.PATCH_DIRECTORY}")] = bundle[path]
    with tarfile.open(fileobj=io.BytesIO(bundles.create_archive(bundle))) as archive:
        archive.extractall(directory, filter="data")
    result = subprocess.run(
        ["kubeadm", "init", "phase", *arguments, "--config=kubeadm.yaml", "--dry-run"],
        cwd=directory,
        env=os.environ | {"KUBEADM_INIT_DRYRUN_DIR": str(directory)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def render_api_server_flags(config, directory):
    """By flag, its values in the static pod, with variables expanded as by the kubelet."""
    run_kubeadm_phase(config, directory, "control-plane", "apiserver")
    [manifest] = [f for f in directory.rglob("kube-apiserver.yaml") if f.parent.name != "patches"]
    [container] = yaml.safe_load(manifest.read_text())["spec"]["containers"]
    variables = {f"$({item['name']})": item["value"] for item in container.get("env", ())}
    flags = {}
    for argument in container["command"][1:]:
        name, _, value = argument.removeprefix("--").partition("=")
        flags.setdefault(name, []).append(variables.get(value, value))
    return flags
