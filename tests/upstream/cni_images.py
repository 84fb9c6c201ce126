"""The images of Flannel's chart and of the CSR approver's, under the charts' default names."""

import yaml

from kubewright.config import charts
from kubewright.local_runtime.image import containers
from kubewright.local_runtime.image.containers import ContainerImage
from tests.upstream import images, programs


def _read_chart_values(chart):
    directory = programs.find_chart(f"{chart.name}-{chart.version}")
    return yaml.safe_load((directory / "values.yaml").read_text())


def _find_image_program(image, name):
    """`image` has `repository` and `tag`. The program's release is named after both."""
    project = image["repository"].rpartition("/")[2]
    return programs.find_program(f"{project}-{image['tag'].removeprefix('v')}", name)


def _build_image(image, files, config=None):
    return ContainerImage([f"{image['repository']}:{image['tag']}"], files, config or {})


def build_flannel_images():
    values, debian = _read_chart_values(charts.FLANNEL), images.get_debian()
    daemon, plugin = values["flannel"]["image"], values["flannel"]["flannel_cni"]["image"]
    daemon_files = {
        f"/opt/bin/{name}": _find_image_program(daemon, name)
        for name in ("flanneld", "install-conf")
    }
    plugin_files = {"/flannel": _find_image_program(plugin, "flannel")}
    return [
        _build_image(daemon, {**daemon_files, **containers.build_netfilter_tree(debian)}),
        _build_image(plugin, {**plugin_files, **containers.build_busybox_tree(debian)}),
    ]


def build_network_policy_image():
    """The container that Flannel's chart adds for `netpol.enabled`."""
    image = _read_chart_values(charts.FLANNEL)["netpol"]["image"]
    return _build_image(image, {"/bin/netpol": _find_image_program(image, "netpol")})


def build_approver_image():
    chart = charts.CSR_APPROVER
    image = _read_chart_values(chart)["image"] | {"tag": f"v{chart.version}"}
    path = f"/ko-app/{chart.name}"
    return _build_image(
        image, {path: _find_image_program(image, chart.name)}, {"Entrypoint": [path]}
    )
