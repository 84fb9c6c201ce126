"""The operating system settings of nodes: the `node` key of the cluster and of each node group."""

import re
from typing import Annotated, Any, Self
lazy import ssl

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from kubewright.config.model import Model
from kubewright.config.node_values import FilePath, Package, SysctlName
from kubewright.config.scalars import (
    SingleLineString,
    String,
    create_field_error,
    create_pattern_validator,
)
from kubewright.config.secrets import SecretName

MAX_FILE_CHARACTERS = 2**18
_PEM_CERTIFICATE = r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----"


def _parse_mode(value: Any) -> str:
    """YAML reads 0644 as the integer 420, which cannot be told from the mode 420."""
    if not isinstance(value, str) or not re.fullmatch("0?[0-7]{3}", value):
        raise create_field_error(
            "must be three octal digits, as a string", 'put it in quotes, like "0644"'
        )
    return value.zfill(4)


def split_certificates(pem: str) -> list[str]:
    return ["\n".join(block.splitlines()) + "\n" for block in re.findall(_PEM_CERTIFICATE, pem)]


def _validate_certificates(pem: str) -> str:
    """Text around the certificates is dropped, since CA bundles have comments."""
    if "PRIVATE KEY" in pem:
        raise create_field_error("contains a private key", "keep only the CA's certificate")
    certificates = "".join(split_certificates(pem))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except (ssl.SSLError, ValueError) as error:
        raise create_field_error(
            "must be one or more PEM certificates", "paste them as a YAML block, after `|`"
        ) from error
    return certificates


KernelModule = Annotated[
    String,
    create_pattern_validator(
        r"\w[-\w]*", "must be the name of one kernel module", "write a list like [iscsi_tcp]"
    ),
]
ProxyUrl = Annotated[
    String,
    create_pattern_validator(
        r"https?://[-\w.]+(:\d+)?/?",
        "must be an http or https URL with no path and no credentials",
        "write it like http://proxy.example.com:3128",
    ),
]
ProxyExclusion = Annotated[
    String,
    AfterValidator(lambda value: value.removeprefix("*")),
    create_pattern_validator(
        r"\.?\w[-\w.]*(/\d{1,2})?",
        "must be one host name, domain suffix, address or CIDR",
        "write a list like [.example.com, 192.0.2.0/24]",
    ),
]
RegistryHost = Annotated[
    String,
    AfterValidator(str.lower),
    create_pattern_validator(
        r"[a-z0-9][-a-z0-9.]*(:\d+)?(/[-\w.]+)*",
        "must be a registry's host name, with no scheme",
        "write it like registry.example.com or ghcr.io/my-team",
    ),
]
Username = Annotated[
    String,
    create_pattern_validator(
        r"[^:\r\n]+", "must be a single line with no colon", "write only the user name"
    ),
]
Command = Annotated[
    String, create_pattern_validator(r"(?s).+", "must not be empty", "write a command or remove it")
]
FileContent = Annotated[
    str, StringConstraints(strip_whitespace=False, max_length=MAX_FILE_CHARACTERS)
]


class NodeFile(Model):
    content: FileContent | None = Field(default=None, description="The file's text.")
    content_secret: SecretName | None = Field(
        default=None, description="The Pulumi secret that holds the text, instead of `content`."
    )
    mode: Annotated[str, BeforeValidator(_parse_mode)] | None = Field(
        default=None, description='In quotes. "0644" by default, or "0600" for a secret.'
    )

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.content is None) == (self.content_secret is None):
            raise create_field_error(
                "requires exactly one of content and contentSecret",
                'set one; write content: "" for an empty file',
            )
        return self

    @property
    def effective_mode(self) -> str:
        return self.mode or ("0600" if self.content_secret else "0644")


class Proxy(Model):
    http_proxy: ProxyUrl | None = Field(
        default=None, description="The proxy for http URLs. `httpsProxy` by default."
    )
    https_proxy: ProxyUrl | None = Field(
        default=None, description="The proxy for https URLs. `httpProxy` by default."
    )
    no_proxy: tuple[ProxyExclusion, ...] = Field(
        default=(),
        description="Hosts, domain suffixes and CIDRs to reach directly, besides the cluster.",
    )


class RegistryLogin(Model):
    username: Username = Field(description="The user name.")
    password_secret: SecretName = Field(
        description="The Pulumi secret that holds the password or token."
    )


class Node(Model):
    packages: tuple[Package, ...] = Field(default=(), description="apt packages to install.")
    kernel_modules: tuple[KernelModule, ...] = Field(
        default=(), description="Kernel modules to load, now and at each boot."
    )
    sysctls: dict[SysctlName, SingleLineString] = Field(
        default={}, description="Kernel parameters to set, now and at each boot."
    )
    files: dict[FilePath, NodeFile] = Field(
        default={}, description="Files to write, by absolute path. They belong to root."
    )
    commands: tuple[Command, ...] = Field(
        default=(),
        description="Run by bash as root, last, and again after each change to the node's `node`.",
    )
    trusted_certificates: tuple[Annotated[String, AfterValidator(_validate_certificates)], ...] = (
        Field(default=(), description="CA certificates in PEM form, added to the system's.")
    )
    proxy: Proxy = Field(
        default_factory=Proxy, description="The proxy for downloads, apt and containerd."
    )
    registries: dict[RegistryHost, RegistryLogin] = Field(
        default={}, description="The credentials with which pods' images are pulled, by registry."
    )

    def merge(self, overrides: Node) -> Node:
        """Lists are joined, and an entry of a mapping in `overrides` replaces this one's."""

        def join(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(first + second))

        has_own_proxy = overrides.proxy.http_proxy or overrides.proxy.https_proxy
        return Node.model_construct(
            packages=join(self.packages, overrides.packages),
            kernel_modules=join(self.kernel_modules, overrides.kernel_modules),
            sysctls=self.sysctls | overrides.sysctls,
            files=self.files | overrides.files,
            commands=self.commands + overrides.commands,
            trusted_certificates=join(self.trusted_certificates, overrides.trusted_certificates),
            proxy=(overrides if has_own_proxy else self).proxy.model_copy(
                update={"no_proxy": join(self.proxy.no_proxy, overrides.proxy.no_proxy)}
            ),
            registries=self.registries | overrides.registries,
        )

    @property
    def secret_names(self) -> list[str]:
        names = {file.content_secret for file in self.files.values()}
        names.update(login.password_secret for login in self.registries.values())
        return sorted(filter(None, names))
