"""Stopping a control plane node's components hands over the Lease and fails no request."""

import contextlib
import http.client
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.clients import ApiClient, ConfigMapWriter, create_tls_context
from tests.cluster.live import LiveCluster, run_step
from tests.configs import build_local_config
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.e2e


def stop_api_during_a_write(live, machine):
    """The write ends only once the server refuses new requests, after its shutdown delay."""
    host_port, body = f"{machine.address}:6443", b'{"metadata": {"generateName": "in-flight-"}}'
    _, tls = create_tls_context(live.kubeconfig)
    client = ApiClient(live.kubeconfig)
    connection = http.client.HTTPSConnection(host_port, context=tls, timeout=30)
    with ThreadPoolExecutor() as executor, contextlib.closing(connection):
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        connection.request("POST", ConfigMapWriter.PATH, body[:1], headers)
        step = executor.submit(run_step, machine, "stop_api")
        wait_until(lambda: client.get_status_code("GET", "/api", host_port=host_port) == 429, 45)
        connection.send(body[1:])
        assert connection.getresponse().status == 201
        step.result()


def test_only_the_leader_releases_the_lease_and_each_api_server_drains(tmp_path):
    config = build_local_config(general=0)
    # The Lease does not expire during the test, so only a release changes its holder.
    config["kubernetes"]["controllerManagerArgs"] = {"leader-elect-lease-duration": "1h"}
    with LiveCluster(tmp_path, config) as live:
        live.up()

        def get_holder():
            lease = live.get("-n", "kube-system", "lease", "kube-controller-manager")
            return lease["spec"]["holderIdentity"]

        first_holder = get_holder()
        leader_name = first_holder.partition("_")[0]
        follower_name, remaining_name = live.get_nodes().keys() - {leader_name}
        follower = live.get_machine(follower_name)
        follower.run("hostname", leader_name)
        stop_api_during_a_write(live, follower)
        assert get_holder() == first_holder
        follower.run("hostname", follower_name)

        stop_api_during_a_write(live, live.get_machine(leader_name))
        wait_until(lambda: get_holder().startswith(f"{remaining_name}_"))
        live.up_and_verify("--refresh")
