"""Creates certificate authorities (CAs) and issues certificates."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_CLOCK_SKEW = timedelta(hours=1)
_CA_LIFETIME = timedelta(days=20 * 365)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class KeyPair:
    """A certificate or public key, and its private key, in PEM format."""

    certificate: str
    key: str

    @property
    def expires(self) -> datetime:
        return x509.load_pem_x509_certificate(self.certificate.encode()).not_valid_after_utc


def _serialize_private_key(key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) -> str:
    key_format = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(_PEM, key_format, serialization.NoEncryption()).decode()


def _create_certificate_builder(
    key: ec.EllipticCurvePublicKey, subject: x509.Name, lifetime: timedelta, is_ca: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(True, False, False, False, False, is_ca, False, False, False)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _build_distinguished_name(common_name: str, groups: Sequence[str] = ()) -> x509.Name:
    # With a long node name, `common_name` exceeds X.509's limit of 64 characters. Go accepts that.
    name = x509.NameAttribute(NameOID.COMMON_NAME, common_name, _validate=False)
    return x509.Name([*(x509.NameAttribute(NameOID.ORGANIZATION_NAME, g) for g in groups), name])


def _build_alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def create_ca(common_name: str) -> KeyPair:
    key, name = ec.generate_private_key(ec.SECP256R1()), _build_distinguished_name(common_name)
    signed = (
        _create_certificate_builder(key.public_key(), name, _CA_LIFETIME, True)
        .issuer_name(name)
        .sign(key, hashes.SHA256())
    )
    return KeyPair(signed.public_bytes(_PEM).decode(), _serialize_private_key(key))


def create_signing_key() -> KeyPair:
    """The service account token key. RSA, because some clouds' identity federation requires it."""
    key = rsa.generate_private_key(65537, 2048)
    public = key.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return KeyPair(public.decode(), _serialize_private_key(key))


def compute_key_id(public_key: str) -> str:
    """The `kid` in the header of a service account token that the key has signed."""
    der = serialization.load_pem_public_key(public_key.encode()).public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return base64.urlsafe_b64encode(hashlib.sha256(der).digest()).decode().rstrip("=")


def _sign_certificate(issuer: KeyPair, builder: x509.CertificateBuilder) -> str:
    """If `issuer.certificate` is a bundle, its first certificate is the CA's."""
    ca = x509.load_pem_x509_certificate(issuer.certificate.encode())
    ca_key = serialization.load_pem_private_key(issuer.key.encode(), None)
    assert isinstance(ca_key, ec.EllipticCurvePrivateKey)
    authority_key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    builder = builder.issuer_name(ca.subject).add_extension(authority_key_id, critical=False)
    return builder.sign(ca_key, hashes.SHA256()).public_bytes(_PEM).decode()


def cross_sign(issuer: KeyPair, ca_certificate: str) -> str:
    """An intermediate certificate from `issuer`, with the name and key of `ca_certificate`."""
    ca = x509.load_pem_x509_certificate(ca_certificate.encode())
    public_key = ca.public_key()
    assert isinstance(public_key, ec.EllipticCurvePublicKey)
    builder = _create_certificate_builder(public_key, ca.subject, _CA_LIFETIME, True)
    return _sign_certificate(issuer, builder)


def issue_certificate(
    issuer: KeyPair,
    common_name: str,
    lifetime: timedelta,
    *,
    groups: Sequence[str] = (),
    subject_alternative_names: Sequence[str] = (),
) -> KeyPair:
    """Issue a client certificate. With `subject_alternative_names`, it is a server's too."""
    key = ec.generate_private_key(ec.SECP256R1())
    builder = _create_certificate_builder(
        key.public_key(), _build_distinguished_name(common_name, groups), lifetime, False
    )
    purposes = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if subject_alternative_names:
        purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
        alternatives = x509.SubjectAlternativeName(
            map(_build_alternative_name, dict.fromkeys(subject_alternative_names))
        )
        builder = builder.add_extension(alternatives, critical=False)
    builder = builder.add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
    return KeyPair(_sign_certificate(issuer, builder), _serialize_private_key(key))
