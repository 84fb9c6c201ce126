"""Downloads by install.sh, with the real curl, from a loopback server that injects faults."""

import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.install.script import run_script

PROGRAM = random.Random(0).randbytes(100_000)
CHECKSUMS = f"{hashlib.sha256(PROGRAM).hexdigest()}  runc.amd64\n".encode()


class Handler(BaseHTTPRequestHandler):
    """Redirects each request once, as GitHub does for release files."""

    def do_GET(self):
        if not self.path.startswith("/storage"):
            self.send_response(302)
            self.send_header("Location", f"/storage{self.path}")
            self.end_headers()
            return
        name = self.path.rpartition("/")[2]
        faults = self.server.faults.get(name)
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault != "no_response":
            self.send_file(PROGRAM if name == "runc.amd64" else CHECKSUMS, fault)

    def send_file(self, content, fault):
        byte_range = self.headers["Range"] if self.server.supports_range else None
        offset = int(byte_range.removeprefix("bytes=").rstrip("-")) if byte_range else 0
        body = content[offset:]
        if content is PROGRAM:
            self.server.offsets.append(offset)
        self.send_response(206 if byte_range else 200)
        if byte_range:
            self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
        if fault != "disconnect_without_length":
            self.send_header("Content-Length", len(body))
        self.end_headers()
        if fault == "corrupt":
            body = bytes(len(body))
        elif fault:
            body = body[: len(body) // 2]
        try:
            self.wfile.write(body)
            if fault == "stall":
                self.rfile.read()  # returns when curl disconnects
        except ConnectionError:
            pass

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.offsets, server.supports_range = {}, [], True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def download_runc(server, directory):
    variables = f"MIRROR=http://127.0.0.1:{server.server_port} RUNC=1 ARCH=amd64"
    return run_script(directory, f"{variables}\ninstall_component runc fetch_runc")


def assert_installed(result, directory):
    assert result.returncode == 0, result.stderr
    files = {path.name: path.read_bytes() for path in (directory / "software/runc").iterdir()}
    assert files == {"runc": PROGRAM}


@pytest.mark.parametrize(
    ("faults", "expected_offsets"),
    [
        ([], [0]),
        (["disconnect"], [0, 50_000]),
        (["stall"], [0, 50_000]),
        (["disconnect", 503, "no_response", "disconnect"], [0, 50_000, 75_000]),
        (["disconnect_without_length"], [0, 0]),
        (["disconnect", "corrupt"], [0, 50_000, 0]),
    ],
    ids=str,
)
def test_a_failed_transfer_resumes_or_restarts(server, tmp_path, faults, expected_offsets):
    server.faults["runc.amd64"] = list(faults)
    assert_installed(download_runc(server, tmp_path), tmp_path)
    assert server.offsets == expected_offsets


@pytest.mark.parametrize("fault", ["disconnect", "stall"])
def test_a_transfer_restarts_if_the_server_ignores_range(server, tmp_path, fault):
    server.faults["runc.amd64"], server.supports_range = [fault], False
    assert_installed(download_runc(server, tmp_path), tmp_path)


@pytest.mark.parametrize("fault", ["disconnect", "stall"])
def test_a_failed_transfer_of_the_checksums_is_retried(server, tmp_path, fault):
    server.faults["runc.sha256sum"] = [fault]
    assert_installed(download_runc(server, tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [("corrupt", "does not match its published checksum"), (403, "Could not download")],
)
def test_a_permanent_fault_installs_nothing(server, tmp_path, fault, expected_message):
    server.faults["runc.amd64"] = [fault] * 100
    result = download_runc(server, tmp_path)
    assert result.returncode == 1
    assert expected_message in result.stderr
    assert not (tmp_path / "software/runc").exists()
