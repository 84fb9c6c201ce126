"""A real kube-apiserver and etcd on loopback. It has no nodes and no controllers.

Tests use the session-scoped fixture `api_server`.
"""

import contextlib
import json
import socket
import subprocess
from datetime import timedelta

import pytest
import yaml

from kubewright.core import tools, x509
from kubewright.kubeadm import text
from tests import environment
from tests.harness.waiting import wait_until

VERSION = "1.34.3"
# The same packages as the local cloud's, so that they are installed once.
_KUBERNETES = [f"kubernetes-{part}=={VERSION}" for part in ("server", "node", "client")]
_ETCD = "etcd==3.4.16"
# Pod Security as on Kubewright's clusters, plus `warn`: `enforce` checks pods but not workloads.
_ADMISSION = """\
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: PodSecurity
    configuration:
      apiVersion: pod-security.admission.config.k8s.io/v1
      kind: PodSecurityConfiguration
      defaults: {enforce: baseline, warn: baseline}
      exemptions: {namespaces: [kube-system]}
"""


class KubectlError(AssertionError):
    """kubectl failed. The message is its output."""


class ApiServer:
    def __init__(self, kubeconfig_file, bin_directory):
        self.kubeconfig_file = kubeconfig_file  # with administrator credentials
        self.kubeconfig = kubeconfig_file.read_text()
        self.bin_directory = bin_directory
        self._kubectl = bin_directory / "kubectl"

    def kubectl(self, *arguments, stdin=""):
        access_flags = [
            f"--kubeconfig={self.kubeconfig_file}",
            f"--cache-dir={self.kubeconfig_file.parent}/cache",
        ]
        result = subprocess.run(
            [self._kubectl, *access_flags, *arguments], input=stdin, text=True, capture_output=True
        )
        if result.returncode:
            raise KubectlError(result.stderr or result.stdout)
        return result.stdout

    def get(self, *arguments):
        """The object or list, or None if it does not exist."""
        return json.loads(self.kubectl("get", *arguments, "-ojson", "--ignore-not-found") or "null")

    def apply(self, manifests, *arguments):
        documents = yaml.safe_dump_all(manifests)
        return self.kubectl("apply", "--server-side", "-f-", *arguments, stdin=documents)

    def dry_run(self, manifests, namespace="default"):
        """Raise `KubectlError` for an invalid object, an unknown field or a warning.

        Only the namespaces of `manifests` are created.
        """
        manifests = list(manifests)
        assert manifests, "`manifests` is empty"
        namespaced = [m | {"metadata": {"namespace": namespace} | m["metadata"]} for m in manifests]
        for name in {m["metadata"]["namespace"] for m in namespaced} - {"default", "kube-system"}:
            self.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}])
        strict_flags = ("--validate=strict", "--warnings-as-errors", "--force-conflicts")
        return self.apply(namespaced, "--dry-run=server", *strict_flags)


def _find_free_ports(count):
    with contextlib.ExitStack() as sockets:
        servers = [
            sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def _write_files(directory, url):
    ca_pair, lifetime = x509.create_ca("test"), timedelta(days=1)
    serving = x509.issue_certificate(
        ca_pair, "api", lifetime, subject_alternative_names=["127.0.0.1"]
    )
    admin = x509.issue_certificate(ca_pair, "admin", lifetime, groups=["system:masters"])
    files = {
        "ca.crt": ca_pair.certificate,
        "ca.key": ca_pair.key,
        "api.crt": serving.certificate,
        "api.key": serving.key,
        "admission.yaml": _ADMISSION,
        "kubeconfig": text.render_kubeconfig(
            "test", url, ca_pair.certificate, certificate=admin.certificate, key=admin.key
        ),
    }
    for name, content in files.items():
        (directory / name).write_text(content)


@contextlib.contextmanager
def run_api_server(directory, extra_flags=None):
    """`extra_flags` maps an API server flag to its values, which replace the default ones."""
    with environment.use_host_network():
        bin_directory, etcd = (
            tools.install_prefix(*_KUBERNETES) / "bin",
            tools.install_prefix(_ETCD) / "bin/etcd",
        )
    port, etcd_client_port, etcd_peer_port = _find_free_ports(3)
    url, etcd_url = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{etcd_client_port}"
    _write_files(directory, url)
    commands = {
        etcd: {
            "data-dir": "etcd",
            "listen-client-urls": etcd_url,
            "advertise-client-urls": etcd_url,
            "listen-peer-urls": f"http://127.0.0.1:{etcd_peer_port}",
            "unsafe-no-fsync": "true",
        },
        bin_directory / "kube-apiserver": {
            "etcd-servers": etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",  # required for a loopback advertise-address
            "secure-port": port,
            "tls-cert-file": "api.crt",
            "tls-private-key-file": "api.key",
            "client-ca-file": "ca.crt",
            "authorization-mode": "RBAC",
            "service-account-issuer": url,
            "service-account-key-file": "api.key",
            "service-account-signing-key-file": "api.key",
            "service-cluster-ip-range": "10.96.0.0/16",
            "allow-privileged": "true",
            "admission-control-config-file": "admission.yaml",
            **(extra_flags or {}),
        },
    }
    with contextlib.ExitStack() as cleanup:
        log = cleanup.enter_context((directory / "log").open("w"))
        processes = []
        for program, flags in commands.items():
            command = [program]
            for flag, values in flags.items():
                repeated_values = values if isinstance(values, list) else [values]
                command += [f"--{flag}={value}" for value in repeated_values]
            process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
            processes.append(cleanup.enter_context(process))
            cleanup.callback(process.kill)
        server = ApiServer(directory / "kubeconfig", bin_directory)
        _wait_until_ready(server, processes, directory / "log")
        yield server


def _wait_until_ready(server, processes, log_file):
    def is_ready():
        if any(process.poll() is not None for process in processes):
            raise RuntimeError("etcd or kube-apiserver exited")
        return server.kubectl("get", "--raw=/readyz")

    try:
        wait_until(is_ready)
    except (KubectlError, RuntimeError) as error:
        log_tail = log_file.read_text()[-3000:]
        raise AssertionError(f"the API server did not start:\n{log_tail}") from error


@pytest.fixture(scope="session")
def api_server(isolated_session, tmp_path_factory):
    with run_api_server(tmp_path_factory.mktemp("api-server")) as server:
        yield server
