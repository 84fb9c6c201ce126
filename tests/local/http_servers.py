"""Two machines that serve HTTPS on the API port, and HTTP on etcd's port and a node port."""

from kubewright.local_runtime.machine import Machine
from tests.harness.waiting import wait_until
from tests.local.support import NO_USERS, can_connect, wait_until_booted

# Responds with the machine's hostname. /readyz succeeds unless /run/unready exists.
# If /run/slow exists, a TLS handshake takes 0.3 s. As in an API server, it blocks no other client.
# A POST's body is read after the number of seconds in its path.
_SERVER_SCRIPT = """
import http.server, os, socket, ssl, threading, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        unready = self.path == "/readyz" and os.path.exists("/run/unready")
        self.send_response(500 if unready else 200)
        self.end_headers()
        self.wfile.write(socket.gethostname().encode())
    def do_POST(self):
        time.sleep(int(self.path[1:]))
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()
servers = [http.server.ThreadingHTTPServer(("", port), Handler) for port in (6443, 2379, 30080)]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/run/tls.pem")
tls.sni_callback = lambda *_: time.sleep(0.3 * os.path.exists("/run/slow"))
servers[0].socket = tls.wrap_socket(
    servers[0].socket, server_side=True, do_handshake_on_connect=False
)
for server in servers:
    threading.Thread(target=server.serve_forever).start()
"""
_CREATE_CERTIFICATE_COMMAND = (
    "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout /run/tls.pem -out /run/tls.pem"
)


def boot_http_servers(network):
    options = {"control_plane": True, "pod_network": True, "bare": True}
    machines = [Machine(network, name).create(NO_USERS, **options) for name in ("one", "two")]
    for machine in machines:
        wait_until_booted(machine)
        machine.run("sh", "-c", _CREATE_CERTIFICATE_COMMAND)
        machine.run("systemd-run", "python3", "-c", _SERVER_SCRIPT)
    for machine in machines:
        wait_until(lambda machine=machine: can_connect(machine, machine.address, 30080), 60)
    return machines
