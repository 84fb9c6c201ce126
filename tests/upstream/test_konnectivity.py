"""A hosted tenant with real Konnectivity, on a management cluster of two nodes."""

import time
from datetime import timedelta

import pytest

from kubewright.core import x509
from kubewright.core.manifests import build_haproxy_container, build_manifest
from kubewright.kubeadm.text import encode_base64
from tests.cluster.live import BUSYBOX
from tests.configs import build_local_config
from tests.harness.engine import EngineHarness
from tests.harness.kubernetes import LiveKubernetes
from tests.harness.waiting import wait_until
from tests.hosted.configs import DOMAIN, build_tenant_config
from tests.hosted.dns import DnsFixture
from tests.hosted.management import create_volume
from tests.upstream import images, konnectivity

pytestmark = pytest.mark.cluster

VERSION, API_NAME, NAMESPACE = "1.36.3", f"a.{DOMAIN}", "hosted-a"
AGENT_COUNT, WORKER_COUNT = 10, 2
WEBHOOK_CONFIG = """\
defaults
  mode http
  option http-buffer-request
  timeout client 30s
frontend webhook
  bind :8443 ssl crt /etc/haproxy/tls.pem
  http-request set-var(txn.uid) req.body,json_query('$.request.uid')
  http-request return status 200 content-type application/json lf-file /etc/haproxy/response.json
"""
WEBHOOK_RESPONSE = """{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response":
{"uid": "%[var(txn.uid)]", "allowed": false, "status": {"message": "denied by the tenant's pod"}}}
"""
AUTHENTICATION = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration"
COMPONENT_SETTINGS = {
    "clusterDomain": "prod.internal",
    "apiServerFiles": {"authentication-config": {"contentSecret": "authentication"}},
    "controllerManagerArgs": {"controllers": ["*", "-ttl-controller"]},
    "schedulerArgs": {"v": 2},
    "schedulerConfig": {
        "profiles": [{"schedulerName": name} for name in ("default-scheduler", "second")]
    },
    "etcdArgs": {"quota-backend-bytes": 3_000_000_000},
}
# The API server itself answers a plain HTTP request with status 400.
CLIENT_SCRIPT = """
while sleep 0.5; do
  start=$(date +%s)
  wget -T 10 -O- "http://$KUBERNETES_SERVICE_HOST:443" 2>&1 | grep -q ' 400 '
  echo "$start $?"
done
"""


def start_pod(tenant, name, container, **spec):
    meta = {"labels": {"app": name}}
    spec = {"containers": [container | {"name": name}], **spec}
    tenant.apply(build_manifest("Pod", name, "default", meta=meta, spec=spec))
    tenant.kubectl("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=90s")


def deploy_webhook(tenant):
    """A webhook that denies every ConfigMap named `denied`."""
    ca = x509.create_ca("webhook")
    serving = x509.issue_certificate(
        ca, "webhook", timedelta(days=1), subject_alternative_names=["webhook.default.svc"]
    )
    files = {
        "haproxy.cfg": WEBHOOK_CONFIG,
        "response.json": WEBHOOK_RESPONSE,
        "tls.pem": serving.certificate + serving.key,
    }
    service = {"selector": {"app": "webhook"}, "ports": [{"port": 443, "targetPort": 8443}]}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    webhook = {
        "name": "webhook.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [rule | {"operations": ["CREATE"]}],
        "matchConditions": [{"name": "name", "expression": "object.metadata.name == 'denied'"}],
        "clientConfig": {
            "service": {"namespace": "default", "name": "webhook"},
            "caBundle": encode_base64(ca.certificate),
        },
    }
    tenant.apply(
        build_manifest("ConfigMap", "webhook", "default", data=files),
        build_manifest("Service", "webhook", "default", spec=service),
        build_manifest("ValidatingWebhookConfiguration", "webhook", None, webhooks=[webhook])
        | {"apiVersion": "admissionregistration.k8s.io/v1"},
    )
    volumes = [{"name": "config", "configMap": {"name": "webhook"}}]
    start_pod(tenant, "webhook", build_haproxy_container("webhook"), volumes=volumes)


def wait_for_webhook(tenant):
    arguments = ("create", "configmap", "denied", "--dry-run=server")
    wait_until(lambda: "denied by the tenant's pod" in tenant.kubectl(*arguments, check=False), 90)


def add_agents(tenant, count):
    """Copies of the DaemonSet's pod. They use the pod network, so that several fit on a node."""
    daemon_set = tenant.get("daemonset", "konnectivity-agent", "-nkube-system")
    pod = daemon_set["spec"]["template"]["spec"] | {"hostNetwork": False, "dnsPolicy": "Default"}
    del pod["containers"][0]["livenessProbe"], pod["containers"][0]["readinessProbe"]
    tenant.apply(
        *(build_manifest("Pod", f"agent-{i}", "kube-system", spec=pod) for i in range(count))
    )


def get_metric(management, app, port, name):
    """A metric of the tenant's newest pod of `app` in the management cluster."""
    selector, order = f"-lapp.kubernetes.io/name={app}", "--sort-by=.metadata.creationTimestamp"
    pod = management.get("pods", "-n", NAMESPACE, selector, order)["items"][-1]["metadata"]["name"]
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}:{port}/proxy/metrics"
    return konnectivity.sum_metric(management.kubectl("get", "--raw", path), name)


def wait_for_agents(management, expected_count):
    name = konnectivity.AGENT_COUNT_METRIC
    wait_until(lambda: get_metric(management, "apiserver", 8134, name) == expected_count, 90)


