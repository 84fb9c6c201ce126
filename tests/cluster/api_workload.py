"""Two replicas that call the API from inside the cluster, through the `kubernetes` Service.

Like client-go, a replica reads the CA bundle once and its token for every request. A failed
request is retried once after 1 s. The results are written to the node's disk, which outlives pods.
"""

import contextlib
import threading

from tests.harness.waiting import wait_until

NAME = "api-workload"
_LOG_DIRECTORY = "var/log/api-workload"
_ACCOUNT_DIRECTORY = "/var/run/secrets/kubernetes.io/serviceaccount"

# HAProxy is the TLS client, because BusyBox's wget verifies no certificate.
_SCRIPT = f"""
cat >/tmp/haproxy.cfg <<END
global
  maxconn 20
  nbthread 1
listen api
  bind 127.0.0.1:8001
  retries 0
  timeout connect 3s
  timeout client 10s
  timeout server 10s
  server api $KUBERNETES_SERVICE_HOST:443 ssl verify required ca-file {_ACCOUNT_DIRECTORY}/ca.crt
END
haproxy -db -f /tmp/haproxy.cfg &
request() {{
  timeout 5 wget -qO/dev/null --header "Authorization: Bearer $(cat {_ACCOUNT_DIRECTORY}/token)" \\
    http://127.0.0.1:8001/api/v1/namespaces/{NAME}/configmaps/kube-root-ca.crt 2>&1
}}
trap exit TERM
until request; do sleep 0.5; done
httpd -p 8080 -h /tmp
while sleep 0.5; do
  if error=$(request); then result=ok
  elif sleep 1 && error=$(request); then result=retried
  else result="failed $error"; fi
  echo "$(date +%T) $result" >>/log/$HOSTNAME
done
"""


def build_manifests(image):
    labels = {"app": NAME}
    container = {
        "name": "client",
        "image": image,
        "command": ["sh", "-c", _SCRIPT],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
        "volumeMounts": [{"name": "log", "mountPath": "/log"}],
    }
    spread_constraint = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels},
    }
    host_path = {"path": f"/{_LOG_DIRECTORY}", "type": "DirectoryOrCreate"}
    pod = {
        "containers": [container],
        "terminationGracePeriodSeconds": 3,
        "topologySpreadConstraints": [spread_constraint],
        "volumes": [{"name": "log", "hostPath": host_path}],
    }
    metadata = {"name": NAME, "namespace": NAME}
    namespace_labels = {"pod-security.kubernetes.io/enforce": "privileged"}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": metadata}
    return [
        {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": NAME, "labels": namespace_labels},
        },
        {
            **rbac,
            "kind": "Role",
            "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}],
        },
        {
            **rbac,
            "kind": "RoleBinding",
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": NAME}],
        },
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata,
            "spec": {
                "replicas": 2,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        },
    ]


class ApiWorkload(threading.Thread):
    """Deploys the workload on entry, and collects its results until exit. It has no PDB."""

    def __init__(self, live, image="docker.io/library/haproxy:3.0"):
        super().__init__(daemon=True)
        self._live, self._image = live, image
        self._machines_directory = live.network.directory / "machines"
        self._lines_by_pod, self._done = {}, threading.Event()

    def __enter__(self):
        self._live.apply(*build_manifests(self._image))
        self._live.kubectl("rollout", "status", f"-n{NAME}", f"deployment/{NAME}", "--timeout=90s")
        self.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self.join()
        counts = ", ".join(f"{len(self.list_results(r))} {r}" for r in ("ok", "retried", "failed"))
        print(f"\nApiWorkload: {counts}, in {len(self._lines_by_pod)} pods")

    def run(self):
        """Reads each second, since a machine may be deleted."""
        while not self._done.wait(1):
            self._read_logs()

    def _read_logs(self):
        for file in self._machines_directory.glob(f"*/disk/{_LOG_DIRECTORY}/*"):
            with contextlib.suppress(FileNotFoundError):
                self._lines_by_pod[file.name] = file.read_text().splitlines()

    def list_results(self, result):
        """The pod and the log line of each request with `result`: ok, retried or failed."""
        self._read_logs()
        return [
            (pod, line)
            for pod, lines in list(self._lines_by_pod.items())
            for line in lines
            if line.split()[1:2] == [result]
        ]

    def assert_no_failures(self):
        """Also waits for another successful request, so that a stopped workload fails."""
        success_count = len(self.list_results("ok"))
        wait_until(lambda: len(self.list_results("ok")) > success_count, 30)
        assert self.list_results("failed") == []
