"""Service account tokens stay valid when `service-account-issuer` changes."""

import base64
import contextlib
import json

import pytest

from kubewright import parse_config
from kubewright.core import x509
from kubewright.core.errors import OperationError
from kubewright.provider.pki import Pki, PkiInputs
from kubewright.stacks.plan import plan_cluster
from tests.config.kubeadm import render_api_server_flags
from tests.config.samples import build_local_config
from tests.harness.api_server import run_api_server

DEFAULT_ISSUER = "https://kubernetes.default.svc.cluster.local"
# Both sort after the default issuer, so a kubeadm that sorts values would put that one first.
ISSUER_A, ISSUER_B = "https://oidc.example.com", "https://tokens.example.com"


def decode_issuer(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["iss"]


def is_authenticated(server, token):
    review = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenReview",
        "spec": {"token": token},
    }
    response = server.kubectl("create", "-f-", "-ojson", stdin=json.dumps(review))
    return json.loads(response)["status"].get("authenticated", False)


def test_tokens_of_earlier_issuers_stay_valid(tmp_path):
    key_file = tmp_path / "sa.key"
    key_file.write_text(x509.create_signing_key().key)
    key_flags = dict.fromkeys(
        ("service-account-key-file", "service-account-signing-key-file"), key_file
    )

    @contextlib.contextmanager
    def start_server(step, arguments):
        rendered = render_api_server_flags(
            build_local_config({"kubernetes.apiServerArgs": arguments}), tmp_path / step
        )
        names = rendered.keys() & {"service-account-issuer", "api-audiences"}
        with run_api_server(
            tmp_path, key_flags | {name: rendered[name] for name in names}
        ) as server:
            yield server

    with start_server("default", {}) as server:
        server.kubectl("create", "serviceaccount", "app")
        default_token = server.kubectl("create", "token", "app")

    with start_server("a", {"service-account-issuer": ISSUER_A}) as server:
        assert is_authenticated(server, default_token)
        token_a = server.kubectl("create", "token", "app")
        assert decode_issuer(token_a) == ISSUER_A

    arguments = {"service-account-issuer": [ISSUER_B, ISSUER_A], "api-audiences": "vault"}
    with start_server("b", arguments) as server:
        assert is_authenticated(server, default_token)
        assert is_authenticated(server, token_a)
        token_b = server.kubectl("create", "token", "app")
        assert decode_issuer(token_b) == ISSUER_B

    with start_server("back", {"service-account-issuer": [DEFAULT_ISSUER, ISSUER_B]}) as server:
        assert is_authenticated(server, token_b)
        assert not is_authenticated(server, token_a)
        assert decode_issuer(server.kubectl("create", "token", "app")) == DEFAULT_ISSUER


def check_issuer_change(previous, desired):
    def plan_pki_inputs(issuers):
        arguments = {"service-account-issuer": issuers} if issuers else {}
        plan = plan_cluster(
            parse_config(build_local_config({"kubernetes.apiServerArgs": arguments}))
        )
        [pki] = [r for r in plan.resources if r.type == "kubewright:index:Pki"]
        return PkiInputs.model_validate(pki.inputs)

    Pki(None).check(plan_pki_inputs(desired), plan_pki_inputs(previous))


@pytest.mark.parametrize(
    ("desired", "expected"), [(ISSUER_B, [ISSUER_B, ISSUER_A]), (None, [DEFAULT_ISSUER, ISSUER_A])]
)
def test_dropping_the_signing_issuer_is_rejected_with_a_fix_that_works(desired, expected):
    with pytest.raises(OperationError) as raised:
        check_issuer_change(ISSUER_A, desired)
    assert f"set it to [{', '.join(expected)}]" in str(raised.value)
    check_issuer_change(ISSUER_A, expected)
    check_issuer_change(expected, desired)


def test_a_custom_issuer_can_replace_the_default():
    check_issuer_change(None, ISSUER_A)
