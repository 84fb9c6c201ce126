"""A tenant's controller manager and scheduler.

They run in a pod separate from the API servers, because they exit on losing their leader lease and
because only their pod mounts the CA key.
"""

from pulumi import Input

from kubewright.components.hosted import workloads
from kubewright.config.hosted import Component, Hosted
from kubewright.config.kubernetes import Kubernetes
from kubewright.core.manifests import Manifest, build_command
from kubewright.kubeadm import component_flags
from kubewright.kubeadm.api_server import CONFIG_DIRECTORY

EXECUTABLES = ("kube-controller-manager", "kube-scheduler")


def build_deployment(
    namespace: str,
    hosted: Hosted,
    kubernetes: Kubernetes,
    secret_name: Input[str],
    *,
    allocate_node_cidrs: bool,
) -> Manifest:
    def build_container(
        component: Component, name: str, port: int, flags: dict[str, str]
    ) -> Manifest:
        common_flags = {"kubeconfig": f"{CONFIG_DIRECTORY}/{name}.conf", "profiling": "false"}
        image = f"registry.k8s.io/{name}:v{kubernetes.version}"
        liveness_request = {"path": "/healthz", "port": port, "scheme": "HTTPS"}
        command = build_command(name, workloads.escape_flags(common_flags | flags))
        return workloads.build_container(hosted, component, image, command, liveness_request)

    manager_flags = {
        "controllers": "*,bootstrapsigner,tokencleaner",
        "cluster-signing-cert-file": f"{CONFIG_DIRECTORY}/ca.crt",
        "cluster-signing-key-file": f"{CONFIG_DIRECTORY}/ca.key",
        "root-ca-file": f"{CONFIG_DIRECTORY}/ca.crt",
        "service-account-private-key-file": f"{CONFIG_DIRECTORY}/sa.key",
        "use-service-account-credentials": "true",
        "allocate-node-cidrs": str(allocate_node_cidrs).lower(),
        "cluster-cidr": str(kubernetes.pod_cidr),
        "service-cluster-ip-range": str(kubernetes.service_cidr),
    } | component_flags.build_controller_manager_flags(kubernetes)
    scheduler_flags = component_flags.build_scheduler_flags(kubernetes)
    containers = [
        build_container("controllerManager", EXECUTABLES[0], 10257, manager_flags),
        build_container("scheduler", EXECUTABLES[1], 10259, scheduler_flags),
    ]
    volumes = [workloads.build_files_volume(secret_name)]
    return workloads.build_workload(
        "Deployment", "controllers", namespace, hosted.replicas, containers, volumes
    )
