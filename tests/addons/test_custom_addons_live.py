"""`addons.charts` and `addons.manifests`, through the real engine, Helm and an API server."""

import base64
import contextlib
import json
import ssl
import subprocess
from urllib.parse import urlsplit

import aiohttp
import pytest
import yaml

from kubewright.kubeadm.settings import Endpoint
from kubewright.lifecycle import api
from tests.addons.charts import VALUES_TEMPLATE, build_crd, build_object, write_chart
from tests.addons.recipes import find_blocks, read_sections
from tests.addons.support import build_static_config
from tests.harness.call_log import is_sequential
from tests.harness.engine import EngineHarness
from tests.harness.kubernetes import LiveKubernetes
from tests.harness.simulated import SimulatedHosts
from tests.harness.stack import Stack

pytestmark = pytest.mark.e2e

PASSWORD = "first-marker: {{ \"'\\ $HOME,\n#"
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def connect_plugin_to(server, monkeypatch):
    """The simulated hosts have no API server, so the plugin's requests go to `server`."""
    kubeconfig, directory = yaml.safe_load(server.kubeconfig), server.kubeconfig_file.parent
    user, url = kubeconfig["users"][0]["user"], kubeconfig["clusters"][0]["cluster"]["server"]
    parts = [base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")]
    (directory / "admin.pem").write_bytes(b"".join(parts))
    tls_context = ssl.create_default_context(cafile=directory / "ca.crt")
    tls_context.load_cert_chain(directory / "admin.pem")
    endpoint = Endpoint(host="127.0.0.1", port=urlsplit(url).port)

    @contextlib.asynccontextmanager
    async def open_client(executor, _):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls_context)) as http:
            yield api.ApiClient(executor, http, [(endpoint, None)], endpoint.host, 30)

    monkeypatch.setattr(api, "open_client", open_client)


@pytest.fixture
def stack(api_server, tmp_path, monkeypatch):
    kubernetes = LiveKubernetes(waits=False, charts=tmp_path)
    kubernetes.get_kubeconfig = lambda _: api_server.kubeconfig
    connect_plugin_to(api_server, monkeypatch)
    cluster = build_static_config(kubernetes={"cni": "none"}, protect=False)
    with EngineHarness(kubernetes, SimulatedHosts()) as harness:
        stack = Stack(tmp_path, cluster, env=harness.env)
        stack.call_log = harness.call_log
        stack.set_secret("kubewright:sshPrivateKey", "not used by simulated hosts")
        yield stack


def apply_and_verify(stack):
    """Return the steps of an `up`, after which the preview must be empty."""
    stack.call_log.take()
    stack.up()
    steps = stack.call_log.take()
    assert stack.preview_changes() == []
    return steps


def build_chart_entry(**settings):
    return {"repository": "oci://charts.example.com/all", "version": "1.0.0"} | settings


def test_chart_with_a_crd_and_its_object_are_installed_updated_and_removed(stack, api_server):
    def get_values():
        return json.loads(api_server.get("configmap/widgets", "-nwidgets")["data"]["values"])

    for version, api_versions in (("1.0.0", ["v1beta1"]), ("1.1.0", ["v1beta1", "v1"])):
        crd = json.dumps(build_crd("Widget", *api_versions))
        write_chart(stack.directory, "widgets", version, crd, VALUES_TEMPLATE)
    values = {"logins": [{"url": "db://app:${kubewright:password}@db"}], "size": 1}
    chart = build_chart_entry(namespace="widgets", secrets=["password"], values=values)
    widget = build_object("example.com/v1beta1", "Widget", "first", spec={"size": 1})
    manifest = {"dependsOn": ["widgets"], "content": json.dumps(widget)}
    addons = {"charts": {"widgets": chart}, "manifests": {"first": manifest}}
    stack.cluster["addons"] = addons

    assert "the secret kubewright:password is not set" in stack.up_expecting_failure()
    assert not stack.call_log.steps
    stack.set_secret("kubewright:password", PASSWORD)
    assert ("create", "kubernetes:example.com/v1beta1:Widget", "prod/first") in (
        stack.preview_changes()
    )
    steps = apply_and_verify(stack)
    kinds = ("Readiness", "Release", "Widget")
    assert is_sequential(*(steps.find("create", kind) for kind in kinds))
    assert get_values() == {"logins": [{"url": f"db://app:{PASSWORD}@db"}], "size": 1}
    assert "first-marker" not in stack.read_state_text() + stack.transcript
    uid = api_server.get("widget/first")["metadata"]["uid"]

    # One update: a new chart version with no values, a new API version, and a renamed entry.
    addons["charts"]["widgets"] = build_chart_entry(namespace="widgets", version="1.1.0")
    widget |= {"apiVersion": "example.com/v1", "spec": {"size": 2}}
    addons["manifests"] = {"renamed": manifest | {"content": json.dumps(widget)}}
    steps = apply_and_verify(stack)
    assert is_sequential(steps.find("update", "Release"), steps.find("update", "Widget"))
    assert get_values() == {}
    live_widget = api_server.get("widgets.v1.example.com/first")
    assert (live_widget["metadata"]["uid"], live_widget["spec"]) == (uid, {"size": 2})

    stack.cluster["addons"] = {}
    steps = apply_and_verify(stack)
    assert is_sequential(steps.find("delete", "Widget"), steps.find("delete", "Release"))
    assert api_server.get("crd/widgets.example.com") is None
    assert api_server.get("configmap/widgets", "-nwidgets") is None


