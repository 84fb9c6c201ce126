"""Create a local cluster from Python, show its nodes and remove it. Requires Linux and root.

python local_cluster.py
"""

import secrets
import tempfile
from pathlib import Path

from kubewright import ClusterStack, parse_config

CONFIG = parse_config(
    {
        "name": "demo",
        "kubernetes": {"version": "1.34.3"},
        "cloud": {"kind": "local"},
        "controlPlane": {"count": 1},
    }
)

with tempfile.TemporaryDirectory() as state_directory:
    stack = ClusterStack(
        CONFIG,
        backend=Path(state_directory).as_uri(),
        passphrase=secrets.token_hex(),
        on_event=print,
    )
    try:
        cluster = stack.up()
        print(f"{', '.join(cluster.nodes)} is serving at {cluster.endpoint}")
    finally:
        stack.destroy()
