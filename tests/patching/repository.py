"""Two apt repositories of real packages: a security suite, and one of ordinary updates."""

from pathlib import Path

from kubewright.local_runtime import host
from kubewright.local_runtime.files import write_tree
from tests.cluster.mirror import compute_sha256

SECURITY, MAIN = "stable-security", "stable"


class Repository:
    """`files` is for `serve_behind_proxy`, and follows each `publish`."""

    def __init__(self, directory):
        self._directory, self.files = Path(directory), {}
        for suite in (SECURITY, MAIN):
            self._write_index(suite, "")

    @staticmethod
    def render_sources(authority, suites=(SECURITY, MAIN)):
        return "".join(f"deb [trusted=yes] https://{authority}/{suite} ./\n" for suite in suites)

    def publish(self, suite, name, version, files=None, postinst=":", depends=None):
        control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: Test\n"
        control += (f"Depends: {depends}\n" if depends else "") + "Description: Test\n"
        root = self._directory / f"{name}_{version}"
        scripts = {"/DEBIAN/control": control, "/DEBIAN/postinst": f"#!/bin/sh\n{postinst}\n"}
        write_tree(root, scripts | (files or {}))
        archive = root.with_name(f"{root.name}.deb")
        host.run_command("dpkg-deb", "-Znone", "--build", root, archive)
        self.files[f"/{suite}/{archive.name}"] = archive
        self._write_index(
            suite,
            f"{self.files[f'/{suite}/Packages'].decode()}{control}Filename: {archive.name}\n"
            f"Size: {archive.stat().st_size}\nSHA256: {compute_sha256(archive)}\n\n",
        )

    def install(self, machine, *names):
        """Install version 1 of published packages, with no download."""
        for name in names:
            self.files[f"/{MAIN}/{name}_1.deb"].copy(machine.container.disk / f"{name}.deb")
        machine.run("dpkg", "-i", *(f"/{name}.deb" for name in names))

    def _write_index(self, suite, packages):
        index = self.files[f"/{suite}/Packages"] = packages.encode()
        self.files[f"/{suite}/Release"] = (
            f"Suite: {suite}\nDate: Thu, 01 Jan 2026 00:00:00 UTC\n"
            f"SHA256:\n {compute_sha256(index)} {len(index)} Packages\n"
        ).encode()


def get_version(machine, package):
    return machine.run("dpkg-query", "-Wf", "${Version}", package)


def get_boot_id(machine):
    return machine.run("cat", "/proc/sys/kernel/random/boot_id").strip()
