"""Every process of the local cloud is a runc container, so runc can list and stop them all.

Namespaces live only as long as their container and mounts exist only inside it. The host's mount
table never changes, and a host reboot leaves nothing but files.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kubewright.core import tools
from kubewright.core.cache import ProgressCallback, print_to_stderr
from kubewright.core.errors import OperationError
from kubewright.core.retry import wait_until_sync
from kubewright.local_runtime.files import remove_tree
from kubewright.local_runtime.host import create_error_with_log, get_home_directory, run_command

# Excludes the capabilities that affect the shared kernel's modules, clock, log or resource limits.
SYSTEM_CAPABILITIES = """
    AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER
    FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MKNOD NET_ADMIN NET_BIND_SERVICE
    NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_BOOT SYS_CHROOT
    SYS_NICE SYS_PACCT SYS_PTRACE SYS_TTY_CONFIG
""".split()  # noqa: SIM905

# Paths are relative, because commas and colons are separators in overlayfs mount options.
_MOUNT_AND_RUN_SCRIPT = (
    'mount -t overlay overlay -o "lowerdir=$1,upperdir=disk,workdir=work" root'
    ' && shift && exec "$@"'
)


def ensure_runc(progress: ProgressCallback = print_to_stderr) -> Path:
    return tools.install_prefix("runc==1.4.1", progress=progress) / "bin/runc"


def _get_runc_root() -> Path:
    """Separate from the disks, so that a container whose directory was deleted can be stopped."""
    return get_home_directory() / "runc"


def list_container_names(prefix: str) -> list[str]:
    return sorted(state.name for state in _get_runc_root().glob(f"{prefix}*"))


@dataclass(frozen=True)
class ContainerSpec:
    command: Sequence[str]
    layers: Sequence[Path]
    """Read-only layers of the root filesystem, topmost first. Writes go to `Container.disk`."""
    hostname: str = "localhost"
    binds: Mapping[str, Path] = field(default_factory=dict)
    read_only_binds: Mapping[str, Path] = field(default_factory=dict)
    capabilities: Sequence[str] = ()
    network_namespace: Path | None = None
    """The network namespace to join. By default the container gets an empty one."""
    sysctls: Mapping[str, str] = field(default_factory=dict)
    label: str = ""
    """An annotation that `RunningContainer.label` returns for as long as the container runs."""


@dataclass(frozen=True)
class RunningContainer:
    pid: int
    started_at: str
    label: str

    @property
    def network_namespace(self) -> Path:
        return Path(f"/proc/{self.pid}/ns/net")


@dataclass(frozen=True)
class Container:
    name: str
    """Unique on the host: it names the cgroup."""
    directory: Path

    @property
    def disk(self) -> Path:
        return self.directory / "disk"

    @property
    def log_path(self) -> Path:
        return self.directory / "console.log"

    def get_running_state(self) -> RunningContainer | None:
        state = self._read_state()
        return _parse_running_state(state) if state and state["status"] == "running" else None

    def create(self, spec: ContainerSpec) -> RunningContainer:
        """Create new namespaces. `spec.command` does not run until `start_process`."""
        self._launch(spec, "create")
        state = self._read_state()
        assert state
        return _parse_running_state(state)

    def start_process(self) -> None:
        run_command(*self._build_runc_command(), "start", self.name)

    def start(self, spec: ContainerSpec) -> None:
        self._launch(spec, "run", "--detach")

    def run_to_completion(self, spec: ContainerSpec) -> None:
        self._launch(spec, "run")

    def execute(self, *command: str, stdin: str = "") -> str:
        return run_command(*self._build_runc_command(), "exec", self.name, *command, stdin=stdin)

    def execute_interactively(self, *command: str) -> int:
        """Run `command` with the caller's standard streams, and return its exit status."""
        tty_flags = ["--tty"] if sys.stdin.isatty() and sys.stdout.isatty() else []
        return subprocess.call(
            [*self._build_runc_command(), "exec", *tty_flags, self.name, *command]
        )

    def stop(self) -> None:
        """Kill every process and remove the cgroups, like a forced power-off."""
        if self._has_state():
            run_command(*self._build_runc_command(), "delete", "--force", self.name)

    def remove(self) -> None:
        self.stop()
        remove_tree(self.directory)

    def wait_until_ready(self, is_ready: Callable[[], bool], timeout_seconds: float = 60) -> None:
        """Raise with the container's log if it exits or `timeout_seconds` pass first."""

        def check_readiness() -> bool:
            ready = is_ready()
            if not (ready or self.get_running_state()):
                raise self._create_error(f"Container {self.name} exited before it was ready")
            return ready

        if not wait_until_sync(
            check_readiness, timeout_seconds=timeout_seconds, interval=0.05, is_done=bool
        ):
            raise self._create_error(
                f"Container {self.name} was not ready within {timeout_seconds:g} s"
            )

    def _create_error(self, summary: str) -> OperationError:
        return create_error_with_log(summary, self.log_path.read_text())

    def _build_runc_command(self) -> tuple[str | Path, ...]:
        return ensure_runc(), "--root", _get_runc_root()

    def _has_state(self) -> bool:
        return (_get_runc_root() / self.name).exists()

    def _read_state(self) -> dict[str, Any] | None:
        if not (_get_runc_root() / self.name / "state.json").exists():
            return None
        state: dict[str, Any] = json.loads(
            run_command(*self._build_runc_command(), "state", self.name)
        )
        return state

    def _launch(self, spec: ContainerSpec, *action: str) -> None:
        self.stop()
        for name in ("disk", "work", "root", "layers"):
            (self.directory / name).mkdir(parents=True, exist_ok=True)
        self.disk.chmod(0o755)
        links = [f"layers/{index}" for index in range(len(spec.layers))]
        for link, layer in zip(links, spec.layers, strict=True):
            (self.directory / link).unlink(missing_ok=True)
            (self.directory / link).symlink_to(layer)
        (self.directory / "config.json").write_text(
            json.dumps(_build_runtime_config(self.name, spec))
        )
        private_mounts = ("unshare", "--mount", "--propagation", "private")
        mount = ("sh", "-c", _MOUNT_AND_RUN_SCRIPT, "sh", ":".join(links))
        # The container inherits these streams. A pipe would stay open for as long as it runs.
        with self.log_path.open("w") as log:
            result = subprocess.run(
                [*private_mounts, *mount, *self._build_runc_command(), *action, self.name],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if result.returncode:
            raise self._create_error(f"Could not run container {self.name}")


def _parse_running_state(state: Mapping[str, Any]) -> RunningContainer:
    return RunningContainer(state["pid"], state["created"], state["annotations"]["label"])


def _build_runtime_config(name: str, spec: ContainerSpec) -> dict[str, Any]:
    def build_mount(
        destination: str, kind: str, *options: str, source: object = ""
    ) -> dict[str, Any]:
        return {
            "destination": destination,
            "type": kind,
            "source": str(source or kind),
            "options": options,
        }

    capabilities = [f"CAP_{capability}" for capability in spec.capabilities]
    return {
        "ociVersion": "1.2.0",
        "hostname": spec.hostname,
        "annotations": {"label": spec.label},
        "root": {"path": "root"},
        "process": {
            "user": {"uid": 0, "gid": 0, "umask": 0o022},
            "cwd": "/",
            "args": spec.command,
            "env": ["container=oci", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/bin"],
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
        },
        "mounts": [
            build_mount("/proc", "proc"),
            build_mount("/dev", "tmpfs", "mode=755"),
            build_mount("/dev/pts", "devpts", "newinstance", "ptmxmode=0666", "gid=5"),
            build_mount("/dev/shm", "tmpfs"),
            build_mount("/run", "tmpfs", "mode=755"),
            build_mount("/sys", "sysfs", "ro"),
            build_mount("/sys/fs/cgroup", "cgroup", "rw"),
            *(
                build_mount(destination, "bind", "bind", source=path)
                for destination, path in spec.binds.items()
            ),
            *(
                build_mount(destination, "bind", "bind", "ro", source=path)
                for destination, path in spec.read_only_binds.items()
            ),
        ],
        "linux": {
            # Relative, to stay within the caller's limits. One level, as runc removes no parent.
            "cgroupsPath": name,
            "maskedPaths": ["/proc/sysrq-trigger"],
            "resources": {"devices": [{"allow": True, "access": "rwm"}]},
            "sysctl": spec.sysctls,
            "namespaces": [
                *({"type": kind} for kind in ("pid", "ipc", "uts", "mount", "cgroup")),
                {"type": "network", "path": str(spec.network_namespace or "")},
            ],
        },
    }
