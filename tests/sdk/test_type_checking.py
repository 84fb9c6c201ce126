"""mypy rejects a misspelt input or output in the components, for each kind of resource class."""

import subprocess
import sys

import pytest

from tests.environment import ROOT

# By module: a fragment of its source that ends in the name of an input or an output.
INPUTS = {
    "clouds/hetzner/machines": " server_type",
    "clouds/gcp/machines": " boot_disk",
    "addons/helm": " max_history",
    "control_plane": " previous_machines",
}
OUTPUTS = {
    "clouds/hetzner/machines": "server.ipv4_address",
    "clouds/gcp/machines": "instance.instance_id",
    "addons/helm": "release.status",
    "control_plane": "resource.certificates_expire",
}


@pytest.mark.parametrize("fragments", [INPUTS, OUTPUTS], ids=["inputs", "outputs"])
def test_mypy_reports_each_misspelt_name(fragments, tmp_path):
    command, expected_errors = [sys.executable, "-m", "mypy"], []
    for index, (module, fragment) in enumerate(fragments.items()):
        path = f"src/kubewright/components/{module}.py"
        # No component reads an output of a Helm release, so one such read is added.
        source = (ROOT / path).read_text().replace("[release]", "[release.status]")
        assert fragment in source
        shadow_file = tmp_path / f"{index}.py"
        shadow_file.write_text(source.replace(fragment, f"{fragment}_typo", 1))
        command += ["--shadow-file", path, shadow_file]
        expected_errors.append((path, f'"{fragment.strip().rpartition(".")[2]}_typo"'))

    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    for path, name in expected_errors:
        assert any(line.startswith(path) and name in line for line in lines), (name, lines)