def test_removing_a_chart_that_holds_data_requires_delete_data(stack, api_server):
    kept_claim = build_object("v1", "PersistentVolumeClaim", "kept", spec=CLAIM_SPEC)
    kept_claim["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    claim = build_object("v1", "PersistentVolumeClaim", "database", spec=CLAIM_SPEC)
    objects = [kept_claim, claim, build_crd("Table", "v1"), build_crd("View", "v1")]
    write_chart(stack.directory, "database", "1.0.0", *map(json.dumps, objects))
    chart = build_chart_entry(namespace="database")
    stack.cluster["addons"] = {"charts": {"database": chart}}
    stack.up()
    api_server.apply([build_object("example.com/v1", "Table", "orders")])

    stack.cluster["addons"] = {}
    output = stack.up_expecting_failure("--continue-on-error")
    assert "PersistentVolumeClaim database/database" in output
    assert "CustomResourceDefinition tables.example.com (objects: 1)" in output
    assert "database/kept" not in output
    assert "views.example.com" not in output
    assert api_server.get("tables.example.com/orders")
    assert "deletionTimestamp" not in api_server.get("pvc/database", "-ndatabase")["metadata"]

    stack.cluster["addons"] = {"charts": {"database": chart | {"deleteData": True}}}
    stack.up()
    stack.cluster["addons"] = {}
    stack.up()
    # No controller removes the claim's finalizer here.
    assert "deletionTimestamp" in api_server.get("pvc/database", "-ndatabase")["metadata"]


def test_objects_that_hold_data_outlive_their_manifest_and_are_adopted_again(stack, api_server):
    def get_uids(*names):
        objects = api_server.get(*names, "-nshop") or {"items": []}
        metadata = [item["metadata"] for item in objects["items"]]
        return [item["uid"] for item in metadata if "deletionTimestamp" not in item]

    gadget = build_object("example.com/v1", "Gadget", "a", spec={"key": "${kubewright:password}"})
    secret = build_object("v1", "Secret", "a", stringData={"key": "${kubewright:password}"})
    objects = [
        gadget,
        secret,
        build_object("v1", "PersistentVolumeClaim", "a", spec=CLAIM_SPEC),
        build_object("rbac.authorization.k8s.io/v1", "ClusterRole", "shop::reader"),
        build_crd("Gadget", "v1"),
        build_object("v1", "Namespace", "shop"),
    ]
    (stack.directory / "shop.yaml").write_text(yaml.safe_dump_all(objects))
    manifest = {"path": "shop.yaml", "namespace": "shop", "secrets": ["password"]}
    stack.cluster["addons"] = addons = {"manifests": {"shop": manifest}}
    stack.set_secret("kubewright:password", PASSWORD)
    apply_and_verify(stack)
    assert api_server.get("gadget/a", "-nshop")["spec"] == {"key": PASSWORD}
    retained_names = ("namespace/shop", "pvc/a", "crd/gadgets.example.com")
    deleted_names = ("gadget/a", "secret/a", "clusterrole/shop::reader")
    retained_uids, deleted_uids = get_uids(*retained_names), get_uids(*deleted_names)
    assert len(retained_uids) == len(deleted_uids) == 3

    api_server.kubectl("patch", "secret/a", "-nshop", '-p={"stringData": {"key": "edited"}}')
    stack.set_secret("kubewright:password", "second-marker")
    apply_and_verify(stack)
    encoded_password = api_server.get("secret/a", "-nshop")["data"]["key"]
    assert base64.b64decode(encoded_password) == b"second-marker"
    assert get_uids(*deleted_names) == deleted_uids
    for text in ("first-marker", "second-marker", encoded_password):
        assert text not in stack.read_state_text() + stack.transcript

    stack.cluster["addons"] = {}
    apply_and_verify(stack)
    assert (get_uids(*retained_names), get_uids(*deleted_names)) == (retained_uids, [])

    write_chart(stack.directory, "shop", "1.0.0", VALUES_TEMPLATE)
    stack.cluster["addons"] = addons | {"charts": {"store": build_chart_entry(chart="shop")}}
    stack.up()
    assert get_uids(*retained_names) == retained_uids

    # A destroy sends no request that a finalizer, a webhook or a dead API server could block.
    stack.call_log.take()
    stack.destroy()
    assert stack.get_resources() == []
    deleted_tokens = {step.token for step in stack.call_log.steps}
    assert "kubewright:index:ControlPlane" in deleted_tokens
    assert not [token for token in deleted_tokens if "kubernetes:" in token or "Release" in token]


def test_drift_detection_recipe_fails_after_a_change_by_hand(stack, api_server):
    def run_recipe():
        return subprocess.run(
            ["sh", "-ec", script.replace("prod", "test")],
            cwd=stack.directory,
            env=stack.env,
            capture_output=True,
            text=True,
        )

    (block,) = find_blocks(read_sections("recipes")["CI with drift detection"], "sh")
    script = block.partition("kubewright install-tools\n")[2]  # the earlier lines need the network
    config_map = build_object("v1", "ConfigMap", "drift")
    stack.cluster["addons"] = {"manifests": {"drift": {"content": json.dumps(config_map)}}}
    stack.up()
    result = run_recipe()
    assert result.returncode == 0, result.stdout + result.stderr
    api_server.kubectl("delete", "configmap/drift")
    result = run_recipe()
    assert result.returncode != 0
    assert "prod/drift" in result.stdout
    assert api_server.get("configmap/drift") is None
