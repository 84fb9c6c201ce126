"""The mirror of upstream's programs, behind a TCP relay that limits each machine's bandwidth."""

import contextlib
import dataclasses
import select
import socket
import socketserver
import threading
import time
from collections import Counter, defaultdict

from kubewright.local_runtime.image import containers
from tests.cluster.mirror import serve_mirror
from tests.upstream import images
from tests.upstream.mirror import UpstreamMirror

_BYTES_PER_SECOND = 200e6 / 8
_CHUNK_BYTES = 2**18
# A relay thread that wakes up this late loses none of its bandwidth.
_BURST_SECONDS = 0.02


class _RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        with (
            contextlib.suppress(ConnectionError),
            socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream,
        ):
            while True:
                source = select.select([client, upstream], [], [])[0][0]
                if not (data := source.recv(_CHUNK_BYTES)):
                    return
                if source is upstream:
                    self.server.wait_for_bandwidth(self.client_address[0], len(data))
                (client if source is upstream else upstream).sendall(data)


class ThrottlingRelay(socketserver.ThreadingTCPServer):
    """All connections of one client address share its bandwidth."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, upstream_port):
        super().__init__(("0.0.0.0", 0), _RelayHandler)
        self.upstream_port, self.bytes_by_address = upstream_port, Counter()
        self._idle_time_by_address, self._lock = defaultdict(float), threading.Lock()

    def wait_for_bandwidth(self, address, byte_count):
        with self._lock:
            start_time = max(self._idle_time_by_address[address], time.monotonic() - _BURST_SECONDS)
            end_time = start_time + byte_count / _BYTES_PER_SECOND
            self._idle_time_by_address[address] = end_time
            self.bytes_by_address[address] += byte_count
        time.sleep(max(end_time - time.monotonic(), 0))

    def pop_megabytes(self):
        """What each machine has downloaded since the last call, in descending order."""
        byte_counts, self.bytes_by_address = self.bytes_by_address, Counter()
        return [round(byte_count / 1e6) for _, byte_count in byte_counts.most_common()]


def _build_kubeadm_pause_image(version):
    """Only stock kubeadm pulls this tag."""
    name = f"registry.k8s.io/pause:{images.get_kubeadm_tags(version)['pause']}"
    return dataclasses.replace(containers.build_pause_image(images.get_debian()), names=[name])


@contextlib.contextmanager
def serve_throttled_mirror(*versions):
    """Yields the mirror and its relay. Call it in a private network namespace."""
    files = {}
    with serve_mirror("127.0.0.1", files) as url:
        mirror = UpstreamMirror(url, files)
        mirror.add_kubernetes(*versions)
        mirror.add_image(*map(_build_kubeadm_pause_image, versions))
        with ThrottlingRelay(mirror.port) as relay:
            mirror.port = relay.server_address[1]
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            try:
                yield mirror, relay
            finally:
                relay.shutdown()
