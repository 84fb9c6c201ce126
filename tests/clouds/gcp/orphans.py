"""The resources of Google's cloud controller manager and CSI driver, named as in their source."""

import hashlib

from tests.clouds.gcp.api import REGION

_REGION_PATH, _ZONE_PATH = f"regions/{REGION}", f"zones/{REGION}-a"


def _get_load_balancer_name(uid, service):
    return "a" + hashlib.sha256(f"{uid}/{service}".encode()).hexdigest()[:31]


def create_orphans(api, uid, network, *, has_firewall_rules=True):
    """Return the paths of the new resources. In a shared VPC the controller creates no rules."""
    before = {*api.resources}

    def add_firewall_rule(name):
        if has_firewall_rules:
            api.add_resource(
                f"global/firewalls/{name}", network=network, targetTags=[f"kubewright-{uid}"]
            )

    def add_external_load_balancer(name, health_check):
        link = api.add_resource(f"global/httpHealthChecks/{health_check}")
        pool = api.add_resource(f"{_REGION_PATH}/targetPools/{name}", healthChecks=[link])
        api.add_resource(f"{_REGION_PATH}/forwardingRules/{name}", target=pool)
        api.add_resource(f"{_REGION_PATH}/addresses/{name}")
        add_firewall_rule(f"k8s-fw-{name}")

    def add_internal_load_balancer(name, backend, health_check):
        service = api.add_resource(
            f"{_REGION_PATH}/backendServices/{backend}",
            backends=[
                {
                    "group": api.add_resource(
                        f"{_ZONE_PATH}/instanceGroups/k8s-ig--{uid}", network=network
                    )
                }
            ],
            healthChecks=[api.add_resource(f"global/healthChecks/{health_check}")],
        )
        api.add_resource(
            f"{_REGION_PATH}/forwardingRules/{name}", backendService=service, network=network
        )
        add_firewall_rule(f"k8s-fw-{name}")
        add_firewall_rule(f"{health_check}-hc")

    node_health_check = f"k8s-{uid}-node"
    add_external_load_balancer(_get_load_balancer_name(uid, "web"), node_health_check)
    add_firewall_rule(f"{node_health_check}-http-hc")
    if has_firewall_rules:  # externalTrafficPolicy: Local, identified only by its rules
        add_external_load_balancer(local_name := _get_load_balancer_name(uid, "local"), local_name)
        add_firewall_rule(f"k8s-{local_name}-http-hc")
        route = f"kubewright-{uid}-0b5c1d2e-3f40-4a5b-8c6d-7e8f9a0b1c2d"
        api.add_resource(f"global/routes/{route}", network=network, description="k8s-node-route")
    add_internal_load_balancer(
        _get_load_balancer_name(uid, "shared"),
        f"k8s-{uid}-internal-tcp-nmv1-0123456789abcdef",
        node_health_check,
    )
    add_internal_load_balancer(
        unshared_name := _get_load_balancer_name(uid, "own"), unshared_name, unshared_name
    )
    return {*api.resources} - before


def create_volume(api, uid):
    link = api.add_resource(f"{_ZONE_PATH}/disks/pvc-{uid}", labels={"kubewright-volume-of": uid})
    return link[link.index("projects/") :]
