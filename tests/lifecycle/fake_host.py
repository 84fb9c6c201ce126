"""A control plane host. Each `step_` method models that function of the node scripts."""

import asyncio
import hashlib
import json
import re
import time
from datetime import UTC, datetime

from kubewright.core.manifests import build_manifest

CA_FILE = "root/etc/kubernetes/pki/ca.crt"
KUBE_PROXY_CONFIG_MAP = build_manifest(
    "ConfigMap", "kube-proxy", "kube-system", data={"config.conf": "clusterCIDR: a"}
)


class ScriptError(Exception):
    pass


def get_version(bundle):
    return re.search(r"^VERSION=(.*)$", bundle["software.env"], re.MULTILINE)[1] if bundle else ""


class FakeHost:
    def __init__(self, cluster, name, address):
        self._cluster, self._etcd = cluster, cluster.etcd
        self.name, self.address = name, address
        self.is_powered_on = True
        self.allowed_peers = set()
        self.data_hash = 0x1234
        self._clear_state()

    def _clear_state(self):
        self.member_id = None  # set while the host has an etcd data directory
        self.applied_bundle = self.committed_bundle = None
        self.is_uncommitted = self.is_api_running = False
        self.initial_cluster = self.finalized_version = ""

    @property
    def is_serving(self):
        return self.is_api_running and self._etcd.is_healthy(self.member_id)

    def stop_services(self):
        self.is_api_running = False
        self._etcd.stop_member(self.member_id)

    def power_off(self):
        self.stop_services()
        self.is_powered_on = False

    def _require_etcd(self):
        if not self._etcd.is_healthy(self.member_id):
            raise ScriptError("etcd did not become ready.")

    def _restart_with(self, bundle):
        if self._etcd.is_healthy(self.member_id) and len(self._etcd.voters) > 1:
            assert self._etcd.has_quorum(self.member_id), f"restarting {self.name} loses quorum"
        self.applied_bundle = bundle
        self._etcd.start_member(self.member_id)
        self._require_etcd()
        self.is_api_running = True
        self._cluster.api.register_node(self.name)

    def step_probe_host(self, _bundle):
        now, bundle = int(time.time()), self.applied_bundle
        ca_digest = hashlib.sha256(bundle[CA_FILE].encode()).hexdigest() if bundle else ""
        properties = {
            "now": now,
            "ca": bundle.get("cluster.id", ca_digest) if bundle else "",
            "name": self.name if bundle else "",
            "digest": (self.committed_bundle or {}).get("digest", ""),
            "version": get_version(self.committed_bundle),
            "founding": self.initial_cluster,
        }
        if self.member_id:
            is_drifted = self.is_uncommitted and self.committed_bundle
            properties |= {
                "occupied": "yes",
                "has_data": "yes",
                "kubelet_error": "",
                "drift": "a change was applied but not committed" if is_drifted else "",
                "fullest_disk": " 40% /var/lib/etcd",
                "etcd_image": self._cluster.etcd_image,
                "finalized_version": self.finalized_version,
                "key_stage": (self.committed_bundle or {}).get("keys.stage", ""),
                "expires": now + 365 * 86400,
                "backups_enabled_at": now,
            }
            is_serving = self.is_serving and self.committed_bundle
            properties |= {"serving": "yes"} if is_serving else {"api_error": ""}
            if not self._etcd.is_healthy(self.member_id):
                properties["etcd_error"] = "its health check times out"
        return "".join(f"{key}={value}\n" for key, value in properties.items())

    def step_get_etcd_status(self, _bundle):
        return self._etcd.format_status() if self._etcd.is_healthy(self.member_id) else ""

    def step_get_etcd_hashes(self, _bundle, endpoints):
        hosts = {f"https://{host.address}:2379": host for host in self._cluster.hosts.values()}
        responses = (
            [{"Endpoint": url, "HashKV": {"hash": hosts[url].data_hash}}]
            for url in endpoints.split(",")
        )
        return "".join(f"{json.dumps(response)}\n" for response in responses)

    def step_get_etcd_image(self, _bundle):
        return f"{self._cluster.etcd_image}\n"

    def step_etcdctl(self, _bundle, *arguments):
        self._etcd.run_etcdctl(self.member_id, *arguments)

    def step_allow_peers(self, _bundle, *addresses):
        self.allowed_peers = set(addresses)

    def step_start_etcd(self, bundle, initial_cluster, state, _image=""):
        self.applied_bundle = bundle
        # The first host of a bootstrap starts its API server together with etcd.
        self.is_api_running |= state == "new" and initial_cluster.startswith(f"{self.name}=")
        if self.member_id:
            self._etcd.start_member(self.member_id)
            return
        self.initial_cluster = initial_cluster if state == "new" else ""
        self.member_id = self._etcd.start_new_member(
            self.name, self.address, initial_cluster, state
        )

    async def step_start_api(self, bundle):
        for _ in range(10):  # During a bootstrap, the other members start concurrently.
            await asyncio.sleep(0)
        self._require_etcd()
        self.is_api_running = True
        self._cluster.api.register_node(self.name)
        self.step_save_current_bundle(bundle)

    def step_stop_api(self, _bundle):
        self.is_api_running = False

    def step_save_current_bundle(self, bundle):
        self.committed_bundle, self.is_uncommitted = bundle, False

    def step_configure_control_plane(self, bundle):
        self.finalized_version = self.finalized_version or get_version(self.committed_bundle)
        self.is_uncommitted = True
        self._restart_with(bundle)
        if self._cluster.crashes_api_server(bundle):
            self.step_roll_back(bundle)
            raise ScriptError("The node was rolled back to the previous configuration.")
        return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ\n")

    def step_roll_back(self, _bundle):
        self._restart_with(self.committed_bundle)
        self.is_uncommitted = False

    def step_restart_services(self, _bundle):
        self._etcd.start_member(self.member_id)
        self.is_api_running = self.committed_bundle is not None

    def step_repair_control_plane(self, bundle):
        bundle = self.committed_bundle or bundle
        self.applied_bundle = bundle
        self._etcd.start_member(self.member_id)
        self._require_etcd()
        self.is_api_running = True
        self._cluster.api.register_node(self.name)
        self.step_save_current_bundle(bundle)

    def step_restart_kubelet(self, _bundle):
        self._cluster.api.register_node(self.name)

    def step_reset_node(self, _bundle):
        assert self.member_id not in self._etcd.members, f"{self.name} was reset as an etcd member"
        self._clear_state()

    def step_snapshot_before_change(self, _bundle):
        if not self.committed_bundle:
            raise ScriptError("This member has not finished joining.")
        self._require_etcd()

    def step_upload_cluster_config(self, _bundle, *_parts):
        if not self.is_serving:
            raise ScriptError("The API server is not ready.")

    def step_render_kube_proxy(self, _bundle):
        return json.dumps(KUBE_PROXY_CONFIG_MAP)

    def step_finalize_member(self, bundle, *addresses):
        self.initial_cluster, self.finalized_version = "", get_version(bundle)
        self.step_allow_peers(bundle, *addresses)
