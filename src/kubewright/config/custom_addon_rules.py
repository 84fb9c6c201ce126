"""Validation of `addons.charts` and `addons.manifests`."""

import graphlib
from collections.abc import Iterator

from kubewright.config import charts
from kubewright.config.addons import Addons
from kubewright.config.custom_addons import CustomChart, validate_placeholders
from kubewright.config.model import FieldError
from kubewright.config.spelling import suggest_spelling


def validate_custom_addons(addons: Addons) -> Iterator[FieldError]:
    for name, chart in addons.charts.items():
        yield from _validate_chart(f"addons.charts.{name}", chart)
        if addons.metrics_server.enabled and charts.METRICS_SERVER.name in (name, chart.chart):
            yield FieldError(
                f"addons.charts.{name}", "is also installed by addons.metricsServer", "keep one"
            )
    for name, manifest in addons.manifests.items():
        path = f"addons.manifests.{name}"
        if name in addons.charts:
            yield FieldError(path, "has the name of a chart", "rename the manifest")
        if (manifest.content is None) == (manifest.path is None):
            yield FieldError(path, "needs exactly one of `content` and `path`", "set one of them")
        elif manifest.path and "://" in manifest.path:
            yield FieldError(
                f"{path}.path", "must be a local file", "download it, and commit it to the project"
            )
    yield from _validate_dependencies(addons)


def _validate_chart(path: str, chart: CustomChart) -> Iterator[FieldError]:
    yield from validate_placeholders(path, chart.secrets, chart.values)
    if (chart.username is None) != (chart.password_secret is None):
        yield FieldError(path, "needs both `username` and `passwordSecret`", "set both or neither")


def _validate_dependencies(addons: Addons) -> Iterator[FieldError]:
    def get_path(name: str) -> str:
        return f"addons.{'manifests' if name in addons.manifests else 'charts'}.{name}.dependsOn"

    entries = addons.custom_addons
    for name, entry in entries.items():
        for index, dependency in enumerate(entry.depends_on):
            if dependency not in entries:
                spelling = suggest_spelling(dependency, [key for key in entries if key != name])
                yield FieldError(
                    f"{get_path(name)}[{index}]",
                    f"{dependency} is not a key of addons.charts or addons.manifests",
                    f"write {spelling}" if spelling else "add that entry, or remove the name",
                )
    try:
        addons.sort_custom_addons()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        yield FieldError(
            get_path(cycle[0]), f"forms the cycle {' -> '.join(cycle)}", "remove one dependency"
        )
