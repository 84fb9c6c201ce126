"""`Cluster` in your own Pulumi program, with a Deployment on it. Use it as `__main__.py`.

pulumi config set --secret hcloud:token
pulumi up
"""

import pulumi
from pulumi_kubernetes.apps.v1 import Deployment

from kubewright import Cluster, parse_config

config = parse_config(
    {
        "name": "shop",
        "kubernetes": {"version": "1.36.3"},
        "cloud": {"kind": "hetzner"},
        "access": {"ssh": ["203.0.113.7/32"]},
        "controlPlane": {"count": 3, "machineType": "cx23"},
        "pools": {"general": {"count": 2, "machineType": "cx23"}},
    }
)
cluster = Cluster("shop", config)

labels = {"app": "web"}
Deployment(
    "web",
    spec={
        "replicas": 2,
        "selector": {"match_labels": labels},
        "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "web", "image": "nginx:1.28"}]},
        },
    },
    # The provider resolves once the cluster is ready, so no `depends_on` is needed.
    opts=pulumi.ResourceOptions(provider=cluster.provider),
)

pulumi.export("kubeconfig", cluster.kubeconfig)
