"""The state and logs of a cluster's machines, for the analysis of a failed test."""

from kubewright.core.errors import OperationError
from kubewright.local_runtime.machine import list_machines

_SCRIPT = """
exec 2>&1
kubeconfig=/etc/kubernetes/admin.conf
if [ -e $kubeconfig ]; then
  for resources in nodes,pods,services events; do
    kubectl --kubeconfig $kubeconfig --request-timeout 5s get $resources -A -o wide
  done
fi
journalctl --no-pager -n 150 -u kubelet
journalctl --no-pager -n 60 -u containerd
tail -n 40 /var/log/cloud-init-output.log /var/log/pods/*/*/*.log
true
"""


def collect_diagnostics(network):
    sections = []
    for machine in list_machines(network):
        try:
            output = machine.run("timeout", "60", "sh", "-c", _SCRIPT)
        except OperationError as error:
            output = str(error)
        sections.append(f"===== {machine.name}\n{output}")
    return "\n".join(sections)
