"""A fake of Pulumi's Kubernetes plugin that applies to real API servers with kubectl and helm.

with EngineHarness(LiveKubernetes()) as harness:
    Stack(tmp_path, cluster, env=harness.env).up()

Each provider instance applies its resources to the cluster in its own `kubeconfig`. Unlike the
real plugin, this one sends no request during a preview.
"""

import asyncio
import contextvars
import json
import math
import os
import tempfile
from pathlib import Path

import grpc
import yaml
from google.rpc import status_pb2
from pulumi.runtime.proto import provider_pb2 as pb

from kubewright.provider import wire
from kubewright.provider.wire import parse_urn
from tests.harness import kubernetes_waits
from tests.harness.call_log import FakeProviderError, get_kind
from tests.harness.kubernetes_helm import Helm, ReleaseFailedError
from tests.harness.plugins import FakeResource, unpack_plain_values
from tests.harness.plugins_kubernetes import RecordingKubernetes

# Fields whose change makes the real plugin replace a resource, besides names and Secret contents.
_IMMUTABLE_FIELDS = {
    **dict.fromkeys(("DaemonSet", "Deployment"), ("spec.selector",)),
    **dict.fromkeys(("ClusterRoleBinding", "RoleBinding"), ("roleRef",)),
    "ConfigMap": ("data", "binaryData"),
    "PodDisruptionBudget": ("spec",),
    "Service": ("spec.clusterIP",),
    "StatefulSet": (
        "spec.selector",
        "spec.serviceName",
        "spec.podManagementPolicy",
        "spec.revisionHistoryLimit",
        "spec.volumeClaimTemplates",
    ),
    "StorageClass": ("parameters", "provisioner"),
}
_MUTABILITY_SETTINGS = {"ConfigMap": "enableConfigMapMutable", "Secret": "enableSecretMutable"}
# The settings of the provider instance that a request is for. `kubeconfig` is a file or None.
_settings = contextvars.ContextVar("settings")


def _is_enabled(setting):
    return _settings.get().get(setting) in (True, "true")


def _get_nested_value(values, path):
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else values
    return values


def _remove_version(token):
    return token.partition("/")[0], get_kind(token)


def _parse_id(resource):
    namespace, _, name = resource.id.partition("#")[0].rpartition("/")
    return namespace, name


def _build_reference(resource):
    """The minimal manifest that identifies the object."""
    group, _, kind = resource.token.removeprefix("kubernetes:").partition(":")
    namespace, name = _parse_id(resource)
    return {
        "apiVersion": group.removeprefix("core/"),
        "kind": kind.removesuffix("Patch"),
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
    }


