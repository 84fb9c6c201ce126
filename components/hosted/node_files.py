"""The boot scripts that a worker needs to reach a hosted control plane."""

from collections.abc import Sequence

from pulumi import Input, Output

from kubewright.config.hosted import Hosted
from kubewright.kubeadm import text

_BOOT_HOOK_DIRECTORY = "/etc/kubewright/boot.d"
# It also runs with an empty ENTRY, to remove the /etc/hosts entry of a previous `address`.
_HOSTS_ENTRY_SCRIPT = """\
set -eu
hosts=$(sed '/ # kubewright$/d' /etc/hosts)
[ -z "$ENTRY" ] || hosts+=$'\\n'"$ENTRY # kubewright"
[ "$hosts" = "$(cat /etc/hosts)" ] || echo "$hosts" >/etc/hosts
"""


def build_node_files(hosted: Hosted, names: Sequence[Input[str]]) -> dict[str, Input[str]]:
    """`names` are the control plane's host names."""
    entry = [str(hosted.address), *names] if hosted.address else [""]
    files: dict[str, Input[str]] = {
        f"{_BOOT_HOOK_DIRECTORY}/20-api-name.sh": Output.all(*entry).apply(
            lambda fields: (
                text.render_shell_variables({"ENTRY": " ".join(fields)}) + _HOSTS_ENTRY_SCRIPT
            )
        )
    }
    if agent_ip := hosted.tunneling_agent_ip:
        files[f"{_BOOT_HOOK_DIRECTORY}/20-tunneling-agent.sh"] = (
            f"ip address replace {agent_ip}/32 dev lo\n"
        )
    return files
