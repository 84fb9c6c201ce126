config:
  kubewright:cluster:
    name: dev
    kubernetes:
      version: 1.36.3
    cloud:
      kind: gcp
      project: example-project # replace
      region: europe-west3
    access:
      ssh: [203.0.113.7/32] # replace: the address that runs Pulumi
    controlPlane:
      count: 3
      machineType: e2-standard-2
    pools:
      general:
        count: 2
        machineType: e2-standard-4
