"""Two stacks from one base config. Production is updated only after staging succeeds.

export HCLOUD_TOKEN_STAGING=... HCLOUD_TOKEN_PRODUCTION=...    # a project for each
python staging_then_production.py
"""

import os
import sys

from kubewright import ClusterStack, StackError, derive_config, parse_config

STAGING = parse_config(
    {
        "name": "staging",
        "kubernetes": {"version": "1.36.3"},
        "cloud": {"kind": "hetzner"},
        "access": {"ssh": ["203.0.113.7/32"]},
        "controlPlane": {"count": 1, "machineType": "cx23"},
        "pools": {"general": {"count": 1, "machineType": "cx23"}},
    }
)
PRODUCTION = derive_config(
    STAGING,
    {"name": "production", "controlPlane": {"count": 3}, "pools": {"general": {"count": 3}}},
)

for config in (STAGING, PRODUCTION):
    token = os.environ[f"HCLOUD_TOKEN_{config.name.upper()}"]
    try:
        cluster = ClusterStack(config, credentials={"hcloud:token": token}, on_event=print).up()
    except StackError as error:
        sys.exit(str(error))
    print(f"{config.name} has {len(cluster.nodes)} nodes at {cluster.endpoint}")
