"""Settings of the add-ons that are installed on a cluster."""

import graphlib
from typing import Any

from pydantic import Field

from kubewright.config.custom_addons import AddonName, CustomAddon, CustomChart, CustomManifest
from kubewright.config.helm_fields import ChartVersion, HelmValues, Repository
from kubewright.config.model import Model


class Addon(Model):
    enabled: bool = Field(default=True, description="Whether to install the add-on.")
    values: HelmValues = Field(
        default={},
        description="Helm values, merged over Kubewright's. Lists are replaced, not merged.",
    )
    repository: Repository | None = Field(
        default=None, description="The chart repository. Overrides the upstream one."
    )
    version: ChartVersion | None = Field(
        default=None, description="The chart version. Overrides the pinned one."
    )

    def get_value(self, path: str) -> Any:
        """The entry of `values` at the dotted `path`, or None."""
        value: Any = self.values
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value


class OptionalAddon(Addon):
    enabled: bool = Field(default=False, description="Whether to install the add-on.")


class Addons(Model):
    cni: Addon = Field(default_factory=Addon, description="The CNI plugin's chart.")
    controller: Addon = Field(default_factory=Addon, description="The cloud controller manager.")
    csi: Addon = Field(default_factory=Addon, description="The cloud's CSI driver.")
    csr_approver: Addon = Field(
        default_factory=Addon, description="Approves the CSRs for kubelet serving certificates."
    )
    metrics_server: OptionalAddon = Field(
        default_factory=OptionalAddon,
        description="metrics-server, for `kubectl top` and HorizontalPodAutoscalers.",
    )
    charts: dict[AddonName, CustomChart] = Field(
        default={}, description="Your own Helm releases, by release name."
    )
    manifests: dict[AddonName, CustomManifest] = Field(
        default={}, description="Your own Kubernetes objects, in named groups."
    )

    @property
    def custom_addons(self) -> dict[str, CustomAddon]:
        return {**self.charts, **self.manifests}

    def sort_custom_addons(self) -> list[str]:
        """Their names, each after its `dependsOn`. Raises `graphlib.CycleError`."""
        graph = {name: entry.depends_on for name, entry in sorted(self.custom_addons.items())}
        return list(graphlib.TopologicalSorter(graph).static_order())
