"""The connections between Konnectivity's agents and servers, on loopback with a bare API server."""

import signal
import time

import pytest

from tests.upstream.konnectivity import LoopbackKonnectivity, count_token_reviews

AGENT_COUNT = 10


@pytest.fixture
def konnectivity(api_server, tmp_path):
    with LoopbackKonnectivity(api_server, tmp_path, replicas=3) as konnectivity:
        for _ in range(3):
            konnectivity.start_server()
        konnectivity.agents = [konnectivity.start_agent() for _ in range(AGENT_COUNT)]
        konnectivity.wait_for_agents(AGENT_COUNT)
        yield konnectivity


def test_connected_agents_cause_no_connection_and_no_token_review(api_server, konnectivity):
    def get_counts():
        return konnectivity.balancer.connection_count, count_token_reviews(api_server)

    initial_counts = get_counts()
    assert min(initial_counts) >= 3 * AGENT_COUNT
    time.sleep(15)
    assert get_counts() == initial_counts


def test_agents_find_the_replacement_of_a_stopped_server(konnectivity):
    """As in a rolling update, the new server starts while the agents have all their connections."""
    konnectivity.start_server()
    konnectivity.processes[konnectivity.balancer.backends.pop(0)].terminate()
    konnectivity.wait_for_agents(AGENT_COUNT)


def test_agents_leave_a_server_whose_node_is_lost(konnectivity):
    balancer = konnectivity.balancer
    balancer.lost_backends.add(balancer.backends.pop(0))
    konnectivity.start_server()
    konnectivity.wait_for_agents(AGENT_COUNT)


def test_servers_drop_an_agent_that_stops_responding(konnectivity):
    konnectivity.processes[konnectivity.agents[0]].send_signal(signal.SIGSTOP)
    konnectivity.wait_for_agents(AGENT_COUNT - 1)
