"""Fakes of the clouds' resource plugins, which the real engine calls.

Each cloud subclasses `FakeProvider`: it sets its package, schema and replacement triggers, and
overrides the hooks that it needs. `tests.harness.engine.EngineHarness` serves it.
"""

import itertools
from dataclasses import dataclass, field

import grpc
from google.protobuf import empty_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as pb

from kubewright.provider import wire
from kubewright.provider.wire import parse_urn
from tests import environment
from tests.harness.call_log import FakeProviderError, get_kind
from tests.harness.plugins_schema import Schema

ALL_INPUTS = ("*",)


def unpack_plain_values(struct):
    """The values of `struct`, with secrets unwrapped and integral floats converted to int."""

    def convert_integers(value):
        if isinstance(value, dict):
            return {key: convert_integers(item) for key, item in value.items()}
        if isinstance(value, list):
            return [convert_integers(item) for item in value]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    values = convert_integers(wire.unwrap_secrets(wire.unpack_struct(struct)))
    return {key: value for key, value in values.items() if not key.startswith("__")}


@dataclass
class FakeResource:
    """One resource of a FakeProvider."""

    token: str
    name: str  # the logical name
    number: int  # unique, from 1
    inputs: dict
    id: str  # `create` may overwrite it
    outputs: dict = field(default_factory=dict)  # computed outputs only

    @property
    def kind(self):
        return get_kind(self.token)


