"""The instances' service accounts: one with the controllers' roles, and one with no role."""

from collections.abc import Iterator

import pulumi
from pulumi import Input, Output, ResourceOptions
lazy from pulumi_gcp import projects, serviceaccount

from kubewright.components.clouds.gcp import names
from kubewright.config.cluster import ClusterConfig

_PREDEFINED_ROLES = ("compute.viewer", "compute.loadBalancerAdmin", "compute.storageAdmin")


class Accounts(pulumi.ComponentResource):
    """Declares no resource if `cloud.serviceAccounts` is set."""

    control_plane: Output[str]
    """The email of the control plane nodes' service account."""
    nodes: Output[str]
    """The email of the workers' service account."""
    service_accounts: dict[str, serviceaccount.Account]
    """Keyed by `cp` and `node`."""
    custom_role: projects.IAMCustomRole | None
    project_members: list[projects.IAMMember]
    service_account_members: list[serviceaccount.IAMMember]

    def __init__(
        self,
        name: str,
        config: ClusterConfig,
        *,
        uid: Input[str],
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__("kubewright:gcp:Accounts", name, None, opts)
        self.service_accounts, self.custom_role = {}, None
        self.project_members, self.service_account_members = [], []
        if existing_accounts := names.get_cloud_config(config).service_accounts:
            self.control_plane = Output.from_input(existing_accounts.control_plane)
            self.nodes = Output.from_input(existing_accounts.nodes)
        else:
            self._declare_accounts(name, config, uid)
        self.register_outputs({"controlPlane": self.control_plane, "nodes": self.nodes})

    def _declare_accounts(self, name: str, config: ClusterConfig, uid: Input[str]) -> None:
        # `account_id` and `role_id` contain `uid`, because Google reserves a deleted ID for weeks.
        cloud, child_opts = names.get_cloud_config(config), ResourceOptions(parent=self)
        self.service_accounts = {
            key: serviceaccount.Account(
                f"{name}-{key}",
                project=cloud.project,
                account_id=Output.concat(config.name[:12], "-", uid, "-", key),
                display_name=f"Kubewright cluster {config.name}: {title}",
                opts=child_opts,
            )
            for key, title in (("cp", "control planes"), ("node", "workers"))
        }
        self.control_plane = self.service_accounts["cp"].email
        self.nodes = self.service_accounts["node"].email
        member = Output.concat("serviceAccount:", self.control_plane)
        self.custom_role = projects.IAMCustomRole(
            f"{name}-controllers",
            project=cloud.project,
            role_id=Output.concat("kubewright_", uid),
            title=f"Kubewright cluster {config.name}: controllers",
            permissions=sorted(f"compute.{permission}" for permission in _iter_permissions(config)),
            opts=child_opts,
        )
        tag_roles = ["resourcemanager.tagUser"] if cloud.resource_manager_tags else []
        roles: dict[str, Input[str]] = {
            role: f"roles/{role}" for role in (*_PREDEFINED_ROLES, *tag_roles)
        }
        roles["controllers"] = self.custom_role.name
        self.project_members = [
            projects.IAMMember(
                f"{name}-{key}", project=cloud.project, role=role, member=member, opts=child_opts
            )
            for key, role in roles.items()
        ]
        # Attaching a disk to an instance requires permission to act as its service account.
        self.service_account_members = [
            serviceaccount.IAMMember(
                f"{name}-act-as-{key}",
                service_account_id=account.name,
                role="roles/iam.serviceAccountUser",
                member=member,
                opts=child_opts,
            )
            for key, account in self.service_accounts.items()
        ]


def _iter_permissions(config: ClusterConfig) -> Iterator[str]:
    """The predefined roles with these permissions also control every instance in the project."""
    yield from ("instances.attachDisk", "instances.detachDisk")
    if not names.get_cloud_config(config).shared_vpc:
        yield from ("firewalls.create", "firewalls.update", "firewalls.delete")
        yield "networks.updatePolicy"
    if config.kubernetes.routing == "native":
        yield from ("routes.create", "routes.delete")
    if any(pool.autoscale for pool in config.pools.values()):
        yield "instanceGroupManagers.update"
