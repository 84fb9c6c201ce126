"""Kubewright's own plugin, with the operations that need machines simulated.

Every type keeps its real checks, diffs and previews. The kinds in `SIMULATED` only record their
create, update and delete. All others, such as the PKI and the orphan cleanups, run unchanged.
"""

import secrets
from datetime import UTC, datetime, timedelta

import grpc
from google.protobuf import empty_pb2
from pulumi.runtime.proto import engine_pb2_grpc

from kubewright.core.errors import OperationError
from kubewright.provider import server
from kubewright.provider.resource import Resource
from kubewright.provider.wire import parse_urn
from tests.harness.call_log import FakeProviderError, get_kind
from tests.harness.plugins import unpack_plain_values


def _format_next_year():
    return (datetime.now(UTC) + timedelta(days=365)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _generate_join_token():
    return {
        "token": f"{secrets.token_hex(3)}.1{secrets.token_hex(8)[1:]}",
        "expires": _format_next_year(),
    }


# The factory of the outputs, by kind.
SIMULATED = {
    "ControlPlane": lambda: {"certificates_expire": _format_next_year()},
    "JoinToken": _generate_join_token,
    "ReplacementGuard": dict,
    "Rotation": dict,
    "Installation": lambda: {"revision": secrets.token_hex(4)},
    **dict.fromkeys(
        ("AdminAccess", "AutoscaledNodes", "HostClaim", "Readiness", "Teardown", "WorkerPool"), dict
    ),
}


def _simulate_operations(resource, build_outputs):
    async def return_outputs(*_):
        return resource.outputs(**build_outputs())

    resource.create = resource.update = return_outputs
    resource.read = Resource.read.__get__(resource)
    resource.delete = Resource.delete.__get__(resource)


def _wrap_with_recording(op, handler, inputs_field):
    async def handle_rpc(self, request, context):
        token, name = parse_urn(request.urn)

        async def handle_request(call):
            if build_outputs := self.simulated.get(get_kind(token)):
                _simulate_operations(call.resource, build_outputs)
            if op == "read" or getattr(request, "preview", False):
                return await handler(call)
            try:
                async with self.call_log.record_step(
                    op, token, name, unpack_plain_values(getattr(request, inputs_field))
                ):
                    return await handler(call)
            except FakeProviderError as error:
                raise OperationError(str(error)) from error

        return await server._wrap_handler(handle_request)(self, request, context)

    return handle_rpc


class SimulatedHosts(server.Provider):
    """`simulated` holds the kinds to simulate. If it is empty, all operations run unchanged."""

    package = "kubewright"

    Create = _wrap_with_recording("create", server._create, "properties")
    Update = _wrap_with_recording("update", server._update, "news")
    Read = _wrap_with_recording("read", server._read, "inputs")
    Delete = _wrap_with_recording("delete", server._delete, "old_inputs")

    def __init__(self, simulated=SIMULATED):
        self.simulated = dict(simulated)
        self.call_log = None  # set by EngineHarness
        self.running_tasks = set()

    async def Attach(self, request, context):
        self.engine = engine_pb2_grpc.EngineStub(grpc.insecure_channel(request.address))
        return empty_pb2.Empty()
