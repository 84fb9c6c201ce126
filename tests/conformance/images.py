"""Substitutes for the images in Kubernetes' test/utils/image/manifest.go, under the same names.

Each contains the files of upstream's image that the conformance tests use.
"""

import shutil

from kubewright.config.digest import compute_digest
from kubewright.core.cache import build_directory_once, print_to_stderr
from kubewright.local_runtime import host
from kubewright.local_runtime.files import Directory, Symlink
from kubewright.local_runtime.image import containers
from kubewright.local_runtime.image.containers import ContainerImage, build_program_tree
from kubewright.local_runtime.image.debian import SUITE, Debian
from tests.upstream.images import get_debian

_REGISTRY = "registry.k8s.io/e2e-test-images"
# Not the node image's busybox-static, whose shell prefers its own nc and nslookup to those on PATH.
_PACKAGES = ("bash", "bind9-dnsutils", "busybox", "libc-bin", "netcat-openbsd", "nginx")
_PACKAGES += ("curl", "openssl")

_NGINX_CONFIG = """\
events {}
http {
  access_log off;
  server { listen 80; return 200 "nginx\\n"; }
}
"""


def ensure_debian():
    """Debian's `_PACKAGES`, extracted once. A cache miss needs the package registry."""
    directory = host.get_home_directory() / "test-mirror"
    debian = Debian(directory / f"debian-{compute_digest([SUITE, _PACKAGES])}")

    def extract_packages():
        print_to_stderr("Downloading Debian's packages for the test images")
        debian.directory.chmod(0o700)  # it contains setuid programs
        host.require_programs("mmdebstrap", progress=print_to_stderr)
        host.run_command(
            *("unshare", "--mount", "--propagation", "private"),
            *("mmdebstrap", "--variant=extract", f"--include={','.join(_PACKAGES)}"),
            *(SUITE, debian.root),
        )
        # `agnhost porter` serves this certificate, and StatefulSet probes request it as a file.
        host.run_command(
            *("chroot", debian.root, "/usr/bin/openssl", "req", "-x509", "-newkey", "rsa:2048"),
            *("-noenc", "-subj", "/CN=localhost", "-days", "36500"),
            *("-keyout", "/localhost.key", "-out", "/localhost.crt"),
        )

    build_directory_once(debian.directory, extract_packages)
    return debian


def _build_base_tree(debian):
    busybox = debian.find_file("/usr/bin/busybox")
    applets = host.run_command("chroot", debian.root, "/usr/bin/busybox", "--list").split()
    return {
        **{f"/bin/{name}": Symlink("busybox") for name in applets},
        "/bin/busybox": busybox,
        **debian.find_libraries(busybox),
        "/etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
        "/etc/nsswitch.conf": "hosts: files dns\n",
    }


def _iter_debian_images(debian, base_tree):
    # Debian's busybox shell drops variables such as `data-1`, which tests print with `sh -c env`.
    # /bin/sh remains busybox, because a test compares its error message.
    bash_tree = {
        **build_program_tree(debian, "/usr/bin/bash"),
        "/usr/local/bin/sh": Symlink("bash"),
    }
    yield ContainerImage([f"{_REGISTRY}/busybox:1.37.0-1"], base_tree | bash_tree, {"Cmd": ["sh"]})
    yield ContainerImage(
        [f"{_REGISTRY}/glibc-dns-testing:2.0.0"],
        base_tree | build_program_tree(debian, "/usr/bin/dig", "/usr/bin/getent"),
    )
    yield ContainerImage(
        [f"{_REGISTRY}/nginx:1.15-4"],
        {
            **base_tree,
            **build_program_tree(debian, "/usr/sbin/nginx"),
            "/etc/nginx/nginx.conf": _NGINX_CONFIG,
            "/run": Directory(),
            "/var/lib/nginx": Directory(),
        },
        {"Cmd": ["nginx", "-g", "daemon off;"]},
    )


def _iter_agnhost_images(debian, base_tree, agnhost):
    clients = ("curl", "dig", "getent", "nc.openbsd", "nslookup")
    files = {
        **base_tree,
        **build_program_tree(debian, *(f"/usr/bin/{name}" for name in clients)),
        "/usr/local/bin/nc": Symlink("nc.openbsd"),
        "/agnhost": agnhost,
        "/agnhost-2": Symlink("agnhost"),
        "/localhost.crt": debian.find_file("/localhost.crt").read_text(),
        "/localhost.key": debian.find_file("/localhost.key").read_text(),
    }
    entrypoint = {"Entrypoint": ["/agnhost"]}
    for tag in ("2.55", "2.63.0"):
        # The label gives each tag its own image ID, because tests update from one to the other.
        config = entrypoint | {"Cmd": ["pause"], "Labels": {"version": tag}}
        yield ContainerImage([f"{_REGISTRY}/agnhost:{tag}"], files, config)
    yield ContainerImage(
        [f"{_REGISTRY}/nautilus:1.8"],
        {"/agnhost": agnhost, "/data.json": '{"image": "nautilus.jpg"}\n'},
        entrypoint | {"Cmd": ["test-webserver"]},
    )


def _copy_with_setuid(program, directory):
    """Without the setuid bit, the test of `allowPrivilegeEscalation: false` could not fail."""
    copy = directory / program.name
    shutil.copy2(program, copy)
    copy.chmod(0o4755)
    return copy


def iter_test_images(debian, program_directory):
    """`program_directory` contains agnhost, nnp and sample-apiserver."""
    base_tree = _build_base_tree(debian)
    yield from _iter_debian_images(debian, base_tree)
    yield from _iter_agnhost_images(debian, base_tree, program_directory / "agnhost")
    pause = containers.build_pause_image(get_debian())
    # Upstream's program ignores its arguments, and the node image's script exits if it has any.
    pause_files = {**pause.files, "/pause": "#!/bin/busybox sh\nexec /bin/catatonit -P\n"}
    yield ContainerImage(["registry.k8s.io/pause:3.10.2"], pause_files, pause.config)
    yield ContainerImage(
        [f"{_REGISTRY}/nonewprivs:1.4"],
        {"/usr/local/bin/nnp": _copy_with_setuid(program_directory / "nnp", debian.directory)},
        {"Cmd": ["nnp"]},
    )
    yield ContainerImage(
        [f"{_REGISTRY}/sample-apiserver:1.29.2"],
        {"/sample-apiserver": program_directory / "sample-apiserver"},
        {"Entrypoint": ["/sample-apiserver"]},
    )
    # Never run: one test mounts it as a volume, and searches these two files for these strings.
    yield ContainerImage(
        [f"{_REGISTRY}/kitten:1.8"],
        {
            "/data.json": '{"image": "kitten.jpg"}\n',
            "/etc/os-release": 'NAME="Substitute for Alpine Linux"\n',
        },
    )
