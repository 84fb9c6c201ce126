"""The Automation API, with the real engine and simulated hosts."""

import shutil
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from unittest import mock

import pulumi
import pytest

from kubewright import (
    Change,
    ClusterStack,
    ConfigError,
    KubewrightError,
    StackBusyError,
    StackError,
    StackNotFoundError,
    derive_config,
    parse_config,
    run_all,
)
from kubewright.stacks import automation
from tests.config.samples import build_static_config
from tests.configs import build_host_entry
from tests.harness.engine import EngineHarness
from tests.harness.plugins import FakeProvider
from tests.harness.simulated import SimulatedHosts

KEY = "a-marker-for-the-ssh-key"
CONFIG = parse_config(
    build_static_config({"kubernetes.cni": "none", "pools.web.hosts.b": build_host_entry(2)})
)


class OtherProvider(FakeProvider):
    package = "other"


@pytest.fixture
def harness():
    with EngineHarness(SimulatedHosts(), OtherProvider()) as harness:
        yield harness


@pytest.fixture
def stack(harness, tmp_path):
    credentials = {"kubewright:sshPrivateKey": KEY}
    return ClusterStack(CONFIG, backend=tmp_path.as_uri(), credentials=credentials, env=harness.env)


def derive_stack(stack, **changes):
    return replace(stack, config=derive_config(stack.config, changes))


def declare_user_resource(_):
    pulumi.CustomResource("other:index:Resource", "user-resource", {})


def test_cluster_lifecycle(stack, harness, tmp_path, monkeypatch):
    events, commands, popen = [], [], subprocess.Popen

    def record_command(command, **options):
        commands.append(command)
        return popen(command, **options)

    monkeypatch.setattr(subprocess, "Popen", record_command)
    stack = replace(stack, on_event=events.append, extend=declare_user_resource)

    assert Change("create", "kubewright:index:WorkerPool", "t-web") in stack.preview()
    assert harness.call_log.steps == []

    harness.call_log.inject_failure("create", "WorkerPool", message=f"rejected key {KEY}")
    with pytest.raises(StackError, match="t: up failed: WorkerPool t-web: rejected key") as raised:
        stack.up()
    assert raised.value.failures[0].resource == "WorkerPool t-web"

    outputs = stack.up()
    assert len(harness.call_log.find("create", "ControlPlane")) == 1
    assert outputs.endpoint == "https://api.example.com:6443"
    assert outputs.nodes["b"].pool == "web"
    assert outputs.certificates_expire > datetime.now(UTC)
    assert "t: WorkerPool t-web: create finished" in map(str, events)
    file = outputs.write_kubeconfig(tmp_path / "kubeconfig")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    private_key = file.read_text().split("client-key-data")[1][20:120]

    harness.call_log.take()
    with pytest.raises(StackError, match="name: cannot change from t to u"):
        replace(derive_stack(stack, name="u"), stack="t").up()
    with pytest.raises(StackError, match="protect"):
        stack.destroy()
    assert harness.call_log.steps == []

    state = "".join(file.read_text() for file in tmp_path.rglob("*.json"))
    exposed_text = state + repr([events, commands, stack, outputs, raised.value])
    assert "kubewright:index:Pki" in state
    assert KEY not in exposed_text and private_key not in exposed_text

    harness.plugins["other"].resources.clear()
    assert stack.refresh() == [Change("delete", "other:index:Resource", "user-resource")]

    derive_stack(stack, protect=False).up()
    assert Change("delete", "kubewright:index:Pki", "t") in stack.destroy()
    with pytest.raises(StackNotFoundError):
        stack.outputs()


def test_one_failure_does_not_stop_the_other_stacks(stack, harness):
    harness.call_log.inject_failure("create", "ControlPlane", "first", message="injected failure")
    stacks = [derive_stack(stack, name=name) for name in ("first", "second")]
    results = run_all(stacks, ClusterStack.up, parallel=2)
    assert "injected failure" in results["first"].reason
    assert results["second"].nodes.keys() == {"a", "b"}


@pytest.mark.e2e  # Pulumi waits five seconds for events that never arrive
def test_a_stack_that_is_being_updated_is_busy(stack, tmp_path):
    lock = tmp_path / ".pulumi/locks/organization/kubewright/t/other.json"
    stack.preview()
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.write_text('{"pid": 1, "username": "someone", "hostname": "elsewhere"}')
    with pytest.raises(StackBusyError, match="someone"):
        stack.up()


def test_preview_without_an_installed_cli_reports_a_missing_credential(stack, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert not shutil.which("pulumi")
    with pytest.raises(StackError, match="kubewright:sshPrivateKey: this secret is required"):
        replace(stack, credentials={}).preview()


def test_run_all_limits_concurrency_to_parallel():
    stacks = [ClusterStack(CONFIG, stack=f"s{index}") for index in range(6)]
    barrier, semaphore = threading.Barrier(2, timeout=30), threading.BoundedSemaphore(2)

    def run_operation(stack):
        assert semaphore.acquire(blocking=False)
        barrier.wait()
        semaphore.release()
        return 1 / int(stack.name[1])

    # The barrier proves that two run concurrently. Only the pool size proves the upper bound.
    with mock.patch.object(automation, "ThreadPoolExecutor", wraps=ThreadPoolExecutor) as pool:
        results = run_all(stacks, run_operation, parallel=2)
    pool.assert_called_once_with(2)
    assert isinstance(results.pop("s0").__cause__, ZeroDivisionError)
    assert results == {f"s{index}": 1 / index for index in range(1, 6)}


def test_run_all_reports_the_exception_message_without_credentials():
    def raise_error(_):
        raise ValueError(f"quota exceeded for {KEY}")

    stack = ClusterStack(CONFIG, credentials={"kubewright:sshPrivateKey": KEY})
    error = run_all([stack], raise_error)["t"]
    assert error.reason == "raised ValueError: quota exceeded for [secret]"


def test_run_all_rejects_duplicate_stack_names():
    with pytest.raises(KubewrightError, match="Two stacks are named t"):
        run_all([ClusterStack(CONFIG)] * 2, ClusterStack.up)


@pytest.mark.parametrize(
    ("update", "expected"), [({"name": "No Name"}, "host names"), ({"protekt": 1}, "write protect")]
)
def test_a_config_that_skipped_validation_is_rejected(update, expected):
    with pytest.raises(ConfigError, match=expected):
        ClusterStack(CONFIG.model_copy(update=update))
