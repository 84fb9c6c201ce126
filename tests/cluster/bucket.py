"""A real S3 server that verifies signatures: SeaweedFS, on the host's address in a test network."""

import contextlib
import json
import subprocess

from kubewright.core import tools
from tests import environment
from tests.harness.waiting import wait_until

ACCESS_KEY, SECRET_KEY = "TESTACCESSKEY", 'test/Secret+Key $(x) "q" \\ {{ é'


def curl(*arguments):
    signing_flags = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}"]
    payload_flags = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    result = subprocess.run(
        ["curl", "-fsS", *signing_flags, *payload_flags, *arguments], capture_output=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.decode() or "empty"


@contextlib.contextmanager
def serve_bucket(directory, address):
    """Yields the value for `backup.s3`."""
    with environment.use_host_network():
        install_script = (
            "from kubewright.core import tools; tools.install_prefix('seaweedfs==4.18')"
        )
        subprocess.run(["python", "-c", install_script], check=True)
    weed = tools.install_prefix("seaweedfs==4.18") / "bin/weed"
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {
        "name": "test",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    directory.mkdir()
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [
        f"-ip={address}",
        "-dir=.",
        "-s3",
        "-s3.config=s3.json",
        "-master.volumeSizeLimitMB=64",
    ]
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen([weed, "server", *flags], cwd=directory, stdout=log, stderr=log) as server,
    ):
        try:
            endpoint = f"http://{address}:8333"
            wait_until(lambda: curl("-X", "PUT", f"{endpoint}/backups"))
            yield {"endpoint": endpoint, "bucket": "backups"}
        finally:
            server.kill()
