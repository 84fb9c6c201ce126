"""Test doubles of kubelets, a cloud controller manager, a CSI driver and an autoscaler.

The API server, the scheduler and the controller manager are real. Nodes have no address, so logs
and exec fail. Events and finalizers follow the upstream controllers that each method names.
"""

import asyncio
import contextlib
import secrets
import subprocess
import threading
import time
from datetime import UTC, datetime

from aiohttp import web

from kubewright.core.manifests import build_manifest, get_collection_path, get_object_path
from kubewright.lifecycle import api
from kubewright.lifecycle.ssh import SshExecutor
from kubewright.stacks.terminal_logger import TerminalLogger

DRIVER = "disks.example.com"
ZONE = "topology.kubernetes.io/zone"
_LOAD_BALANCER_FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
_VOLUME_FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer"
_DELETION_SECONDS = 7  # longer than the namespace controller's delay of 5 s
_CONTROLLERS = "namespace,persistentvolume-binder,pvc-protection,pv-protection"


def build_node(name, pool="general", zone="a", owner="pulumi", taints=(), ready="True", message=""):
    labels = {
        "kubernetes.io/hostname": name,
        "kubewright.io/pool": pool,
        "kubewright.io/owner": owner,
        ZONE: zone,
    }
    return build_manifest(
        "Node",
        name,
        None,
        meta={"labels": labels},
        spec={"providerID": f"test://{name}", "taints": list(taints)},
        status={
            "conditions": [{"type": "Ready", "status": ready, "message": message}],
            "capacity": {"cpu": "2", "memory": "2Gi", "pods": "10"},
        },
    )


@contextlib.contextmanager
def run_control_plane(server):
    """Run kube-scheduler and kube-controller-manager, neither of which listens on a port."""
    flags = [f"--kubeconfig={server.kubeconfig_file}", "--secure-port=0", "--leader-elect=false"]
    commands = [
        [server.bin_directory / "kube-scheduler", *flags],
        [server.bin_directory / "kube-controller-manager", *flags, f"--controllers={_CONTROLLERS}"],
    ]
    with contextlib.ExitStack() as cleanup:
        log = cleanup.enter_context((server.kubeconfig_file.parent / "controllers.log").open("w"))
        for command in commands:
            process = cleanup.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            cleanup.callback(process.kill)
        yield


