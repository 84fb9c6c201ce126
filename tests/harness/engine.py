"""Serves fake providers to the real engine, from a thread of the test process.

with EngineHarness(MyCloud(), RecordingKubernetes(), SimulatedHosts()) as harness:
    stack, call_log = Stack(tmp_path, cluster, env=harness.env), harness.call_log
    call_log.delays["Server"] = 0.2
    call_log.inject_failure("create", "Server", after=2)
    stack.up_expecting_failure()
    stack.up()
    assert is_sequential(call_log.find("create", "Firewall"), call_log.find("create", "Server"))

For a package that is not in `plugins`, the engine starts the installed plugin.
"""

import asyncio
import os
import threading

# gRPC otherwise logs, and can stall, whenever the test starts a child process.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import grpc
from pulumi.runtime.proto import provider_pb2_grpc

from tests.harness.call_log import CallLog


class EngineHarness:
    def __init__(self, *plugins):
        self.call_log = CallLog()
        self.plugins = {plugin.package: plugin for plugin in plugins}
        self.env = {}  # environment variables for the Pulumi CLI
        self._servers = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        ports = [f"{name}:{self._run(self._serve(p))}" for name, p in self.plugins.items()]
        self.env["PULUMI_DEBUG_PROVIDERS"] = ",".join(ports)
        return self

    def __exit__(self, *_):
        for server in self._servers:
            self._run(server.stop(None))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _serve(self, plugin):
        plugin.call_log = self.call_log
        server = grpc.aio.server(options=[("grpc.max_receive_message_length", 400 * 2**20)])
        provider_pb2_grpc.add_ResourceProviderServicer_to_server(plugin, server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        self._servers.append(server)
        return port
