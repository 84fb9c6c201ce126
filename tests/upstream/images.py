"""Container images that wrap the upstream programs, under the upstream names."""

import subprocess

from kubewright.local_runtime import image
from kubewright.local_runtime.image import containers
from kubewright.local_runtime.image.containers import ContainerImage
from tests.upstream import programs


def get_debian():
    """The node image's Debian, as a source of programs and libraries for an image."""
    return image.ensure_image().system


def get_kubeadm_tags(version):
    """The tag of each image that kubeadm `version` deploys, by the last segment of its name."""
    kubeadm = programs.find_kubernetes(version) / "kubeadm"
    command = [kubeadm, "config", "images", "list", f"--kubernetes-version=v{version}"]
    references = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    return dict(reference.rpartition("/")[2].split(":") for reference in references)


def build_etcd_image(tag):
    """`tag` is the image's tag, such as 3.6.8-0."""
    paths = programs.find_programs(f"etcd-{tag.partition('-')[0]}", "etcd", "etcdctl", "etcdutl")
    return ContainerImage(
        [f"registry.k8s.io/etcd:{tag}"], {f"/usr/local/bin/{path.name}": path for path in paths}
    )


def build_coredns_image(tag):
    """`tag` is the image's tag, such as v1.14.2."""
    program = programs.find_program(f"coredns-{tag.removeprefix('v')}", "coredns")
    return ContainerImage(
        [f"registry.k8s.io/coredns/coredns:{tag}"],
        {"/coredns": program},
        {"Entrypoint": ["/coredns"]},
    )


def build_cluster_images(version):
    """The images that a cluster of Kubernetes `version` pulls, and busybox and HAProxy."""
    debian, tags = get_debian(), get_kubeadm_tags(version)
    return [
        build_etcd_image(tags["etcd"]),
        build_coredns_image(tags["coredns"]),
        *containers.iter_kubernetes_images(debian, version, programs.find_kubernetes(version)),
        containers.build_pause_image(debian),
        *containers.iter_utility_images(debian),
    ]
