"""A rotation of the CAs with add-ons and verified kubelet certificates."""

from kubewright.config import charts
from tests.cluster.credentials import LeakedCredentials
from tests.configs import build_local_config
from tests.upstream import cni_images, test_cni
from tests.upstream.test_cni import harness  # noqa: F401 (a fixture)


def test_add_ons_and_kubelet_certificates_follow_a_new_ca(mirror, create_cluster, harness):  # noqa: F811
    mirror.add_image(*cni_images.build_flannel_images(), cni_images.build_approver_image())
    config = build_local_config(1, "1.36.3", general=1)
    config["kubernetes"]["cni"] = "flannel"
    live = create_cluster(config, env=harness.env)
    live.up()
    leaked = LeakedCredentials(live)
    harness.call_log.take()

    live.cluster["rotation"] = {"certificateAuthority": 1}
    live.up_and_verify()
    assert harness.call_log.take().steps == []
    leaked.assert_only_revoked("certificateAuthority")
    test_cni.assert_releases_are_deployed(live)
    approver = f"deployment/{charts.CSR_APPROVER.name}"
    live.kubectl("rollout", "status", test_cni.SYSTEM, approver, "--timeout=60s")
    (control_plane,), (worker,) = live.get_nodes("cp"), live.get_nodes("general")
    live.apply(test_cni.build_pod("client", control_plane), test_cni.build_pod("server", worker))
    live.kubectl("expose", "pod", "server", "--port=80", "--target-port=8080")
    live.kubectl("wait", "pods", "--all", "--for=condition=Ready", "--timeout=90s")
    test_cni.assert_kubelet_certificates_are_verified(live)
    test_cni.assert_pods_connect_across_nodes(live)
