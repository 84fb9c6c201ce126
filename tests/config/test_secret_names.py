"""Fields that name a Pulumi secret."""

import pulumi
import pytest
from pydantic import ValidationError

from kubewright.components.credentials import Credentials
from kubewright.config.model import Model
from kubewright.config.secrets import SecretName, find_secret_keys
from kubewright.stacks.plan import SECRET, plan_program


class Login(Model):
    user: str = "ci"
    password_secret: SecretName | None = None


class Settings(Model):
    logins: dict[str, Login] = {}
    tokens: tuple[SecretName, ...] = ()


def build_settings():
    logins = {"a": {"passwordSecret": "first"}, "b": {}}
    return Settings.model_validate({"logins": logins, "tokens": ["first", "second"]})


def test_each_secret_is_listed_with_its_first_reference():
    assert find_secret_keys(build_settings()) == {
        "kubewright:first": "logins.a.passwordSecret",
        "kubewright:second": "tokens[1]",
    }


@pytest.mark.parametrize("name", ["", "kubewright:token", "p@ss word", "cluster"])
def test_invalid_name_is_rejected(name):
    with pytest.raises(ValidationError):
        Login(password_secret=name)


def test_missing_and_unencrypted_secrets_are_reported_together():
    def program():
        pulumi.runtime.set_all_config({"kubewright:first": "hunter2"}, [])
        Credentials().validate_named_secrets(build_settings())

    with pytest.raises(pulumi.RunError) as error:
        plan_program(program, require_credentials=True)
    unencrypted, missing = str(error.value).splitlines()
    assert unencrypted.startswith("logins.a.passwordSecret: kubewright:first is stored in plain")
    assert missing.startswith("tokens[1]: the secret kubewright:second is not set")
    assert "hunter2" not in unencrypted


def test_secrets_come_from_the_config_or_the_program():
    def program():
        credentials = Credentials({"kubewright:second": "explicit"})
        credentials.validate_named_secrets(build_settings())
        for name in ("first", "second"):
            pulumi.export(name, credentials.require_named_secret(name))

    plan = plan_program(program, {"kubewright:first": "configured"}, require_credentials=True)
    assert plan.outputs == {"first": SECRET, "second": SECRET}
