config:
  kubewright:cluster:
    name: dev
    kubernetes:
      version: 1.36.3
    cloud:
      kind: stackit
      projectId: 00000000-0000-4000-8000-000000000000 # replace
      region: eu01
      image: 00000000-0000-4000-8000-000000000000 # replace: see `stackit image list`
    access:
      ssh: [203.0.113.7/32] # replace: the address that runs Pulumi
    controlPlane:
      count: 3
      machineType: c2i.2
    pools:
      general:
        count: 2
        machineType: c2i.4
