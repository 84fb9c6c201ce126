"""The log that a node step reports for a control plane component that keeps crashing."""

import os

from tests.install.script import build_namespace_prefix, run_script


def test_the_empty_log_of_a_starting_container_is_skipped(tmp_path):
    directory = tmp_path / "log/pods/kube-system_kube-apiserver-cp1_uid/kube-apiserver"
    directory.mkdir(parents=True)
    for index, message in enumerate(["an earlier message", "Error: unknown flag: --typo", ""]):
        file = directory / f"{index}.log"
        file.write_text(message and f"2027-01-01T00:00:00Z stderr F {message}\n")
        os.utime(file, (index, index))
    commands = "mount --bind log /var/log; get_component_log kube-apiserver"
    result = run_script(tmp_path, commands, "", build_namespace_prefix(tmp_path / "root"))
    assert result.stdout == b"Error: unknown flag: --typo\n", result.stderr