class FakeCloud:
    """`faults` selects misbehaviour by name. The other attributes are the billed resources."""

    def __init__(self, state, directory):
        self._access, self._directory = state.api_access, directory
        self._stop = threading.Event()
        self._deletion_times = {}
        self.faults = set()
        self.load_balancers, self.disks, self.machines = set(), set(), set()
        self.node_by_pod = {}

    def __enter__(self):
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    async def _serve_id(self, _):
        return web.Response(text="" if "no targets" in self.faults else max(self.load_balancers))

    async def _run(self):
        application = web.Application()
        application.router.add_get("/id", self._serve_id)
        runner = web.AppRunner(application)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 80).start()
        executor = SshExecutor(self._access, TerminalLogger())
        async with api.open_client(executor, self._access.api) as self._client:
            while not self._stop.is_set():
                for kind, reconcile in (
                    ("Pod", self._reconcile_pod),
                    ("Service", self._reconcile_service),
                    ("PersistentVolumeClaim", self._reconcile_claim),
                    ("PersistentVolume", self._reconcile_volume),
                    ("Node", self._reconcile_node),
                ):
                    for item in await self._client.list_items(f"/api/v1/{kind.lower()}s"):
                        with contextlib.suppress(api.ApiError):  # retried in the next iteration
                            await reconcile(item | {"apiVersion": "v1", "kind": kind})
                await asyncio.sleep(0.3)
        await runner.cleanup()

    async def _create(self, item):
        await self._client.request_ignoring_status(409, "POST", get_collection_path(item), item)

    async def _patch(self, item, subresource="", **patch):
        await self._client.request("PATCH", get_object_path(item) + subresource, patch)

    async def _record_event(self, item, event_type, reason, message):
        name, namespace = item["metadata"]["name"], item["metadata"]["namespace"]
        event = build_manifest(
            "Event",
            f"{name}.{reason.lower()}",
            namespace,
            involvedObject={"kind": item["kind"], "name": name, "namespace": namespace},
            type=event_type,
            reason=reason,
            message=message,
            lastTimestamp=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        )
        await self._create(event)

    def _has_deletion_finished(self, item):
        start_time = self._deletion_times.setdefault(item["metadata"]["uid"], time.monotonic())
        is_due = time.monotonic() - start_time > _DELETION_SECONDS
        return is_due and "no deletion" not in self.faults

    async def _reconcile_pod(self, pod):
        """The kubelet."""
        name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
        if "deletionTimestamp" in pod["metadata"]:
            return await self._client.request(
                "DELETE", get_object_path(pod), {"gracePeriodSeconds": 0}
            )
        if not node:
            return await self._scale_up(pod) if name == "scale-up" else None
        if pod["status"]["phase"] != "Pending":
            return None
        self.node_by_pod[name] = node
        [container] = pod["spec"]["containers"]
        if container["image"].endswith(":missing"):
            state = {"waiting": {"reason": "ImagePullBackOff", "message": "not found"}}
            return await self._set_status(pod, "Pending", state)
        if "no sandbox" in self.faults:
            message = "Failed to create pod sandbox: failed to setup network for sandbox"
            return await self._record_event(pod, "Warning", "FailedCreatePodSandBox", message)
        if name == "reader" and "no attachment" in self.faults:
            return await self._record_event(pod, "Warning", "FailedAttachVolume", "volume is busy")
        if name.startswith("server"):
            ready = {"conditions": [{"type": "Ready", "status": "True"}], "podIP": "127.0.0.1"}
            return await self._set_status(pod, "Running", {"running": {}}, **ready)
        disk = self._directory / pod["metadata"]["namespace"]
        disk = disk.with_suffix(f".{node}") if "data loss" in self.faults else disk
        disk.mkdir(exist_ok=True)
        command = [part.replace("/data", str(disk)) for part in container["command"]]
        result = subprocess.run(command, capture_output=True, text=True)
        state = {"terminated": {"exitCode": result.returncode, "message": result.stderr}}
        return await self._set_status(pod, "Failed" if result.returncode else "Succeeded", state)

    async def _set_status(self, pod, phase, state, **fields):
        container = {"name": "verify", "state": state, "image": "", "imageID": "", "ready": False}
        status = {"phase": phase, "containerStatuses": [container], **fields}
        await self._patch(pod, "/status", status=status)

    async def _scale_up(self, pod):
        """cluster-autoscaler's processors/status/eventing_scale_up_processor.go."""
        for reason in ("max node group size reached", "in backoff after failed scale-up"):
            if reason in self.faults:
                message = f"pod didn't trigger scale-up: 1 {reason}"
                return await self._record_event(pod, "Normal", "NotTriggerScaleUp", message)
        if not self.machines:
            await self._record_event(pod, "Normal", "TriggeredScaleUp", "pod triggered scale-up")
            self.machines.add(name := f"burst-{secrets.token_hex(2)}")
            taint = {"key": "workload", "value": "batch", "effect": "NoSchedule"}
            await self._create(build_node(name, "burst", "c", "autoscaler", [taint]))
        return None

    async def _reconcile_node(self, node):
        name = node["metadata"]["name"]
        if name in self.machines and self._has_deletion_finished(node):
            self.machines.remove(name)
            await self._client.request("DELETE", get_object_path(node))

    async def _reconcile_service(self, service):
        """cloud-provider's controllers/service/controller.go."""
        namespace = service["metadata"]["namespace"]
        if service["spec"]["type"] != "LoadBalancer":
            return
        if "deletionTimestamp" in service["metadata"]:
            if self._has_deletion_finished(service):
                self.load_balancers.discard(namespace)
                await self._patch(service, metadata={"finalizers": None})
        elif "quota" in self.faults:
            await self._record_event(service, "Warning", "SyncLoadBalancerFailed", "limit reached")
        elif namespace not in self.load_balancers:
            await self._patch(service, metadata={"finalizers": [_LOAD_BALANCER_FINALIZER]})
            self.load_balancers.add(namespace)
            status = {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}}
            await self._patch(service, "/status", status=status)

    async def _reconcile_claim(self, claim):
        """external-provisioner, for a StorageClass with WaitForFirstConsumer."""
        metadata, name = claim["metadata"], f"pvc-{claim['metadata']['uid']}"
        node = metadata.get("annotations", {}).get("volume.kubernetes.io/selected-node")
        if not node or name in self.disks or "deletionTimestamp" in metadata:
            return
        if "quota" in self.faults:
            await self._record_event(claim, "Warning", "ProvisioningFailed", "limit reached")
            return
        zone = (await self._client.get(f"/api/v1/nodes/{node}"))["metadata"]["labels"][ZONE]
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "storageClassName": claim["spec"]["storageClassName"],
            "persistentVolumeReclaimPolicy": "Retain",
            "claimRef": {key: metadata[key] for key in ("name", "namespace", "uid")},
            "csi": {"driver": DRIVER, "volumeHandle": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        meta = {
            "annotations": {"pv.kubernetes.io/provisioned-by": DRIVER},
            "finalizers": [_VOLUME_FINALIZER],
        }
        self.disks.add(name)
        await self._create(build_manifest("PersistentVolume", name, None, meta=meta, spec=spec))

    async def _reconcile_volume(self, volume):
        is_released = volume["status"]["phase"] == "Released"
        policy = volume["spec"]["persistentVolumeReclaimPolicy"]
        if is_released and policy == "Delete" and self._has_deletion_finished(volume):
            self.disks.discard(volume["metadata"]["name"])
            await self._client.request("DELETE", get_object_path(volume))
            await self._patch(volume, metadata={"finalizers": None})
