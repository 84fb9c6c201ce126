"""Host names that resolve only inside the mount and network namespaces of a test."""

import contextlib
import os
import shlex
import shutil
import subprocess

from kubewright.core import tools


class DnsFixture:
    """`names` maps each host name to an IP address, or to a list of them."""

    def __init__(self, directory, names):
        self.directory, self.hosts = directory, directory / "hosts"
        directory.mkdir()
        entries = {"localhost": "127.0.0.1"} | names
        self.hosts.write_text(
            "".join(
                f"{ip} {name}\n"
                for name, ips in entries.items()
                for ip in ([ips] if isinstance(ips, str) else ips)
            )
        )

    def build_path_variable(self, *executables):
        """A PATH with wrappers that run `executables` with the fixture's /etc/hosts."""
        script = f'mount --bind {shlex.quote(str(self.hosts))} /etc/hosts && exec "$@"'
        for executable in executables:
            command = shlex.join(
                ["unshare", "--mount", "sh", "-c", script, "sh", shutil.which(executable)]
            )
            (self.directory / executable).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.directory / executable).chmod(0o755)
        return f"{self.directory}:{os.environ['PATH']}"

    @contextlib.contextmanager
    def serve_dns(self, network=None):
        """Serve DNS on port 53 of the gateway of `network`, or else in the test's namespace."""
        (self.directory / "Corefile").write_text(".:53 {\n  hosts hosts\n}\n")
        # The same packages as the local cloud's, which are installed already.
        coredns = tools.install_prefix("cni-plugins==1.3.0", "coredns==1.8.4") / "bin/coredns"
        nsenter = (
            ["nsenter", f"--net={network.require_gateway().network_namespace}"] if network else []
        )
        with subprocess.Popen(
            [*nsenter, coredns], cwd=self.directory, stdout=subprocess.PIPE
        ) as server:
            try:
                server.stdout.readline()
                yield
            finally:
                server.kill()
