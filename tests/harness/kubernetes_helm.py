"""`helm.v3.Release` with the `helm` program, after pulumi-kubernetes 4.34's helm_release.go.

The real plugin embeds Helm 3, so Helm 4 is told to apply client-side and to use the old waiter.
"""

import json
from pathlib import Path

import yaml

from tests.harness.call_log import FakeProviderError

_DEFAULT_TIMEOUT_SECONDS = 300
# The flag for each boolean input.
_COMMON_FLAGS = {"atomic": "--rollback-on-failure", "takeOwnership": "--take-ownership"}
_INSTALL_FLAGS = _COMMON_FLAGS | {
    "createNamespace": "--create-namespace",
    "disableWebhooks": "--no-hooks",
    "replace": "--replace",
    "skipCrds": "--skip-crds",
}
_UPGRADE_FLAGS = _COMMON_FLAGS | {
    "cleanupOnFail": "--cleanup-on-fail",
    "disableCRDHooks": "--no-hooks",
    "resetValues": "--reset-values",
    "reuseValues": "--reuse-values",
}
_SUPPORTED_INPUTS = {
    *_INSTALL_FLAGS,
    *_UPGRADE_FLAGS,
    *("name", "namespace", "chart", "version", "repositoryOpts", "values"),
    *("skipAwait", "waitForJobs", "timeout", "maxHistory"),
    "compat",  # set by the SDK
}


class ReleaseFailedError(FakeProviderError):
    """Helm stored a revision with the status `failed`."""


class Helm:
    """`run(program, *arguments, stdin)` runs a program against the provider's cluster."""

    def __init__(self, run, chart_directory, *, waits, max_timeout):
        self._run, self._chart_directory = run, chart_directory
        self._waits, self._max_timeout = waits, max_timeout

    async def deploy(self, namespace, name, inputs, *, is_upgrade):
        if unsupported_inputs := inputs.keys() - _SUPPORTED_INPUTS:
            raise FakeProviderError(f"the fake does not implement {sorted(unsupported_inputs)}")
        flag_by_input = _UPGRADE_FLAGS if is_upgrade else _INSTALL_FLAGS
        flags = [flag for key, flag in flag_by_input.items() if inputs.get(key)]
        flags += ["--server-side=false", "--values=-", *self._build_wait_flags(inputs)]
        if self._is_awaited(inputs) and inputs.get("waitForJobs"):
            flags.append("--wait-for-jobs")
        if is_upgrade:
            flags.append(f"--history-max={inputs.get('maxHistory', 0)}")
        command, chart = "upgrade" if is_upgrade else "install", self._find_chart(inputs)
        old_status = await self.get_status(namespace, name)
        try:
            values = json.dumps(inputs.get("values", {}), ensure_ascii=False)
            await self._run_helm(namespace, command, name, chart, *flags, stdin=values)
        except FakeProviderError as error:
            if await self.get_status(namespace, name) not in (None, old_status):
                raise ReleaseFailedError(f"Helm release {name} failed: {error}") from error
            raise

    async def uninstall(self, namespace, name, inputs):
        """As in the real plugin, a release that does not exist is an error."""
        await self._run_helm(namespace, "uninstall", name, *self._build_wait_flags(inputs))

    async def get_status(self, namespace, name):
        """The `status` output, or None if the release does not exist."""
        try:
            output = await self._run_helm(namespace, "get", "metadata", name, "--output=json")
        except FakeProviderError as error:
            if "release: not found" in str(error):
                return None
            raise
        metadata = json.loads(output)
        keys = ("name", "namespace", "chart", "version", "appVersion", "revision", "status")
        return {key: metadata[key] for key in keys}

    def _is_awaited(self, inputs):
        return self._waits and not inputs.get("skipAwait")

    def _build_wait_flags(self, inputs):
        timeout = min(inputs.get("timeout") or _DEFAULT_TIMEOUT_SECONDS, self._max_timeout)
        return [f"--timeout={timeout}s", *(["--wait=legacy"] if self._is_awaited(inputs) else [])]

    def _find_chart(self, inputs):
        """An absolute path, which Helm never looks up in a repository."""
        name, version = inputs["chart"].rpartition("/")[2], inputs["version"].removeprefix("v")
        if not self._chart_directory:
            raise FakeProviderError(f"`charts` is not set, so the chart {name} cannot be installed")
        for prefix in ("", "v"):
            chart = Path(self._chart_directory, f"{name}-{prefix}{version}").absolute()
            if chart.is_dir():
                actual_version = str(yaml.safe_load((chart / "Chart.yaml").read_text())["version"])
                if actual_version.removeprefix("v") != version:
                    raise FakeProviderError(f"{chart}/Chart.yaml has version {actual_version}")
                return chart
        raise FakeProviderError(f"{self._chart_directory} has no chart {name}-{version}")

    async def _run_helm(self, namespace, *arguments, stdin=""):
        namespace_flag = f"--namespace={namespace or 'default'}"
        return await self._run("helm", *arguments, namespace_flag, stdin=stdin)
