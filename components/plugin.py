"""Starts Kubewright's plugin, and holds the base classes of `components.sdk`."""

import asyncio
import dataclasses
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import pulumi
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.settings import get_monitor
from pulumi.runtime.sync_await import _sync_await
from pydantic.alias_generators import to_camel

from kubewright.components.resource import TokenResource
from kubewright.provider.launcher import BEGIN_UPDATE, PLUGIN_VERSION, install_plugin
lazy from kubewright.config.model import Model

_providers: weakref.WeakKeyDictionary[pulumi.Resource, pulumi.ProviderResource] = (
    weakref.WeakKeyDictionary()
)


def start_plugin() -> pulumi.ProviderResource:
    """One provider per stack. The default one would receive every `kubewright:` config key."""
    stack = pulumi.runtime.get_root_resource()
    assert stack is not None
    if stack not in _providers:
        has_plugin = not isinstance(get_monitor(), MockMonitor)  # unlike a plan or a unit test
        if has_plugin:
            install_plugin()
        options = pulumi.ResourceOptions(version=PLUGIN_VERSION)
        _providers[stack] = pulumi.ProviderResource("kubewright", "kubewright", {}, options)
        if has_plugin and not pulumi.runtime.is_dry_run():
            # The plugin then locks the cluster even if only other providers' resources change.
            invoke_options = pulumi.InvokeOutputOptions(provider=_providers[stack])
            pulumi.runtime.invoke_output(BEGIN_UPDATE, {}, invoke_options)
        _sync_await(_flush_registrations(stack))
    return _providers[stack]


async def _flush_registrations(stack: pulumi.Resource) -> None:
    """Run the event loop, without which Pulumi sends no registration until the program returns.

    The plugin then starts while the program is still importing. Also, if a program returns with no
    request in flight, the SDK awaits its outputs one by one, in quadratic time.
    """
    await stack.urn.future()
    await asyncio.sleep(0.005)


@dataclasses.dataclass(frozen=True)
class Args:
    """The base of the nested inputs in `components.sdk`."""

    def serialize(self) -> dict[str, Any]:
        """The fields that are not None, by their keys in Pulumi state."""
        return {
            field.metadata.get("key") or to_camel(field.name): _serialize_input(value)
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) is not None
        }


def _serialize_input(value: object) -> object:
    match value:
        case Args():
            return value.serialize()
        case Mapping():
            return {key: _serialize_input(item) for key, item in value.items()}
        case list() | tuple():
            return [_serialize_input(item) for item in value]
        case Model():
            return value.model_dump(mode="json", exclude_none=True)
        case _:
            return value


class SdkResource(TokenResource):
    """The base of the resource classes in `components.sdk`."""

    def __init__(
        self,
        token: str,
        name: str,
        inputs: Mapping[str, object],
        *,
        outputs: Iterable[str] = (),
        opts: pulumi.ResourceOptions,
    ) -> None:
        plugin_options = pulumi.ResourceOptions(provider=start_plugin(), version=PLUGIN_VERSION)
        properties = {key: _serialize_input(value) for key, value in inputs.items()}
        super().__init__(token, name, properties, outputs=outputs, opts=opts.merge(plugin_options))
