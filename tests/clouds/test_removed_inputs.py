"""Removing a setting takes effect although the cloud's provider ignores an omitted input."""

import json

from tests.clouds.fixture import create_cloud_fixture
from tests.configs import HOST_KEY

OLD_CIDR = "198.51.100.0/24"


def create_small_config(cloud_fixture):
    cluster = cloud_fixture.build_config()
    cluster["controlPlane"]["count"] = 1
    return cluster | {"pools": {}}


def test_hetzner_closes_ssh_when_the_last_firewall_rule_is_removed(tmp_path):
    cloud_fixture = create_cloud_fixture("hetzner")
    cluster = create_small_config(cloud_fixture)
    cloud_fixture.project.add_resource("network", "shared", ip_range="10.0.0.0/16", subnets=[])
    cluster["cloud"]["network"] = {"existing": "shared", "nodeCidr": "10.0.0.0/22"}
    jump_host = {"address": "jump.example.com", "hostKey": HOST_KEY}
    cluster["access"] = {"ssh": [OLD_CIDR], "jumpHost": jump_host}
    with cloud_fixture.open_stack(tmp_path, cluster) as (stack, harness):
        stack.set_secret("kubewright:sshPrivateKey", "unused by simulated hosts")
        stack.up()
        (firewall,) = harness.plugins["hcloud"].list_resources("Firewall")
        assert OLD_CIDR in json.dumps(firewall.inputs["rules"])
        del cluster["access"]["ssh"]
        stack.up()
        assert [(rule["protocol"], rule["sourceIps"]) for rule in firewall.inputs["rules"]] == [
            ("icmp", ["192.0.2.0/32"])
        ]


def test_stackit_allows_all_sources_when_its_allow_list_is_removed(tmp_path):
    cloud_fixture = create_cloud_fixture("stackit")
    cluster = create_small_config(cloud_fixture)
    cluster["access"]["api"] = [OLD_CIDR, *cluster["access"]["ssh"]]
    with cloud_fixture.open_stack(tmp_path, cluster) as (stack, harness):
        stack.up()
        (load_balancer,) = harness.plugins["stackit"].list_resources("Loadbalancer")
        assert OLD_CIDR in load_balancer.inputs["options"]["acls"]
        del cluster["access"]["api"]
        stack.up()
        assert load_balancer.inputs["options"]["acls"] == ["0.0.0.0/0"]


def test_gcp_resets_a_subnet_purpose(tmp_path):
    cloud_fixture = create_cloud_fixture("gcp")
    cluster = create_small_config(cloud_fixture)
    subnets = {
        "nodes": {"cidr": "10.0.0.0/20"},
        "spare": {"cidr": "10.4.0.0/23", "purpose": "PRIVATE_NAT"},
    }
    cluster["cloud"]["network"] = {"subnets": subnets}
    with cloud_fixture.open_stack(tmp_path, cluster) as (stack, harness):
        stack.up()
        del subnets["spare"]["purpose"]
        stack.up()
        purposes = [
            subnet.inputs.get("purpose")
            for subnet in harness.plugins["gcp"].list_resources("Subnetwork")
        ]
        assert "PRIVATE_NAT" not in purposes
