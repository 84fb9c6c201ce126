"""SSH keys, derived from one seed so that Pulumi state needs no key pair per machine."""

import base64
import functools
import hmac
import textwrap

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

_CHECK_BYTES = slice(98, 106)  # the two checkint fields of an unencrypted OpenSSH Ed25519 key


class SshKey:
    """An Ed25519 key. No `purpose` string may change: running machines use the derived keys."""

    def __init__(self, seed: str, purpose: str) -> None:
        secret = hmac.digest(seed.encode(), purpose.encode(), "sha256")
        self._key = Ed25519PrivateKey.from_private_bytes(secret)

    @property
    def public(self) -> str:
        return self._key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()

    @property
    def private(self) -> str:
        """In OpenSSH format, with the random check bytes zeroed so that user data is stable."""
        pem = self._key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
        header, *lines, footer = pem.splitlines()
        blob = bytearray(base64.b64decode("".join(lines)))
        blob[_CHECK_BYTES] = bytes(8)
        return "\n".join([header, *textwrap.wrap(base64.b64encode(blob).decode(), 70), footer, ""])


@functools.lru_cache(maxsize=1)
def derive_client_key(seed: str) -> SshKey:
    return SshKey(seed, "client")


def derive_bootstrap_host_key(seed: str, machine: str) -> SshKey:
    """This key is exposed in user data, so it is rotated on the first connection."""
    return SshKey(seed, f"bootstrap/{machine}")


def derive_host_key(seed: str, machine: str, instance: str) -> SshKey:
    return SshKey(seed, f"host/{machine}/{instance}")
