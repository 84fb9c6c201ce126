# Machines are containers on this host, which needs Linux and root.
config:
  kubewright:cluster:
    name: dev
    kubernetes:
      version: 1.34.3
    cloud:
      kind: local
      egress: false # true lets the nodes pull images
    controlPlane:
      count: 1 # or 3
    pools:
      general:
        count: 1
