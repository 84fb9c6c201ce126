"""Recovers etcd from a NOSPACE alarm, and prepares it for a minor version upgrade."""

from kubewright.core.errors import OperationError
from kubewright.kubeadm import etcd_versions
from kubewright.lifecycle.control_plane_status import ControlPlaneHosts, ControlPlaneStatus


async def recover_from_nospace(
    control_plane: ControlPlaneHosts, status: ControlPlaneStatus
) -> None:
    """Compacts here, since the API server's compaction needs a write that the alarm rejects."""
    assert status.etcd.etcdctl_host
    await purge_old_revisions(control_plane, status)
    await control_plane.executor.run_step(status.etcd.etcdctl_host, "etcdctl", "alarm", "disarm")


async def purge_old_revisions(control_plane: ControlPlaneHosts, status: ControlPlaneStatus) -> None:
    """Removes overwritten values from each member's database file, and so from later snapshots."""
    executor, etcd_status = control_plane.executor, status.etcd
    if etcd_status.etcdctl_host is None:
        raise OperationError("No etcd member reports a quorum, so etcd was not compacted.")
    control_plane.logger.progress("etcd: compacting")
    await executor.run_step(etcd_status.etcdctl_host, "compact_etcd", str(etcd_status.revision))
    hosts = {
        host.name: host
        for host, host_status in status.host_statuses.items()
        if host_status.is_managed
    }
    for member in sorted(etcd_status.members, key=lambda member: member.is_leader):
        if member.is_healthy and member.name in hosts:
            control_plane.logger.progress(f"{member.name}: defragmenting etcd")
            await executor.run_step(hosts[member.name], "defragment_etcd")


async def prepare_upgrade(control_plane: ControlPlaneHosts, status: ControlPlaneStatus) -> None:
    """Upgrade every member to the patch release that etcd's next minor version requires."""
    running_images = {
        host: status.host_statuses[host].etcd_image for host in control_plane.desired.values()
    }
    desired_image = (
        await control_plane.run_step(next(iter(running_images)), "get_etcd_image")
    ).strip()
    for host, image in running_images.items():
        minor_difference = etcd_versions.count_minor_steps(image, desired_image)
        if minor_difference > 1:
            raise OperationError(
                f"kubernetes.imageTags.etcd: {image} to {desired_image} skips a minor version of"
                " etcd. Fix: set it to the intermediate minor version, and run `pulumi up` first."
            )
        if minor_difference < 0:
            control_plane.logger.warn(
                f"{host.name} keeps {image}: {desired_image} cannot open the data of a newer"
                " minor version."
            )
    for host, image in running_images.items():
        if intermediate_image := etcd_versions.get_intermediate_image(image, desired_image):
            control_plane.logger.progress(
                f"{host.name}: upgrading etcd to {intermediate_image} first"
            )
            await control_plane.run_step(host, "upgrade_etcd", intermediate_image)
