"""Builds tenant configs."""

from tests.configs import build_local_config

DOMAIN = "eu1.k8s.example.com"


def build_tenant_config(name="a", version="1.34.3", workers=1, **hosted):
    dns_settings = {"managementName": "eu1", "baseDomain": "k8s.example.com"}
    config = build_local_config(version=version, general=workers)
    return config | {"name": name, "controlPlane": {"hosted": dns_settings | hosted}}
