config:
  kubewright:cluster:
    name: dev
    kubernetes:
      version: 1.36.3
    cloud:
      kind: static
      endpoint: 203.0.113.10 # replace: forwards to port 6443 of every control plane node
    controlPlane:
      hosts: # 1, 3 or 5. With no pools, they also run the pods.
        node-1:
          address: 203.0.113.10 # replace
          # Replace with the host's /etc/ssh/ssh_host_ed25519_key.pub.
          hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