def assert_component_settings_apply(management, tenant):
    start_pod(tenant, "dns", {"image": BUSYBOX, "command": ["sleep", "1h"]}, schedulerName="second")
    lookup = ("nslookup", "-type=a", "kubernetes.default.svc.prod.internal")
    wait_until(lambda: "10.96.0.1\n" in tenant.kubectl("exec", "dns", "--", *lookup), 60)
    assert "svc.prod.internal" in tenant.kubectl("exec", "dns", "--", "cat", "/etc/resolv.conf")
    assert get_metric(management, "etcd", 2381, "etcd_server_quota_backend_bytes") == 3e9
    assert "node.alpha.kubernetes.io/ttl" not in str(tenant.get_nodes())
    assert "apiserver_authentication_config" in tenant.kubectl("get", "--raw=/metrics")


def list_client_results(tenant, start_time):
    """The exit status of each request that the pod `client` began after `start_time`."""
    rows = [line.split() for line in tenant.kubectl("logs", "client").splitlines()]
    return [int(status) for start, status in rows if int(start) > start_time]


def assert_tunnels_work(tenant):
    """The management cluster has no route to the tenant's nodes or pods."""
    start_pod(tenant, "client", {"image": BUSYBOX, "command": ["sh", "-c", CLIENT_SCRIPT]})
    wait_until(lambda: 0 in list_client_results(tenant, 0), 60)
    assert tenant.kubectl("exec", "client", "--", "hostname") == "client\n"
    deploy_webhook(tenant)
    wait_for_webhook(tenant)


def assert_agents_are_idle_and_reconnect(management, tenant):
    add_agents(tenant, AGENT_COUNT - WORKER_COUNT)
    wait_for_agents(management, AGENT_COUNT)
    review_count = konnectivity.count_token_reviews(tenant)
    assert review_count >= AGENT_COUNT
    time.sleep(10)
    assert konnectivity.count_token_reviews(tenant) == review_count

    management.kubectl("rollout", "restart", "deployment/apiserver", "-n", NAMESPACE)
    management.kubectl("rollout", "status", "deployment/apiserver", "-n", NAMESPACE)
    wait_for_agents(management, AGENT_COUNT)
    wait_for_webhook(tenant)


def assert_switch_to_dns_fails_no_request(tenant):
    del tenant.cluster["controlPlane"]["hosted"]["address"]
    tenant.cluster["kubernetes"]["exposeMetrics"] = True
    switch_time = time.time()
    tenant.up_and_verify()
    [endpoint] = tenant.get("endpointslice", "kubernetes")["endpoints"]
    assert endpoint["addresses"] == ["192.0.0.8"]
    node_ip = tenant.get("pod", "client")["status"]["hostIP"]
    scrape = ("exec", "client", "--", "wget", "-qO-", f"http://{node_ip}:10249/metrics")
    wait_until(lambda: "kubeproxy_sync_proxy_rules" in tenant.kubectl(*scrape), 30)
    assert set(wait_until(lambda: list_client_results(tenant, switch_time), 60)) == {0}


def assert_node_loss_fails_no_request(tenant, management_node):
    management_node.stop()
    loss_time = time.time()
    wait_until(lambda: len(list_client_results(tenant, loss_time)) >= 10)
    assert set(wait_until(lambda: list_client_results(tenant, loss_time))) == {0}
    wait_for_webhook(tenant)


def prepare_management_nodes(management):
    """Returns the machine that will run the tenant's pods, and one that only forwards to it."""
    [worker] = management.get_nodes("general")
    [control_plane] = management.get_nodes().keys() - {worker}
    management.kubectl("taint", "node", control_plane, "node-role.kubernetes.io/control-plane-")
    management.kubectl("drain", worker, "--ignore-daemonsets")
    create_volume(management, management.get_machine(control_plane), "etcd")
    return management.get_machine(control_plane), management.get_machine(worker)


@pytest.fixture
def harness():
    with EngineHarness(LiveKubernetes()) as harness:
        yield harness


def test_tenant_with_konnectivity(harness, mirror, create_cluster, tmp_path, monkeypatch):
    mirror.add_image(*konnectivity.build_images())
    management = create_cluster(build_local_config(1, VERSION, general=1) | {"name": "eu1"})
    management.up()
    hosting_node, forwarding_node = prepare_management_nodes(management)

    hosted = {"nodePort": 30443, "konnectivity": True, "address": str(hosting_node.address)}
    config = build_tenant_config("a", VERSION, WORKER_COUNT, **hosted)
    tags = images.get_kubeadm_tags(VERSION)
    config["kubernetes"] |= COMPONENT_SETTINGS
    config["kubernetes"]["imageTags"] = {name: tags[name] for name in ("etcd", "coredns")}
    tenant = create_cluster(config, env=harness.env)
    tenant.set_secret("kubewright:managementKubeconfig", management.kubeconfig.read_text())
    tenant.set_secret("kubewright:authentication", AUTHENTICATION)
    tenant.up()
    assert "AuthenticationConfiguration" not in tenant.read_state_text() + tenant.transcript
    assert_tunnels_work(tenant)
    assert_component_settings_apply(management, tenant)
    assert_agents_are_idle_and_reconnect(management, tenant)

    client_dns = DnsFixture(tmp_path / "client-dns", {API_NAME: [hosting_node.address]})
    monkeypatch.setenv("PATH", path := client_dns.build_path_variable("pulumi", "kubectl"))
    tenant.env["PATH"] = path
    records = {API_NAME: [forwarding_node.address, hosting_node.address]}
    with DnsFixture(tmp_path / "worker-dns", records).serve_dns(tenant.network):
        assert_switch_to_dns_fails_no_request(tenant)
        assert_node_loss_fails_no_request(tenant, forwarding_node)
