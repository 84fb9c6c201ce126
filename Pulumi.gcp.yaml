# yaml-language-server: $schema=stack.schema.json
# A cluster on Google Cloud; see docs/gcp.md. Set cloud.project, and set access.ssh to the CIDR
# from which you run Pulumi.
# Authenticate with `gcloud auth application-default login`, or set the secret gcp:credentials.
config:
  kubewright:cluster:
    name: prod
    kubernetes:
      version: 1.36.3
    cloud:
      kind: gcp
      project: example-project
      region: europe-west3
      labels: {team: platform}
    access:
      ssh: [203.0.113.7/32]
    controlPlane:
      count: 3
      machineType: e2-standard-2
    pools:
      general:
        count: 2
        machineType: e2-standard-4
      burst:
        autoscale: {min: 0, max: 9}
        machineType: e2-standard-8
