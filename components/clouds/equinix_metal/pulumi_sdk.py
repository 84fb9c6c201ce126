"""Imports pulumi_equinix_metal, which depends on the deprecated `pkg_resources`."""

import warnings

import pulumi

__all__ = ["metal"]

try:
    with warnings.catch_warnings():
        # Pulumi would show the warning as a diagnostic of every preview and update.
        warnings.filterwarnings("ignore", "pkg_resources is deprecated")
        import pulumi_equinix_metal as metal
except ModuleNotFoundError as error:
    if error.name != "pkg_resources":
        raise
    raise pulumi.RunError(
        "pulumi-equinix-metal requires setuptools<81, which provides pkg_resources. Fix: reinstall"
        " Kubewright from the same source, with the extra [equinix-metal]."
    ) from error
