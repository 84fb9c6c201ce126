"""Pulumi's resource provider protocol, served for the types in the registry."""

import asyncio
import contextlib
import os
import signal
import traceback
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf import empty_pb2
from pulumi.runtime.proto import engine_pb2_grpc, plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as pb
from pydantic import ValidationError

from kubewright.core.errors import OperationError
from kubewright.core.properties import UNKNOWN, PropertyModel
from kubewright.provider import wire
from kubewright.provider.engine_logger import EngineLogger
from kubewright.provider.launcher import BEGIN_UPDATE, PLUGIN_VERSION
from kubewright.provider.registry import load_resource_class, preload_common_classes
from kubewright.provider.resource import State
from kubewright.provider.update_lock import UpdateLock

# Stored with every resource's outputs. A format change increments it, and adds a
# migration to `ResourceRequest.parse_state`.
STATE_FORMAT = 1
# Below the 5 seconds that the engine waits between SIGINT and SIGKILL.
SHUTDOWN_TIMEOUT_SECONDS = 4

_cancelled_tasks: weakref.WeakSet[asyncio.Future[Any]] = weakref.WeakSet()


class ResourceRequest:
    """One request about one resource, decoded."""

    def __init__(self, engine: Any, request: Any, lock: UpdateLock | None = None) -> None:
        self.request, self.lock = request, lock
        self._structs = {
            field.name: wire.unpack_struct(value)
            for field, value in request.ListFields()
            if field.message_type and field.message_type.name == "Struct"
        }
        self.logger = EngineLogger(engine, request.urn, wire.iter_secret_strings(self._structs))
        token, _ = wire.parse_urn(request.urn)
        self.resource = load_resource_class(token)(self.logger)

    def _get_properties(self, field: str) -> dict[str, Any]:
        """The request's `field`, without the keys that Pulumi reserves for the engine."""
        values = wire.unwrap_secrets(self._structs.get(field, {}))
        return {key: value for key, value in values.items() if not key.startswith("__")}

    def parse_inputs(self, field: str) -> Any:
        """The program's inputs. An unknown key at any depth raises `OperationError`."""
        try:
            return self.resource.inputs.model_validate(self._get_properties(field))
        except ValidationError as error:
            messages = [
                f"{'.'.join(map(str, detail['loc']))}: unknown input of"
                f" {type(self.resource).__name__}. Fix: correct its spelling or remove it."
                for detail in error.errors()
                if detail["type"] == "extra_forbidden"
            ]
            if not messages:
                raise
            raise OperationError("\n".join(messages)) from error

    def list_unknown_structures(self) -> list[str]:
        """The inputs of a Diff that were lists or objects, and are now unknown as a whole."""
        new, old = self._get_properties("news"), self._get_properties("old_inputs")
        return [key for key in new if new[key] == UNKNOWN and isinstance(old.get(key), dict | list)]

    def parse_stored_inputs(self, field: str) -> Any:
        values = self._get_properties(field)
        return self.resource.inputs.parse_stored(values) if values else None

    def parse_state(self, inputs: str, outputs: str) -> State[Any, Any]:
        values = self._get_properties(outputs)
        if values.pop("stateFormat") > STATE_FORMAT:
            raise OperationError(
                "This stack was written by a newer Kubewright. Upgrade the package."
            )
        stored = self.resource.outputs.parse_stored(values)
        return State(self.request.id, self.parse_stored_inputs(inputs), stored)

    def pack_outputs(self, outputs: PropertyModel, unknown_names: tuple[str, ...] = ()) -> Any:
        values = outputs.model_dump(mode="json") | {
            outputs.get_key(name): UNKNOWN for name in unknown_names
        }
        secret_keys = [outputs.get_key(name) for name in self.resource.secret_outputs]
        return wire.pack_struct(values | {"stateFormat": STATE_FORMAT}, secret_keys)

    async def lock_cluster(self, new: Any, old: Any) -> None:
        if self.lock:
            await self.lock.acquire(new, old, self.logger)

    def log_changes(self, new: Any, old: Any) -> None:
        for line in self.resource.describe_changes(new, old):
            self.logger.info(line)


def _cancel_once(task: asyncio.Future[Any]) -> None:
    """The engine sends Cancel, disconnects and sends SIGINT. A repeat would abort the cleanup."""
    if task not in _cancelled_tasks:
        _cancelled_tasks.add(task)
        task.cancel()


def _wrap_handler(handler: Callable[[ResourceRequest], Awaitable[Any]]) -> Any:
    """Make a handler cancellable, and report its errors with secrets redacted."""

    async def handle_request(self: Provider, request: Any, context: Any) -> Any:
        call = ResourceRequest(self.engine, request, self.lock)
        task = asyncio.ensure_future(handler(call))
        self.running_tasks.add(task)
        task.add_done_callback(self.running_tasks.discard)
        try:
            return await asyncio.shield(task)
        except OperationError as error:
            message = str(error)
        except asyncio.CancelledError:
            _cancel_once(task)
            lock_error = self.lock and self.lock.error
            message = str(lock_error or "Interrupted. The next `pulumi up` resumes from here.")
        except Exception:
            message = f"This is a bug in Kubewright:\n{traceback.format_exc()}"
        return await context.abort(grpc.StatusCode.UNKNOWN, call.logger.redact(message))

    return handle_request


async def _check(call: ResourceRequest) -> pb.CheckResponse:
    call.resource.check(call.parse_inputs("news"), call.parse_stored_inputs("olds"))
    return pb.CheckResponse(inputs=call.request.news)


