"""Local machines without Pulumi."""

import contextlib
import secrets

from kubewright.local_runtime.machine import Machine
from kubewright.local_runtime.network import Network

NO_USERS = "#cloud-config\nusers: []\n"


@contextlib.contextmanager
def create_temporary_network():
    network = Network(secrets.token_hex(6))
    try:
        yield network.create()
    finally:
        network.destroy()


def boot_machine(network, name, user_data=NO_USERS, **options):
    machine = Machine(network, name).create(user_data, **options)
    wait_until_booted(machine)
    return machine


def wait_until_booted(machine):
    wait_script = "until [ -e /run/cloud-init/result.json ]; do sleep 0.2; done"
    machine.run("timeout", "120", "sh", "-c", wait_script)


def can_connect(machine, address, port):
    """Whether a TCP connection from the machine is accepted."""
    connect_script = f"timeout 1 bash -c ': </dev/tcp/{address}/{port}' && echo yes; true"
    return machine.run("sh", "-c", connect_script) == "yes\n"
