"""The autoscaler, added to a kubeadm cluster on Hetzner that Kubewright did not create.

Use it as `__main__.py`, with the secrets `kubeconfig`, `cloudInit` (a cloud-config that joins a
new server to your cluster) and `hcloud:token`.
"""

import base64

import pulumi
import pulumi_kubernetes

from kubewright.components.addons.autoscaler import CloudPart, ClusterAutoscaler, ScalingGroup
from kubewright.config.autoscaler import Autoscaler

config = pulumi.Config()
token = pulumi.Config("hcloud").require_secret("token")
cloud_init = config.require_secret("cloudInit")
provider = pulumi_kubernetes.Provider("existing", kubeconfig=config.require_secret("kubeconfig"))

ClusterAutoscaler(
    "burst",
    Autoscaler(scale_down_unneeded_time="5m"),
    cloud=CloudPart(
        provider="hetzner",
        groups=[ScalingGroup("burst", 0, 10, {"instanceType": "cx33", "region": "fsn1"})],
        env={"HCLOUD_IMAGE": "ubuntu-24.04", "HCLOUD_NETWORK": "my-network"},
        secrets={
            "HCLOUD_TOKEN": token,
            "HCLOUD_CLOUD_INIT": cloud_init.apply(
                lambda text: base64.b64encode(text.encode()).decode()
            ),
        },
    ),
    kubernetes_version="1.36.3",
    digest_key=token,
    opts=pulumi.ResourceOptions(providers=[provider]),
)
