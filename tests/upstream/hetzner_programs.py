"""Hetzner's cloud controller manager and the cluster autoscaler, as programs and as images."""

from kubewright.config import charts, versions
from kubewright.local_runtime.image.containers import ContainerImage
from tests.upstream import programs

KUBERNETES_VERSION = "1.36.3"
_AUTOSCALER_TAG = charts.AUTOSCALER_TAGS[versions.get_minor_version(KUBERNETES_VERSION)]
_VERSIONS = {
    charts.HCLOUD_CONTROLLER: charts.HCLOUD_CONTROLLER.version,
    charts.CLUSTER_AUTOSCALER: _AUTOSCALER_TAG.removeprefix("v"),
}


def find_program(chart):
    """The program that `chart` deploys."""
    return programs.find_program(f"{chart.name}-{_VERSIONS[chart]}", chart.name)


def find_chart(chart):
    return programs.find_chart(f"{chart.name}-{chart.version}")


def build_images():
    controller, autoscaler = charts.HCLOUD_CONTROLLER, charts.CLUSTER_AUTOSCALER
    controller_path = f"/bin/{controller.name}"
    return [
        ContainerImage(
            [f"docker.io/hetznercloud/{controller.name}:v{controller.version}"],
            {controller_path: find_program(controller)},
            {"Entrypoint": [controller_path]},
        ),
        ContainerImage(
            [f"registry.k8s.io/autoscaling/{autoscaler.name}:{_AUTOSCALER_TAG}"],
            {f"/{autoscaler.name}": find_program(autoscaler)},
            {"WorkingDir": "/"},
        ),
    ]
