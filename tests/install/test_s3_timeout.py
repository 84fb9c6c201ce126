"""A snapshot upload, with the real curl, to a loopback server that never responds."""

import socket

from tests.install.script import run_script

CURL_TIMED_OUT = 28
FAKE_ETCD = """
is_etcd_healthy() { :; }
is_etcd_leader() { :; }
step_etcdctl() { echo snapshot >"$3"; }
"""


def test_a_stalled_upload_times_out_and_keeps_the_local_snapshot(tmp_path):
    (tmp_path / "s3.curlrc").touch()
    # The kernel completes each TCP handshake, and nothing reads the request.
    with socket.create_server(("127.0.0.1", 0)) as server:
        settings = f"BUCKET=http://127.0.0.1:{server.getsockname()[1]}/bucket PREFIX=a KEEP=3"
        result = run_script(tmp_path, "step_backup", FAKE_ETCD + settings)
        assert result.returncode == CURL_TIMED_OUT, result.stderr
        connection, _ = server.accept()
        with connection:
            assert connection.recv(4096).startswith(b"PUT /bucket/a/scheduled-")
    assert f"curl: ({CURL_TIMED_OUT})" in (tmp_path / "run/backup-s3.error").read_text()
    assert [path.read_text() for path in (tmp_path / "backups").iterdir()] == ["snapshot\n"]
