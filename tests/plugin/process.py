"""The plugin as a child process, started and stopped in the same way as by Pulumi's engine."""

import contextlib
import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import grpc
from pulumi.runtime.proto import provider_pb2_grpc

from tests.environment import ROOT

TIMEOUT_SECONDS = 60
COMMAND = [sys.executable, "-m", "tests.plugin.resources"]


def build_urn(token):
    return f"urn:pulumi:stack::project::kubewright:{token}::name"


@dataclass
class Plugin:
    process: subprocess.Popen
    channel: grpc.Channel
    stub: provider_pb2_grpc.ResourceProviderStub

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def wait_for_exit(self):
        _, stderr = self.process.communicate(timeout=TIMEOUT_SECONDS)
        return self.process.returncode, stderr


@contextlib.contextmanager
def start_plugin():
    with subprocess.Popen(
        [*COMMAND, "127.0.0.1:0"],  # the test resources never log to the engine
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            with grpc.insecure_channel(f"127.0.0.1:{int(process.stdout.readline())}") as channel:
                yield Plugin(process, channel, provider_pb2_grpc.ResourceProviderStub(channel))
        finally:
            process.kill()
