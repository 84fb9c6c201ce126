"""A Secret for credentials, with a pod annotation that restarts its consumers on a change."""

import hmac
import json
from collections.abc import Mapping

import pulumi
from pulumi import Input, Output

from kubewright.components import kubernetes
from kubewright.components.addons.destination import InstallContext
from kubewright.core.manifests import KUBE_SYSTEM_NAMESPACE, build_manifest

DIGEST_ANNOTATION = "kubewright.io/credentials"


def compute_keyed_digest(key: str, data: Mapping[str, str]) -> str:
    """An HMAC, because anyone who can list pods reads it and could brute-force a plain hash."""
    message = json.dumps([DIGEST_ANNOTATION, data], sort_keys=True)
    return hmac.new(key.encode(), message.encode(), "sha256").hexdigest()[:32]


class CredentialsSecret:
    """The Secret `secret_name`. Consumers depend on `resource` and add `annotations` to their pods.

    Controllers read credentials only at startup, so a new value must also change the pod template.
    """

    def __init__(
        self,
        name: str,
        context: InstallContext,
        secret_name: str,
        data: Mapping[str, Input[str]],
        *,
        namespace: str = KUBE_SYSTEM_NAMESPACE,
    ) -> None:
        self.name = secret_name
        self.resource = kubernetes.declare_manifest(
            f"{name}-{secret_name}",
            build_manifest("Secret", secret_name, namespace, stringData=Output.secret(dict(data))),
            context.opts.merge(pulumi.ResourceOptions(delete_before_replace=True)),
        )
        digest = Output.all(context.digest_key, dict(data)).apply(
            lambda values: compute_keyed_digest(*values)
        )
        self.annotations: dict[str, Input[str]] = {DIGEST_ANNOTATION: Output.unsecret(digest)}
