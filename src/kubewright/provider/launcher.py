"""Installs a launcher in Pulumi's plugin directory, so that the plugin need not be on PATH."""

import os
import shlex
import sys
import tempfile
from pathlib import Path

# Pulumi stores this in state and requests it again, so it does not follow the package's version.
PLUGIN_VERSION = "1.0.0"
# The function that a program invokes unless it runs for a preview.
BEGIN_UPDATE = "kubewright:index:beginUpdate"


def install_plugin() -> Path:
    """Point Pulumi at this environment's plugin."""
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    launcher = home / f"plugins/resource-kubewright-v{PLUGIN_VERSION}/pulumi-resource-kubewright"
    script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m kubewright.provider "$@"\n'
    if not launcher.exists() or launcher.read_text() != script:
        launcher.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=launcher.parent, delete=False) as file:
            file.write(script)
        Path(file.name).chmod(0o755)
        Path(file.name).replace(launcher)
    return launcher
