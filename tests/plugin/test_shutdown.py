"""How the plugin is cancelled and stopped.

Since CLI 3.172, `Plugin.Close` in the engine closes the connection and sends SIGINT to the plugin's
process group. Recent versions send Cancel first.
"""

import os
import shlex
import signal
import subprocess
import sys
import time

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty
from pulumi.runtime.proto import provider_pb2 as pb

from kubewright.provider import wire
from tests.environment import ROOT
from tests.harness.waiting import wait_until
from tests.plugin.process import COMMAND, TIMEOUT_SECONDS, build_urn, start_plugin


def wait_for_file(path):
    def assert_exists():
        assert path.exists(), f"{path.name} was not created"
        return True

    wait_until(assert_exists, TIMEOUT_SECONDS, interval=0.01)


def start_step(plugin, directory):
    properties = wire.pack_struct({"directory": str(directory)})
    request = pb.CreateRequest(urn=build_urn("test:Blocking"), properties=properties)
    response = plugin.stub.Create.future(request, timeout=TIMEOUT_SECONDS)
    wait_for_file(directory / "started")
    return response


@pytest.mark.parametrize("sends_cancel", [False, True])
def test_an_idle_plugin_exits_on_sigint(sends_cancel):
    with start_plugin() as plugin:
        plugin.stub.GetPluginInfo(Empty())
        if sends_cancel:
            plugin.stub.Cancel(Empty())
        plugin.channel.close()
        plugin.interrupt()
        assert plugin.wait_for_exit() == (0, "")


@pytest.mark.parametrize("sends_cancel", [False, True])
def test_a_running_step_finishes_its_cleanup_before_the_exit(sends_cancel, tmp_path):
    with start_plugin() as plugin:
        response = start_step(plugin, tmp_path)
        if sends_cancel:
            plugin.stub.Cancel(Empty())
        plugin.channel.close()
        plugin.interrupt()
        wait_for_file(tmp_path / "cancelled")
        time.sleep(0.3)  # a second cancellation would arrive during the cleanup
        (tmp_path / "release").touch()
        assert plugin.wait_for_exit() == (0, "")
        assert response.done()
    assert (tmp_path / "cleaned").exists()


def test_a_connected_engine_gets_a_response_after_sigint(tmp_path):
    (tmp_path / "release").touch()
    with start_plugin() as plugin:
        response = start_step(plugin, tmp_path)
        plugin.interrupt()
        with pytest.raises(grpc.RpcError, match="Interrupted"):
            response.result()
        assert plugin.wait_for_exit() == (0, "")


PROGRAM = """
import pulumi

options = pulumi.ResourceOptions(version="1.0.0")
pulumi.CustomResource("kubewright:test:Blocking", "step", {{"directory": {directory!r}}}, options)
"""


def test_ctrl_c_in_the_real_cli_cancels_the_step_without_signalling_the_plugin(tmp_path):
    launcher = tmp_path / "home/plugins/resource-kubewright-v1.0.0/pulumi-resource-kubewright"
    launcher.parent.mkdir(parents=True)
    launcher.write_text(f'#!/bin/sh\ncd {shlex.quote(str(ROOT))}\nexec {shlex.join(COMMAND)} "$@"')
    launcher.chmod(0o755)
    (tmp_path / "Pulumi.yaml").write_text("name: project\nruntime: python\n")
    (tmp_path / "__main__.py").write_text(PROGRAM.format(directory=str(tmp_path)))
    (tmp_path / "release").touch()
    environment = os.environ | {
        "PULUMI_HOME": str(tmp_path / "home"),
        "PULUMI_BACKEND_URL": tmp_path.as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": "",
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }
    options = {"cwd": tmp_path, "env": environment, "text": True, "stdout": subprocess.PIPE}
    subprocess.run(["pulumi", "stack", "init", "stack"], check=True, **options)
    command = ["pulumi", "up", "--yes", "--skip-preview"]
    with subprocess.Popen(command, process_group=0, **options) as cli:
        try:
            wait_for_file(tmp_path / "started")
            plugin_pid = int((tmp_path / "pid").read_text())
            assert os.getpgid(plugin_pid) == plugin_pid
            os.killpg(cli.pid, signal.SIGINT)
            output, _ = cli.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            cli.kill()
    assert "Interrupted" in output
    assert (tmp_path / "cleaned").exists()
    state = subprocess.run(["pulumi", "stack", "export"], check=True, **options).stdout
    assert "pending_operations" not in state
