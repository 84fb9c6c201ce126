"""Clients that send requests while a cluster is changed, and count retries and failures."""

import base64
import contextlib
import http.client
import itertools
import json
import select
import ssl
import tempfile
import threading
import time
from urllib.parse import urlsplit

import yaml


class LoadClient(threading.Thread):
    """Repeats `request` ten times a second. A failed request is retried once after 1 s."""

    def __init__(self):
        super().__init__(daemon=True)
        self.acknowledged, self.retried, self.failures, self.longest_gap = [], 0, [], 0.0
        self._done = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self.join()
        print(
            f"\n{type(self).__name__}: {len(self.acknowledged)} acknowledged,"
            f" {self.retried} retried, {len(self.failures)} failed,"
            f" longest gap {self.longest_gap:.1f} s"
        )

    def _try_request(self, number):
        try:
            self.request(number)
        except (OSError, http.client.HTTPException) as error:
            return repr(error)
        return None

    def run(self):
        last_success_time = time.monotonic()
        for number in itertools.count():
            if self._done.wait(0.1):
                return
            if first_error := self._try_request(number):
                print(f"{time.strftime('%X')} {type(self).__name__} retries after {first_error}")
                self.retried += 1
                time.sleep(1)
                if error := self._try_request(number):
                    self.failures.append((time.strftime("%X"), number, error))
                    continue
            self.acknowledged.append(number)
            self.longest_gap = max(self.longest_gap, time.monotonic() - last_success_time)
            last_success_time = time.monotonic()


def create_tls_context(kubeconfig):
    """Returns the API endpoint's host:port, and a context with the credentials of `kubeconfig`."""
    config = yaml.safe_load(kubeconfig.read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    ca_certificate = base64.b64decode(cluster["certificate-authority-data"]).decode()
    tls = ssl.create_default_context(cadata=ca_certificate)
    with tempfile.NamedTemporaryFile() as file:
        for part in ("client-certificate-data", "client-key-data"):
            file.write(base64.b64decode(user[part]))
        file.flush()
        tls.load_cert_chain(file.name)
    return urlsplit(cluster["server"]).netloc, tls


class ApiClient:
    """Sends each request on a new connection, by default to the endpoint of `kubeconfig`."""

    def __init__(self, kubeconfig, timeout=5):
        self._endpoint, self._tls = create_tls_context(kubeconfig)
        self._timeout = timeout

    def send_request(self, method, path, body=None, host_port=None):
        """Returns the HTTP status code and the response body."""
        connection = http.client.HTTPSConnection(
            host_port or self._endpoint, context=self._tls, timeout=self._timeout
        )
        with contextlib.closing(connection):
            headers = {"Content-Type": "application/json"}
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()

    def get_status_code(self, method, path, body=None, host_port=None):
        """Returns None after a connection error or a timeout."""
        try:
            return self.send_request(method, path, body, host_port)[0]
        except OSError, http.client.HTTPException:
            return None

    def complete_tls_handshake(self):
        connection = http.client.HTTPSConnection(
            self._endpoint, context=self._tls, timeout=self._timeout
        )
        with contextlib.closing(connection):
            connection.connect()


class ConfigMapWriter(LoadClient):
    """Writes numbered ConfigMaps through the API endpoint, on a persistent connection."""

    PATH = "/api/v1/namespaces/default/configmaps"

    def __init__(self, kubeconfig, timeout=5):
        super().__init__()
        self._prefix, self._timeout = f"key-{time.time_ns()}-", timeout
        self.load_kubeconfig(kubeconfig)

    def load_kubeconfig(self, kubeconfig):
        """Applies from the next request on."""
        server, tls = create_tls_context(kubeconfig)
        self._connection = http.client.HTTPSConnection(server, context=tls, timeout=self._timeout)

    def _send_request(self, method, body=None):
        connection = self._connection
        # Reconnect if the server closed the idle connection, as HTTP libraries do.
        if (sock := connection.sock) and select.select([sock], [], [], 0)[0]:
            connection.close()
        try:
            connection.request(method, self.PATH, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            response_body = response.read()
            # A conflict means that the first attempt succeeded.
            if response.status not in (200, 201, 409):
                raise OSError(f"{response.status} {response_body[:200]}")
        except OSError, http.client.HTTPException:
            connection.close()
            raise
        return json.loads(response_body)

    def request(self, number):
        self._send_request("POST", json.dumps({"metadata": {"name": f"{self._prefix}{number}"}}))

    def get_acknowledged_names(self):
        return {f"{self._prefix}{number}" for number in list(self.acknowledged)}

    def assert_no_writes_lost(self):
        self._connection.close()
        stored_names = {item["metadata"]["name"] for item in self._send_request("GET")["items"]}
        assert self.acknowledged
        assert self.get_acknowledged_names() <= stored_names


class NodePortClient(LoadClient):
    """Fetches the test workload's page from the NodePort of each address in turn."""

    def __init__(self, addresses):
        super().__init__()
        self._addresses = itertools.cycle(addresses)

    def request(self, _):
        connection = http.client.HTTPConnection(next(self._addresses), 30080, timeout=2)
        try:
            connection.request("GET", "/")
            if not connection.getresponse().read().startswith(b"web-"):
                raise OSError("the response is not the workload's page")
        finally:
            connection.close()
