"""Creates the keys of a new cluster, and those of a rotation."""

import base64
import secrets

from kubewright.core import x509
from kubewright.kubeadm.key_history import KeyGenerations, KeySet

_CA_COMMON_NAMES = {"ca": "kubernetes", "etcd_ca": "etcd-ca", "front_proxy_ca": "front-proxy-ca"}


def create_key_set(generations: KeyGenerations, previous: KeySet | None) -> KeySet:
    """Keeps each key of `previous` whose counter is unchanged."""
    values = dict(previous or {}) | {"generations": generations}
    raised = generations.list_raised(previous.generations) if previous else dict(generations)
    if "certificate_authority" in raised:
        # The node scripts identify a certificate's issuer by its name.
        suffix = f"-{generations.certificate_authority}" if previous else ""
        for field_prefix, common_name in _CA_COMMON_NAMES.items():
            ca = x509.create_ca(common_name + suffix)
            values |= {f"{field_prefix}_certificate": ca.certificate, f"{field_prefix}_key": ca.key}
        if previous:
            old_ca = x509.KeyPair(previous.ca_certificate, previous.ca_key)
            values["cross_certificate"] = x509.cross_sign(old_ca, str(values["ca_certificate"]))
    if "service_account_key" in raised:
        signing_key = x509.create_signing_key()
        values["service_account_public_key"] = signing_key.certificate
        values["service_account_key"] = signing_key.key
    if "encryption_key" in raised:
        values["encryption_key"] = base64.b64encode(secrets.token_bytes(32)).decode()
    return KeySet.model_validate(values)