async def _diff(call: ResourceRequest) -> pb.DiffResponse:
    state = call.parse_state("old_inputs", "olds")
    # The engine sends such a Diff, with no Check first, before it replaces a dependency.
    if unknown := call.list_unknown_structures():
        is_replaced = call.resource.is_replaced_with(unknown, state)
        return pb.DiffResponse(
            changes=pb.DiffResponse.DIFF_SOME, replaces=unknown if is_replaced else []
        )
    new = call.parse_inputs("news")
    if call.lock and call.lock.is_update:
        await call.lock_cluster(new, state.inputs)
    # With `extra="allow"`, either side may have keys that the other lacks.
    new_values, old_values = dict(new), dict(state.inputs or {})
    changed_names = [
        name
        for name in new_values | old_values
        if new_values.get(name) != old_values.get(name) and not call.resource.is_diff_ignored(name)
    ]
    drift_reason = None if changed_names else call.resource.get_drift_reason(state)
    if drift_reason:
        call.logger.info(drift_reason)
    return pb.DiffResponse(
        changes=pb.DiffResponse.DIFF_SOME
        if changed_names or drift_reason
        else pb.DiffResponse.DIFF_NONE,
        diffs=[new.get_key(name) for name in changed_names],
        replaces=[new.get_key(name) for name in changed_names if name in call.resource.replace_on],
    )


async def _create(call: ResourceRequest) -> pb.CreateResponse:
    new = call.parse_inputs("properties")
    if call.request.preview:
        call.log_changes(new, None)
        return pb.CreateResponse()
    await call.lock_cluster(new, None)
    outputs = await call.resource.create(new)
    return pb.CreateResponse(
        id=call.resource.create_id(outputs), properties=call.pack_outputs(outputs)
    )


async def _update(call: ResourceRequest) -> pb.UpdateResponse:
    new, state = call.parse_inputs("news"), call.parse_state("old_inputs", "olds")
    if call.request.preview:
        call.log_changes(new, state.inputs)
        unknown_names = call.resource.list_computed_outputs(new, state.inputs)
        return pb.UpdateResponse(properties=call.pack_outputs(state.outputs, unknown_names))
    await call.lock_cluster(new, state.inputs)
    return pb.UpdateResponse(properties=call.pack_outputs(await call.resource.update(new, state)))


async def _read(call: ResourceRequest) -> pb.ReadResponse:
    outputs = await call.resource.read(call.parse_state("inputs", "properties"))
    if outputs is None:
        return pb.ReadResponse()
    request = call.request
    return pb.ReadResponse(
        id=request.id, properties=call.pack_outputs(outputs), inputs=request.inputs
    )


async def _delete(call: ResourceRequest) -> empty_pb2.Empty:
    state = call.parse_state("old_inputs", "properties")
    await call.lock_cluster(None, state.inputs)
    await call.resource.delete(state)
    return empty_pb2.Empty()


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    Check = _wrap_handler(_check)
    Diff = _wrap_handler(_diff)
    Create = _wrap_handler(_create)
    Update = _wrap_handler(_update)
    Read = _wrap_handler(_read)
    Delete = _wrap_handler(_delete)
    lock: UpdateLock | None = None  # None in a subclass that connects to no host

    def __init__(self, engine_address: str) -> None:
        self.engine = engine_pb2_grpc.EngineStub(grpc.insecure_channel(engine_address))
        self.running_tasks: set[asyncio.Future[Any]] = set()
        self.lock = UpdateLock(self._cancel_requests)

    def _cancel_requests(self) -> None:
        for task in self.running_tasks:
            _cancel_once(task)

    async def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return plugin_pb2.PluginInfo(version=PLUGIN_VERSION)

    async def CheckConfig(self, request: Any, context: Any) -> Any:
        return pb.CheckResponse(inputs=request.news)

    async def DiffConfig(self, request: Any, context: Any) -> Any:
        return pb.DiffResponse()

    async def Configure(self, request: Any, context: Any) -> Any:
        return pb.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    async def Invoke(self, request: Any, context: Any) -> Any:
        if request.tok != BEGIN_UPDATE:
            await context.abort(grpc.StatusCode.UNIMPLEMENTED, f"Unknown function {request.tok}.")
        if self.lock:
            self.lock.is_update = True
        return pb.InvokeResponse()

    async def Cancel(self, request: Any, context: Any) -> Any:
        self._cancel_requests()
        return empty_pb2.Empty()


async def serve(engine_address: str) -> None:
    """Serve until SIGINT or the engine's exit, then cancel the running steps.

    The engine starts each plugin in a process group of its own, so a terminal's Ctrl-C arrives only
    as a Cancel request. SIGINT is how CLI 3.172 and later end a plugin; earlier ones use SIGKILL.
    """
    engine_pid = os.getppid()
    interrupted = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
    provider = Provider(engine_address)
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", 400 * 2**20)])
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(provider, server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    preload_common_classes()
    # If the engine is killed, a step left running would race with the next `up`.
    while os.getppid() == engine_pid and not interrupted.is_set():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(interrupted.wait(), 0.2)
    await provider.Cancel(None, None)
    # A step outlives its request if the engine has disconnected, so both are awaited.
    stop_task = asyncio.ensure_future(server.stop(SHUTDOWN_TIMEOUT_SECONDS))
    await asyncio.wait({stop_task, *provider.running_tasks}, timeout=SHUTDOWN_TIMEOUT_SECONDS)
