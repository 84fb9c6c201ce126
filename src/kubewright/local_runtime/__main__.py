"""The local cloud's console: `python -m kubewright.local_runtime`."""

import sys
from collections.abc import Sequence

import cyclopts

from kubewright.core.errors import OperationError
from kubewright.local_runtime import host
from kubewright.local_runtime.machine import Machine, list_machines
from kubewright.local_runtime.network import Network, list_networks

_PROGRAM = "python -m kubewright.local_runtime"
_LIST_HINT = f"`{_PROGRAM} list` shows them."
_USAGE_EXIT_STATUS = 2

app = cyclopts.App(
    name=_PROGRAM,
    help="Manage the networks and machines of the local cloud.",
    version_flags=[],
    result_action="return_value",
)


@app.command(name="list")
def print_networks() -> None:
    """Show this host's networks and machines."""
    host.require_root_on_linux()
    for network in list_networks():
        print(f"{network.uid}  {network.subnet}  {'up' if network.is_up() else 'down'}")
        for machine in list_machines(network):
            print(f"  {machine.name}  {machine.address}  {'on' if machine.is_running() else 'off'}")


@app.command(name="shell")
def run_shell(machine: str, /, *command: str) -> None:
    """Open a root shell on a machine, or run a command there.

    Args:
        machine: The machine's name or address.
        command: The command and its arguments. The default is bash.
    """
    sys.exit(_find_machine(machine).run_interactively(*command or ["bash"]))


@app.command(name="power-off")
def power_off_machine(machine: str, /) -> None:
    """Force a machine to power off. The next `up` starts it.

    Args:
        machine: The machine's name or address.
    """
    _find_machine(machine).stop()


@app.command(name="remove")
def remove_network(network: str, /) -> None:
    """Delete a cluster whose Pulumi state is lost.

    Args:
        network: The network's ID, as `list` shows it.
    """
    host.require_root_on_linux()
    if Network(network) not in list_networks():
        raise OperationError(f"There is no local network {network}. {_LIST_HINT}")
    Network(network).destroy()


def _find_machine(name_or_address: str) -> Machine:
    host.require_root_on_linux()
    matches = [
        machine
        for network in list_networks()
        for machine in list_machines(network)
        if name_or_address in (machine.name, str(machine.address))
    ]
    if not matches:
        raise OperationError(f"There is no local machine {name_or_address}. {_LIST_HINT}")
    if len(matches) > 1:
        addresses = " or ".join(str(machine.address) for machine in matches)
        raise OperationError(
            f"Several clusters have a machine named {name_or_address}."
            f" Specify its address: {addresses}."
        )
    return matches[0]


def _insert_option_delimiter(arguments: Sequence[str]) -> list[str]:
    """Insert `--` after `shell MACHINE`, so that options such as `-h` belong to the command."""
    match arguments:
        case ["shell", machine, first, *rest] if not machine.startswith("-") and first != "--":
            return ["shell", machine, "--", first, *rest]
        case _:
            return list(arguments)


def main() -> None:
    arguments = _insert_option_delimiter(sys.argv[1:])
    try:
        app(arguments, exit_on_error=False)
    except cyclopts.CycloptsError:  # cyclopts has printed it
        sys.exit(_USAGE_EXIT_STATUS)
    except OperationError as error:
        sys.exit(str(error))
    if not arguments:  # cyclopts has printed the help
        sys.exit(_USAGE_EXIT_STATUS)


if __name__ == "__main__":
    main()
