"""Recovery from lost machines, a lost control plane and expired certificates."""

import base64
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.cluster import bucket
from tests.cluster.clients import ConfigMapWriter
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.e2e

PKI = "/etc/kubernetes/pki"


def test_failed_control_plane_nodes_are_replaced(tmp_path):
    with LiveCluster(tmp_path, build_local_config(3, general=1)) as live:
        live.up_and_verify()
        first, second, _ = sorted(live.get_nodes("cp"))
        instance_id = live.get_machine(first).instance_id
        with ConfigMapWriter(live.kubeconfig, timeout=2) as writer:
            live.get_machine(first).destroy()
            live.up_and_verify("--refresh")
            assert live.get_machine(first).instance_id != instance_id
            assert len(live.get_voting_members()) == 3

            # Still powered on, so the cloud reports no drift for it.
            live.get_machine(second).run("ip", "link", "set", "eth0", "down")
            output = live.up_expecting_failure("--refresh")
            assert f"No SSH connection to {second}" in output
            live.cluster["controlPlane"]["retire"] = [second]
            live.up_and_verify()
        assert len(live.get_voting_members()) == 3
        assert second not in live.get_nodes()
        writer.assert_no_writes_lost()


def read_secret(live):
    return base64.b64decode(live.get("secret", "kept")["data"]["key"]).decode()


def test_restore_onto_the_same_machines_and_onto_new_ones(tmp_path):
    with LiveCluster(tmp_path, build_local_config(3, general=2)) as live:
        live.up()
        with bucket.serve_bucket(tmp_path / "s3", live.network.host_address) as s3:
            live.cluster["backup"] = {"interval": "10s", "keep": 2, "s3": s3}
            live.set_secret("kubewright:s3AccessKey", bucket.ACCESS_KEY)
            live.set_secret("kubewright:s3SecretKey", "a wrong secret")
            assert "Check backup.s3" in live.up_expecting_failure()
            live.set_secret("kubewright:s3SecretKey", bucket.SECRET_KEY)
            live.up_and_verify()
            live.kubectl("create", "secret", "generic", "kept", "--from-literal=key=value")
            worker_uids = live.get_node_uids("general")
            with ConfigMapWriter(live.kubeconfig) as writer:
                seen_keys = set()

                def has_rotated_uploads():
                    listing = bucket.curl(f"{s3['endpoint']}/backups?list-type=2")
                    current_keys = {
                        key for key in listing.split("<Key>")[1:] if "/scheduled-" in key
                    }
                    seen_keys.update(key.partition("<")[0] for key in current_keys)
                    return len(seen_keys) > 2 and len(current_keys) == 2

                wait_until(has_rotated_uploads)
            file = tmp_path / "snapshot.db"
            name = live.kubewright("backup", "--output", file).strip()
            live.kubectl("delete", "secret", "kept")

            corrupt_file = tmp_path / "damaged.db"
            corrupt_file.write_bytes(bytes(8) + b"x" + file.read_bytes()[9:])
            assert "is damaged" in live.kubewright("restore", corrupt_file, "--yes", check=False)
            assert "Not confirmed" in live.kubewright("restore", file, stdin="no\n", check=False)
            live.kubectl("get", "secret", "kept", check=False)
            live.kubewright("restore", file, stdin="t\n")
            assert read_secret(live) == "value"
            machines = list(map(live.get_machine, live.get_nodes("cp")))
            assert "etcd.before-" in machines[0].run("ls", "/var/lib")
            live.up_and_verify("--refresh")

            for machine in machines:
                machine.destroy()
            assert "kubewright restore" in live.up_expecting_failure("--refresh")
            assert "etcd" not in machines[0].run("ls", "/var/lib").split()
            live.kubewright("restore", name, "--yes")
            live.up_and_verify("--refresh")
            # `status` fails if the bucket is unreachable, so this must run while it is served.
            assert len(live.get_voting_members()) == 3
        assert read_secret(live) == "value"
        assert live.get_node_uids("general") == worker_uids
        assert len(live.deploy_web()) == 2
        writer.assert_no_writes_lost()
        assert bucket.SECRET_KEY not in live.transcript


def read_certificate(machine, path):
    return x509.load_pem_x509_certificate(machine.run("cat", path).encode())


def expire_certificate(machine, path, ca_machine, ca_key_path):
    """Reissue the certificate at `path` with an expiry date in the past."""
    old, past = read_certificate(machine, path), datetime.now(UTC) - timedelta(days=1)
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), 1, past - timedelta(days=1), past
    )
    for extension in old.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    key = serialization.load_pem_private_key(ca_machine.run("cat", ca_key_path).encode(), None)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
    pem_remainder = machine.run("cat", path).partition("-----END CERTIFICATE-----\n")[2]
    machine.run("tee", path, stdin=pem + pem_remainder)


def test_certificates_renew_unattended_and_expired_ones_are_repaired(tmp_path):
    config = build_local_config(3, general=1)
    config["kubernetes"]["certificateLifetime"] = "3m"
    with LiveCluster(tmp_path, config) as live:
        live.up()
        *control_plane_machines, worker = map(live.get_machine, sorted(live.get_nodes()))
        first_expiry = max(
            read_certificate(m, f"{PKI}/apiserver.crt").not_valid_after_utc
            for m in control_plane_machines
        )
        with ConfigMapWriter(live.kubeconfig) as writer:
            wait_until(lambda: datetime.now(UTC) > first_expiry + timedelta(seconds=10), 240)
        assert writer.failures == []
        assert len(live.deploy_web()) == 2

        live.cluster["kubernetes"]["certificateLifetime"] = "8760h"
        live.up()
        kubelet_certificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"
        expire_certificate(worker, kubelet_certificate, control_plane_machines[0], f"{PKI}/ca.key")
        for machine in control_plane_machines:
            machine.run("systemctl", "disable", "--now", "kubewright-renew.timer")
            for path in (kubelet_certificate, f"{PKI}/apiserver.crt"):
                expire_certificate(machine, path, machine, f"{PKI}/ca.key")
            for name in ("etcd/server", "etcd/peer", "apiserver-etcd-client"):
                expire_certificate(machine, f"{PKI}/{name}.crt", machine, f"{PKI}/etcd/ca.key")
        for machine in (*control_plane_machines, worker):
            machine.stop()
            machine.start()
        live.kubectl("get", "nodes", "--request-timeout=3s", check=False)
        live.up_and_verify("--refresh")
        expiry = datetime.fromisoformat(live.get_outputs()["certificatesExpire"])
        assert expiry > datetime.now(UTC) + timedelta(days=300)
        writer.assert_no_writes_lost()
