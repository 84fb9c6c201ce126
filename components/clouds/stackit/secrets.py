"""Reads the STACKIT credentials from Pulumi config or the environment."""

from pathlib import Path

import pulumi
from pulumi import Output

from kubewright.components.credentials import Credentials

# The cloud controller manager's environment variable for each config key. If a key is unset, the
# program reads the variable of that name instead.
_REMOTE_WRITE = {
    "kubewright:stackitRemoteWriteEndpoint": "STACKIT_REMOTEWRITE_ENDPOINT",
    "kubewright:stackitRemoteWriteUser": "STACKIT_REMOTEWRITE_USER",
    "kubewright:stackitRemoteWritePassword": "STACKIT_REMOTEWRITE_PASSWORD",
}
_EMERGENCY_KEY = "kubewright:stackitEmergencyToken"
_EMERGENCY_VARIABLE = "STACKIT_LB_API_EMERGENCY_TOKEN"


def require_service_account_key(credentials: Credentials) -> Output[str]:
    """Return the key's content, not its path, since the cluster and a later destroy need it too."""
    inline_sources = ("stackit:serviceAccountKey", "STACKIT_SERVICE_ACCOUNT_KEY")
    path = credentials.get("stackit:serviceAccountKeyPath", "STACKIT_SERVICE_ACCOUNT_KEY_PATH")
    if path is None or credentials.get(*inline_sources) is not None:
        return credentials.require(*inline_sources)
    return path.apply(_read_key_file)


def _read_key_file(path: str) -> str:
    try:
        return Path(path).expanduser().read_text()
    except OSError as error:
        raise pulumi.RunError(
            f"stackit:serviceAccountKeyPath: {error.strerror}. Fix: set it to a readable key file."
        ) from None  # the OSError quotes the path, which is a secret


def get_controller_variables(
    credentials: Credentials, owner: pulumi.Resource
) -> dict[str, Output[str]]:
    """Return the cloud controller manager's optional secrets, by environment variable name."""
    variables = {
        variable: value
        for key, variable in _REMOTE_WRITE.items()
        if (value := credentials.get(key, variable)) is not None
    }
    missing = [f"{key} ({name})" for key, name in _REMOTE_WRITE.items() if name not in variables]
    if variables and missing:
        raise pulumi.RunError(
            f"{', '.join(missing)}: missing, and sending load balancer metrics needs an endpoint,"
            " a user and a password. Fix: set all three with `pulumi config set --secret`, or none."
        )
    if (token := credentials.get(_EMERGENCY_KEY, _EMERGENCY_VARIABLE)) is not None:
        pulumi.warn(
            f"{_EMERGENCY_KEY}: the cloud controller manager calls the load balancer API with this"
            " emergency token, which is never renewed. Remove it when it is no longer needed.",
            owner,
        )
        variables[_EMERGENCY_VARIABLE] = token
    return variables
