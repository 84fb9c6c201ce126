"""The temporary namespace of one verification, and the objects in it."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kubewright.core import manifests
from kubewright.core.manifests import Manifest
from kubewright.lifecycle.api import ApiClient, KubernetesObject
from kubewright.lifecycle.verification.options import ClusterProfile, Timeouts
from kubewright.lifecycle.verification.sampling import DEFAULT_IMAGE

NAMESPACE_PREFIX = "kubewright-verify-"
NAMESPACE_LABEL = "kubewright.io/verify"
HEARTBEAT_ANNOTATION = "kubewright.io/heartbeat"
SERVER_PORT = 8080
SERVER_LABELS = manifests.build_app_labels("server")
_SERVICE_ACCOUNT = "verify"  # `default` is created asynchronously, and pods are rejected until then
_POD_LIFETIME_SECONDS = 3600  # so that the pods of a killed run do not block a scale-down forever


@dataclass
class Workspace:
    client: ApiClient
    profile: ClusterProfile
    timeouts: Timeouts
    image: str = DEFAULT_IMAGE
    namespace: str = field(default_factory=lambda: NAMESPACE_PREFIX + secrets.token_hex(4))

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}"

    def build_heartbeat(self) -> Manifest:
        """Uses the API server's clock, which all clients share."""
        return {"annotations": {HEARTBEAT_ANNOTATION: self.client.server_time.isoformat()}}

    async def create_namespace(self) -> None:
        labels = {NAMESPACE_LABEL: "true", "pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"labels": labels, **self.build_heartbeat()}
        await self.create(
            manifests.build_manifest("Namespace", self.namespace, None, meta=metadata)
        )
        await self.create(
            manifests.build_manifest("ServiceAccount", _SERVICE_ACCOUNT, self.namespace)
        )

    async def create(self, item: Manifest) -> KubernetesObject:
        """A conflict means that an earlier attempt succeeded, and its response was lost."""
        created: KubernetesObject = await self.client.request_ignoring_status(
            409, "POST", manifests.get_collection_path(item), item
        ) or await self.client.request("GET", manifests.get_object_path(item))
        return created

    async def list_events(self, name: str) -> list[KubernetesObject]:
        """The events of the object `name`, oldest first."""
        events = await self.client.list_items(
            f"{self.path}/events?fieldSelector=involvedObject.name%3D{name}"
        )
        return sorted(events, key=lambda event: event.get("lastTimestamp") or "")

    async def get_last_warning(self, name: str) -> KubernetesObject:
        warnings = [item for item in await self.list_events(name) if item.get("type") == "Warning"]
        return warnings[-1] if warnings else {}

    def build_service(self, name: str, service_type: str, **metadata: object) -> Manifest:
        spec = {
            "type": service_type,
            "selector": SERVER_LABELS,
            "ports": [{"port": 80, "targetPort": SERVER_PORT}],
        }
        return manifests.build_manifest("Service", name, self.namespace, meta=metadata, spec=spec)

    def build_pod(
        self,
        name: str,
        script: str,
        node_terms: Sequence[Manifest],
        *,
        tolerations: Sequence[Mapping[str, str]] = ({"operator": "Exists"},),
        claim: str | None = None,
        is_server: bool = False,
    ) -> Manifest:
        """A `restricted` pod that runs `script`, with `claim` or an emptyDir at /data."""
        container: Manifest = {
            "name": "verify",
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-ec", script],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": {
                "requests": {"cpu": "1m", "memory": "16Mi"},
                "limits": {"memory": "128Mi"},
            },
            "securityContext": manifests.build_security_context(),
            "volumeMounts": [manifests.build_volume_mount("data", "/data", writable=True)],
        }
        if is_server:
            container["readinessProbe"] = {"tcpSocket": {"port": SERVER_PORT}, "periodSeconds": 1}
        volume = {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}}
        node_selector = {"nodeSelectorTerms": list(node_terms)}
        spec = {
            "containers": [container],
            "volumes": [{"name": "data", **volume}],
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": node_selector}
            },
            "tolerations": list(tolerations),
            "securityContext": {"fsGroup": manifests.NOBODY_ID},
            "serviceAccountName": _SERVICE_ACCOUNT,
            "automountServiceAccountToken": False,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": _POD_LIFETIME_SECONDS,
            "terminationGracePeriodSeconds": 1,
        }
        metadata = {"labels": SERVER_LABELS} if is_server else {}
        return manifests.build_manifest("Pod", name, self.namespace, meta=metadata, spec=spec)


def build_node_terms(*node_names: str) -> list[Manifest]:
    """Node selector terms that match any of `node_names`. A term accepts only one name."""
    return [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
        for name in node_names
    ]
