"""The console's argument parsing, with a fake machine."""

import sys
from unittest.mock import Mock

import pytest

from kubewright.local_runtime import __main__ as console


@pytest.fixture
def machine(monkeypatch):
    machine = Mock(run_interactively=Mock(return_value=7))
    monkeypatch.setattr(console, "_find_machine", {"node": machine}.__getitem__)
    return machine


def get_exit_status(monkeypatch, arguments):
    monkeypatch.setattr(sys, "argv", ["console", *arguments])
    with pytest.raises(SystemExit) as exit_info:
        console.main()
    return exit_info.value.code


@pytest.mark.parametrize(
    ("arguments", "expected_command"),
    [
        ([], ["bash"]),
        (["df", "-h"], ["df", "-h"]),
        (["--", "kubelet", "--help"], ["kubelet", "--help"]),
        (["grep", "--", "-x", "", "a b"], ["grep", "--", "-x", "", "a b"]),
    ],
)
def test_shell_passes_the_command_unchanged(machine, monkeypatch, arguments, expected_command):
    assert get_exit_status(monkeypatch, ["shell", "node", *arguments]) == 7
    machine.run_interactively.assert_called_once_with(*expected_command)


@pytest.mark.parametrize("arguments", [[], ["unknown"], ["shell"], ["power-off", "node", "extra"]])
def test_usage_error_exits_with_status_2(machine, monkeypatch, arguments):
    assert get_exit_status(monkeypatch, arguments) == 2
    assert machine.mock_calls == []
