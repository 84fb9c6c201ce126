"""A certificate stored in Pulumi state, which `pulumi up` renews before it expires."""

from pydantic import Field

from kubewright.core.properties import PropertyModel
from kubewright.core.renewal import DEFAULT_LIFETIME, is_renewal_due
from kubewright.provider.resource import Resource, State
lazy from kubewright.core import x509


class CertificateInputs(PropertyModel):
    ca_certificate: str
    ca_key: str
    common_name: str
    groups: list[str] = []
    # If empty, the certificate is for client authentication only.
    subject_alternative_names: list[str] = Field(default=[], alias="names")


class CertificateOutputs(PropertyModel):
    certificate: str
    key: str
    expires: str


class Certificate(Resource[CertificateInputs, CertificateOutputs]):
    inputs, outputs = CertificateInputs, CertificateOutputs
    computed_outputs = ("certificate", "key", "expires")
    secret_outputs = ("key",)

    def get_drift_reason(self, state: State[CertificateInputs, CertificateOutputs]) -> str | None:
        expires = state.outputs.expires
        return (
            f"Renew the certificate, which expires at {expires}."
            if is_renewal_due(expires)
            else None
        )

    async def create(self, new: CertificateInputs) -> CertificateOutputs:
        issuer = x509.KeyPair(new.ca_certificate, new.ca_key)
        key_pair = x509.issue_certificate(
            issuer,
            new.common_name,
            DEFAULT_LIFETIME,
            groups=new.groups,
            subject_alternative_names=new.subject_alternative_names,
        )
        return CertificateOutputs(
            certificate=key_pair.certificate, key=key_pair.key, expires=key_pair.expires.isoformat()
        )