class FakeProvider(provider_pb2_grpc.ResourceProviderServicer):
    """The class attributes are keyed by kind: the last segment of a type token, such as Server."""

    package: str
    schema_file = None  # under ../shared
    # Top-level inputs that force a replacement besides those the schema marks, or ALL_INPUTS.
    replace_on = {}
    # The kinds whose `name` must be unique. They are deleted before they are replaced.
    uniquely_named_kinds = ()
    # Optional and computed inputs: an update that omits one keeps its previous value.
    computed_inputs = {}

    def __init__(self):
        self.schema = self.schema_file and Schema(environment.get_shared_file(self.schema_file))
        self.call_log = None  # set by EngineHarness
        self.settings = {}  # of the provider that was configured last
        self.resources = {}  # by (token, id)
        self._numbers = itertools.count(1)
        self._names = set()

    def list_resources(self, kind=None):
        return [
            resource
            for resource in self.resources.values()
            if kind in (None, resource.kind, resource.token)
        ]

    # Hooks. `create`, `update` and `delete` share one event loop and may raise FakeProviderError.

    def requires_replacement(self, token, key, old, new):
        """Whether this change of a top-level input forces a replacement."""
        listed_keys = self.replace_on.get(get_kind(token), ())
        schema_keys = self.schema.get_replacement_keys(token) if self.schema else ()
        return listed_keys == ALL_INPUTS or key in listed_keys or key in schema_keys

    def get_unique_name(self, token, inputs):
        """The name that must be unique among resources of type `token`, or None."""
        return inputs.get("name") if get_kind(token) in self.uniquely_named_kinds else None

    def get_applied_inputs(self, resource, new_inputs):
        """The settings that the cloud has after `resource` is updated with `new_inputs`."""
        computed_keys = self.computed_inputs.get(resource.kind, ())
        return {
            key: resource.inputs[key] for key in computed_keys if key in resource.inputs
        } | new_inputs

    async def create(self, resource):
        """Set `resource.outputs`."""

    async def update(self, resource, old_inputs):
        """`resource.inputs` already holds the new inputs."""

    async def delete(self, resource):
        pass

    def invoke(self, token, arguments):
        raise FakeProviderError(f"the fake provider has no function {token}")

    def delete_out_of_band(self, resource):
        """Delete `resource` without updating Pulumi's state."""
        del self.resources[resource.token, resource.id]
        self._names.discard((resource.token, self.get_unique_name(resource.token, resource.inputs)))

    # Pulumi's protocol.

    async def GetPluginInfo(self, request, context):
        return plugin_pb2.PluginInfo(version="999.0.0")  # the engine warns if below the SDK's

    async def Attach(self, request, context):
        return empty_pb2.Empty()

    Cancel = Attach

    async def CheckConfig(self, request, context):
        return pb.CheckResponse(inputs=request.news)

    async def DiffConfig(self, request, context):
        return pb.DiffResponse()

    async def Configure(self, request, context):
        self.settings = unpack_plain_values(request.args)
        return pb.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    async def Invoke(self, request, context):
        try:
            result = self.invoke(request.tok, unpack_plain_values(request.args))
        except FakeProviderError as error:
            await context.abort(grpc.StatusCode.UNKNOWN, str(error))
        return pb.InvokeResponse(**{"return": wire.pack_struct(result)})

    async def Check(self, request, context):
        token, inputs = parse_urn(request.urn)[0], unpack_plain_values(request.news)
        errors = self.schema.validate_inputs(token, inputs) if self.schema else []
        failures = [pb.CheckFailure(reason=error) for error in errors]
        return pb.CheckResponse(inputs=request.news, failures=failures)

    async def Diff(self, request, context):
        token, old, new = (
            parse_urn(request.urn)[0],
            unpack_plain_values(request.old_inputs),
            unpack_plain_values(request.news),
        )
        changed_keys = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
        replaces = [
            key
            for key in changed_keys
            if self.requires_replacement(token, key, old.get(key), new.get(key))
        ]
        return pb.DiffResponse(
            changes=pb.DiffResponse.DIFF_SOME if changed_keys else pb.DiffResponse.DIFF_NONE,
            diffs=changed_keys,
            replaces=replaces,
            deleteBeforeReplace=bool(replaces) and self.get_unique_name(token, new) is not None,
        )

    async def Create(self, request, context):
        if request.preview:
            return pb.CreateResponse(properties=request.properties)
        number = next(self._numbers)
        resource = FakeResource(
            *parse_urn(request.urn), number, unpack_plain_values(request.properties), str(number)
        )

        async def create():
            name = self._reserve_name(resource.token, resource.inputs)
            try:
                await self.create(resource)
            except FakeProviderError:
                self._names.discard(name)
                raise
            self.resources[resource.token, resource.id] = resource

        await self._run_step("create", resource, create, context)
        return pb.CreateResponse(
            id=resource.id, properties=self._pack_state(resource, request.properties)
        )

    async def Update(self, request, context):
        resource = self.resources.get((parse_urn(request.urn)[0], request.id))
        if resource is None and request.preview:  # real plugins make no API call in a preview
            properties = wire.unpack_struct(request.olds) | wire.unpack_struct(request.news)
            return pb.UpdateResponse(properties=wire.pack_struct(properties))
        if resource is None:
            await context.abort(grpc.StatusCode.UNKNOWN, f"{request.id} was not found")
        if not request.preview:
            old, new = resource.inputs, unpack_plain_values(request.news)

            async def update():
                self._names.discard((resource.token, self.get_unique_name(resource.token, old)))
                self._reserve_name(resource.token, new)
                resource.inputs = self.get_applied_inputs(resource, new)
                await self.update(resource, old)

            await self._run_step("update", resource, update, context, new)
        return pb.UpdateResponse(properties=self._pack_state(resource, request.news))

    async def Read(self, request, context):
        if (resource := self.resources.get((parse_urn(request.urn)[0], request.id))) is None:
            return pb.ReadResponse()
        state = self._pack_state(resource, request.inputs)
        return pb.ReadResponse(id=resource.id, properties=state, inputs=request.inputs)

    async def Delete(self, request, context):
        if resource := self.resources.get((parse_urn(request.urn)[0], request.id)):

            async def delete():
                await self.delete(resource)
                self.delete_out_of_band(resource)

            await self._run_step("delete", resource, delete, context)
        return empty_pb2.Empty()

    def _reserve_name(self, token, inputs):
        name = (token, self.get_unique_name(token, inputs))
        if name[1] is not None and name in self._names:
            raise FakeProviderError(f"the name {name[1]} is already used")
        self._names.add(name)
        return name

    async def _run_step(self, op, resource, action, context, inputs=None):
        try:
            async with self.call_log.record_step(
                op, resource.token, resource.name, inputs or resource.inputs
            ):
                await action()
        except FakeProviderError as error:
            await context.abort(grpc.StatusCode.UNKNOWN, str(error))

    def _pack_state(self, resource, inputs):
        """`inputs` with their secret markers intact, merged with the computed outputs."""
        known_keys = (
            self.schema.get_output_properties(resource.token) if self.schema else resource.outputs
        )
        assert not (unknown_keys := {*resource.outputs} - {*known_keys}), (
            f"{unknown_keys} are not outputs"
        )
        return wire.pack_struct(wire.unpack_struct(inputs) | resource.outputs)
