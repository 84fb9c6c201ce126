import itertools
import os
from unittest import mock

import pulumi
import pytest

from kubewright.components.clouds.stackit import secrets
from kubewright.components.credentials import Credentials
from kubewright.stacks.plan import plan_program

REMOTE_WRITE = [f"STACKIT_REMOTEWRITE_{part}" for part in ("ENDPOINT", "USER", "PASSWORD")]
EMERGENCY = "STACKIT_LB_API_EMERGENCY_TOKEN"


def resolve_secret(read_secret, environment):
    """Return what `read_secret` resolves to in a program with only `environment` set."""
    values = []

    def program():
        pulumi.export(
            "value", pulumi.Output.from_input(read_secret(Credentials())).apply(values.append)
        )

    with mock.patch.dict(os.environ, environment, clear=True):
        plan_program(program, require_credentials=True)
    return values[0]


def resolve_controller_variables(environment):
    return resolve_secret(
        lambda credentials: secrets.get_controller_variables(credentials, None), environment
    )


@pytest.mark.parametrize("set_variables", [[], REMOTE_WRITE])
def test_remote_write_takes_all_three_values_or_none(set_variables):
    environment = {name: name.lower() for name in set_variables}
    assert resolve_controller_variables(environment) == environment


@pytest.mark.parametrize(
    "set_variables",
    [*itertools.combinations(REMOTE_WRITE, 1), *itertools.combinations(REMOTE_WRITE, 2)],
)
def test_the_missing_remote_write_values_are_named(set_variables):
    with pytest.raises(pulumi.RunError) as raised:
        resolve_controller_variables(
            dict.fromkeys(REMOTE_WRITE, "") | dict.fromkeys(set_variables, "set")
        )
    assert {name for name in REMOTE_WRITE if name not in str(raised.value)} == {*set_variables}


def test_the_emergency_token_comes_with_a_warning():
    with mock.patch("pulumi.warn") as warn:
        assert resolve_controller_variables({EMERGENCY: "marker"}) == {EMERGENCY: "marker"}
    assert "emergency token" in warn.call_args.args[0]
    assert "marker" not in warn.call_args.args[0]


def test_the_key_may_be_given_as_a_file(tmp_path):
    (file := tmp_path / "key.json").write_text("from the file")
    by_path = {"STACKIT_SERVICE_ACCOUNT_KEY_PATH": str(file)}
    assert resolve_secret(secrets.require_service_account_key, by_path) == "from the file"
    both = by_path | {"STACKIT_SERVICE_ACCOUNT_KEY": "inline"}
    assert resolve_secret(secrets.require_service_account_key, both) == "inline"
    file.unlink()
    with pytest.raises(pulumi.RunError, match="serviceAccountKeyPath: No such file"):
        resolve_secret(secrets.require_service_account_key, by_path)
    with pytest.raises(pulumi.RunError, match="stackit:serviceAccountKey: this secret is required"):
        resolve_secret(secrets.require_service_account_key, {})
