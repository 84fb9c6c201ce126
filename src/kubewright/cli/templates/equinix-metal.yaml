# Equinix Metal has closed. For bare metal, use `kubewright new --cloud static`.
config:
  kubewright:cluster:
    name: dev
    kubernetes:
      version: 1.35.4
    cloud:
      kind: equinix-metal
      projectId: 00000000-0000-4000-8000-000000000000 # replace
      metro: fr
    access:
      ssh: [203.0.113.7/32] # replace: the address that runs Pulumi
    controlPlane:
      count: 3
      machineType: c3.small.x86
    pools:
      general:
        count: 2
        machineType: c3.small.x86