class LiveKubernetes(RecordingKubernetes):
    """`waits=False` is for an API server without controllers: no readiness, no garbage collection.

    `charts` is a directory with a subdirectory NAME-VERSION for each chart. A release is awaited
    for its own `timeout`, or for `max_release_timeout` seconds if that is less.
    """

    def __init__(self, *, waits=True, charts=None, timeout=300, max_release_timeout=math.inf):
        super().__init__()
        self.waits, self.timeout = waits, timeout
        self._helm = Helm(self._run, charts, waits=waits, max_timeout=max_release_timeout)
        self._initialization_errors = {}  # by (token, id)
        self._directory = tempfile.TemporaryDirectory()
        # The gRPC peer is the only identifier of a provider instance: each has its own connection.
        self._settings_by_peer = {}

    def requires_replacement(self, token, key, old, new):
        is_mutable = _is_enabled(_MUTABILITY_SETTINGS.get(get_kind(token)))
        if is_mutable and key in ("data", "stringData", "binaryData"):
            return False
        fields = _IMMUTABLE_FIELDS.get(get_kind(token), ())
        is_changed = any(
            _get_nested_value({key: old}, field) != _get_nested_value({key: new}, field)
            for field in fields
        )
        return is_changed or super().requires_replacement(token, key, old, new)

    def get_kubeconfig(self, settings):
        return settings.get("kubeconfig")

    def get_unique_name(self, token, inputs):
        """Names are unique per cluster, whose API server rejects a duplicate. A patch adopts."""
        if get_kind(token).endswith("Patch"):
            return None
        name = super().get_unique_name(token, inputs)
        return name and (_settings.get({}).get("kubeconfig"), name)

    async def create(self, resource):
        metadata = (
            resource.inputs if resource.kind == "Release" else resource.inputs.get("metadata", {})
        )
        name = metadata.get("name") or f"{resource.name}-{resource.number:08x}"
        resource.id = "/".join(filter(None, (metadata.get("namespace"), name)))
        owns_object = resource.kind != "Release" and not resource.kind.endswith("Patch")
        if owns_object and await self._get(resource):
            raise FakeProviderError(f"{resource.kind} {resource.id} already exists in the cluster")
        # Two clusters may each have an object of this name.
        resource.id += (
            f"#{resource.number}" if (resource.token, resource.id) in self.resources else ""
        )
        await self.update(resource, None)

    async def update(self, resource, old_inputs):
        if resource.kind == "Release":
            return await self._deploy_release(resource, is_upgrade=old_inputs is not None)
        reference = _build_reference(resource)
        metadata = resource.inputs.get("metadata", {}) | reference["metadata"]
        resource.outputs = await self._apply(resource.inputs | reference | {"metadata": metadata})
        # The API server establishes a CRD without any controller.
        if self.waits or reference["kind"] == "CustomResourceDefinition":
            await kubernetes_waits.wait_until_ready(self.kubectl, resource.outputs, self.timeout)
            resource.outputs = await self._get(resource)
        return None

    async def delete(self, resource):
        if resource.kind == "Release":
            await self._helm.uninstall(*_parse_id(resource), resource.inputs)
        elif resource.kind.endswith("Patch"):
            await self._apply(_build_reference(resource))
        else:
            deletion_flag = "--cascade=foreground" if self.waits else "--wait=false"
            timeout_flag = f"--timeout={self.timeout}s"
            await self.kubectl(
                "delete",
                "--ignore-not-found",
                deletion_flag,
                timeout_flag,
                on=_build_reference(resource),
            )

    async def _apply(self, manifest):
        flags = ("--server-side", "--field-manager=pulumi", "--validate=strict", "-ojson")
        if _is_enabled("enablePatchForce"):
            flags += ("--force-conflicts",)
        return json.loads(await self.kubectl("apply", *flags, "-f-", stdin=json.dumps(manifest)))

    async def _get(self, resource):
        if resource.kind == "Release":
            status = await self._helm.get_status(*_parse_id(resource))
            return status and {"status": status}
        output = await self.kubectl(
            "get", "--ignore-not-found", "-ojson", on=_build_reference(resource)
        )
        return json.loads(output or "null")

    async def _deploy_release(self, resource, *, is_upgrade):
        namespace, name = _parse_id(resource)
        try:
            await self._helm.deploy(namespace, name, resource.inputs, is_upgrade=is_upgrade)
        except ReleaseFailedError as error:
            self._initialization_errors[resource.token, resource.id] = str(error)
        resource.outputs = {"status": await self._helm.get_status(namespace, name)}

    async def kubectl(self, *arguments, on=None, stdin=""):
        """`on` is the object to act on."""
        if on:
            group, _, version = on["apiVersion"].rpartition("/")
            namespace_flag = f"--namespace={on['metadata'].get('namespace', 'default')}"
            arguments += (
                f"{on['kind']}.{version}.{group}/{on['metadata']['name']}",
                namespace_flag,
            )
        return await self._run("kubectl", *arguments, stdin=stdin)

    async def _run(self, program, *arguments, stdin=""):
        if not (file := _settings.get()["kubeconfig"]):
            raise FakeProviderError(
                "this provider has no kubeconfig, and would fall back to the user's default"
            )
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        cache_variables = ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME")
        env = os.environ | dict.fromkeys(cache_variables, self._directory.name)
        process = await asyncio.create_subprocess_exec(
            program, f"--kubeconfig={file}", *arguments, env=env, **pipes
        )
        output, errors = await process.communicate(stdin.encode())
        if process.returncode:
            raise FakeProviderError(errors.decode())
        return output.decode()

    # Pulumi's protocol.

    async def Configure(self, request, context):
        settings, file = unpack_plain_values(request.args), None
        if kubeconfig := self.get_kubeconfig(settings):
            cluster_hash = hash(str(_get_nested_value(yaml.safe_load(kubeconfig), "clusters")))
            file = Path(self._directory.name, f"{cluster_hash:x}.kubeconfig")
            file.write_text(kubeconfig)
        self._settings_by_peer[context.peer()] = settings | {"kubeconfig": file}
        return await super().Configure(request, context)

    async def Diff(self, request, context):
        _settings.set(self._settings_by_peer.get(context.peer(), {}))
        return await super().Diff(request, context)

    async def Create(self, request, context):
        response = await super().Create(request, context)
        await self._report_initialization_error(request, response.id, response, context)
        return response

    async def Update(self, request, context):
        if not request.preview:
            self._change_api_version(parse_urn(request.urn)[0], request.id)
        response = await super().Update(request, context)
        await self._report_initialization_error(request, request.id, response, context)
        return response

    def _change_api_version(self, token, resource_id):
        """With an alias, an update can have the token of another version of the same kind."""
        for old_token, old_id in list(self.resources):
            if old_id == resource_id and _remove_version(old_token) == _remove_version(token):
                resource = self.resources.pop((old_token, old_id))
                resource.token = token
                self.resources[token, resource_id] = resource

    async def _report_initialization_error(self, request, resource_id, response, context):
        """Fail the step but keep the resource in the state, so that the next `up` updates it."""
        token = parse_urn(request.urn)[0]
        if reason := self._initialization_errors.pop((token, resource_id), None):
            status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=reason)
            status.details.add().Pack(
                pb.ErrorResourceInitFailed(
                    id=resource_id, properties=response.properties, reasons=[reason]
                )
            )
            details = ("grpc-status-details-bin", status.SerializeToString())
            await context.abort(grpc.StatusCode.UNKNOWN, reason, (details,))

    async def Read(self, request, context):
        """Called for a refresh, and for `get` of an object that Pulumi did not create."""
        token, name = parse_urn(request.urn)
        _settings.set(self._settings_by_peer[context.peer()])
        managed_resource = self.resources.get((token, request.id))
        resource = managed_resource or FakeResource(token, name, 0, {}, request.id)
        try:
            live_object = await self._get(resource)
        except FakeProviderError as error:
            await context.abort(grpc.StatusCode.UNKNOWN, str(error))
        if not live_object:
            if managed_resource:
                self.delete_out_of_band(managed_resource)
            return pb.ReadResponse()
        resource.outputs = live_object
        state = self._pack_state(resource, request.inputs)
        return pb.ReadResponse(id=resource.id, properties=state, inputs=request.inputs)

    async def _run_step(self, op, resource, action, context, inputs=None):
        _settings.set(self._settings_by_peer[context.peer()])
        await super()._run_step(op, resource, action, context, inputs)

    def _pack_state(self, resource, inputs):
        """The live object. Each top-level key whose input contains a secret is marked secret."""
        input_values = wire.unpack_struct(inputs)
        secret_keys = [
            key for key, value in input_values.items() if any(wire.iter_secret_strings(value))
        ]
        if resource.kind == "Secret":
            secret_keys += ["data", "stringData"]
        return wire.pack_struct(wire.unwrap_secrets(input_values) | resource.outputs, secret_keys)
