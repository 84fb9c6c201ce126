"""An HTTPS server with a private CA, which local machines reach only through a real HTTP proxy."""

import contextlib
import shutil
import ssl
import subprocess
import threading
from dataclasses import dataclass
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from kubewright.core import x509
from kubewright.kubeadm.text import encode_base64
from kubewright.local_runtime import host
from tests.cluster.mirror import MANIFEST, compute_sha256
from tests.environment import use_host_network
from tests.harness.waiting import wait_until

CA = x509.create_ca("private")
HOST_NAME = "private.test"
PROXY_PORT = 3128
USERNAME, PASSWORD = "robot$ci", "pass: '\"$(word)"


@dataclass(frozen=True)
class ProxiedServer:
    authority: str  # HOST_NAME and the port
    proxy_url: str
    log_file: Path

    def get_proxied_targets(self):
        lines = self.log_file.read_text().splitlines()
        return {line.split()[-2] for line in lines if "Request (file descriptor" in line}


def _create_server(directory, files):
    """`files` is as for `serve_mirror`. The repositories below `private/` need the password."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # apt rejects a TLS connection that closes abruptly

        def do_GET(self):
            content = files.get(self.path.partition("?")[0].replace("/./", "/"))
            expected_authorization = f"Basic {encode_base64(f'{USERNAME}:{PASSWORD}')}"
            is_authorized = self.headers["Authorization"] == expected_authorization
            body = b""
            if self.path.startswith("/v2/private/") and not is_authorized:
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="private"')
            elif content is None:
                self.send_response(404)
            else:
                body = content if isinstance(content, bytes) else content.read_bytes()
                self.send_response(200)
                if "/manifests/" in self.path:
                    self.send_header("Content-Type", MANIFEST)
                    self.send_header("Docker-Content-Digest", f"sha256:{compute_sha256(body)}")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    pair = x509.issue_certificate(
        CA, HOST_NAME, timedelta(days=1), subject_alternative_names=[HOST_NAME]
    )
    (directory / "server.pem").write_text(pair.certificate + pair.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "server.pem")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    return server


@contextlib.contextmanager
def serve_behind_proxy(directory, address, files):
    """The proxy listens on `address`. It alone resolves HOST_NAME, and refuses all other hosts."""
    if not shutil.which("tinyproxy"):
        with use_host_network():
            host.run_command("apt-get", "-qq", "install", "tinyproxy-bin")
    directory.mkdir()
    (directory / "hosts").write_text(f"127.0.0.1 {HOST_NAME}\n")
    (directory / "allowed").write_text(f"^{HOST_NAME}$\n")
    log_file = directory / "proxy.log"
    (directory / "proxy.conf").write_text(
        f'Listen {address}\nPort {PROXY_PORT}\nLogFile "{log_file}"\nLogLevel Info\n'
        f'Filter "{directory}/allowed"\nFilterDefaultDeny Yes\n'
    )
    script = "mount --bind hosts /etc/hosts && exec tinyproxy -d -c proxy.conf"
    with (
        _create_server(directory, files) as server,
        subprocess.Popen(["unshare", "--mount", "sh", "-c", script], cwd=directory) as proxy,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            wait_until(lambda: log_file.exists() and "Accepting" in log_file.read_text())
            yield ProxiedServer(
                f"{HOST_NAME}:{server.server_port}", f"http://{address}:{PROXY_PORT}", log_file
            )
        finally:
            proxy.terminate()
            server.shutdown()


def build_apt_files(directory, package):
    """The paths of a flat apt repository at /apt, with one real package that has no files."""
    control = (
        f"Package: {package}\nVersion: 1\nArchitecture: all\nMaintainer: Test\nDescription: Test\n"
    )
    (directory / "DEBIAN").mkdir(parents=True, mode=0o755)
    (directory / "DEBIAN/control").write_text(control)
    archive = directory.with_suffix(".deb")
    host.run_command("dpkg-deb", "--build", directory, archive)
    index = (
        f"{control}Filename: package.deb\nSize: {archive.stat().st_size}\n"
        f"SHA256: {compute_sha256(archive)}\n"
    )
    return {"/apt/Packages": index.encode(), "/apt/package.deb": archive}
