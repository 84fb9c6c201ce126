config:
  kubewright:cluster:
    name: dev
    kubernetes:
      version: 1.36.3
    cloud:
      kind: hetzner
      locations: [fsn1, nbg1, hel1]
    access:
      ssh: [203.0.113.7/32] # replace: the address that runs Pulumi
    controlPlane:
      count: 3
      machineType: cx23
    pools:
      general:
        count: 2
        machineType: cx33
