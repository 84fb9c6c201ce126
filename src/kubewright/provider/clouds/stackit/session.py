"""Authentication, retries and error translation for the STACKIT SDKs."""

import contextlib
from collections.abc import Iterator

import requests
from pydantic import ValidationError
from requests.adapters import HTTPAdapter
from stackit.core.auth_methods.key_auth import KeyAuth, ServiceAccountKey
from stackit.core.configuration import Configuration
from urllib3.util import Retry

from kubewright.core.errors import OperationError

REQUEST_TIMEOUT_SECONDS = 60.0
_RETRY = Retry(
    total=5, backoff_factor=1, status_forcelist=(429, 502, 503, 504), raise_on_status=False
)


def _parse_key(key: str) -> ServiceAccountKey:
    # The ValidationError is not chained, because it would quote the key.
    with contextlib.suppress(ValidationError):
        if (parsed := ServiceAccountKey.model_validate_json(key)).credentials.private_key:
            return parsed
    raise OperationError(
        "stackit:serviceAccountKey: must be a service account key in JSON that includes the private"
        " key. Fix: let STACKIT generate the key pair, and store the downloaded key file."
    )


@contextlib.contextmanager
def open_session(key: str, url: str, api_error: type[Exception]) -> Iterator[Configuration]:
    """Yield a client configuration for `url`. `api_error` is that SDK's HTTP error type."""
    try:
        with (
            contextlib.closing(KeyAuth(_parse_key(key), Configuration().token_endpoint)) as auth,
            requests.Session() as http,
        ):
            for scheme in ("https://", "http://"):
                http.mount(scheme, HTTPAdapter(max_retries=_RETRY))
            yield Configuration(custom_auth=auth, custom_endpoint=url, custom_http_session=http)
    except (api_error, requests.RequestException) as error:
        raise OperationError(
            f"A STACKIT API request failed: {error.__cause__ or error}\nFix: check cloud.projectId"
            " and cloud.region, and that stackit:serviceAccountKey is valid and has a role in the"
            " project."
        ) from error
