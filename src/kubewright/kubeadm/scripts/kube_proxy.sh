# kube-proxy's cluster-wide configuration.

# Prints the objects that kubeadm would write for the current bundle. Contacts no API server.
step_render_kube_proxy() {
  cd $STATE_DIR/current
  kubeadm init phase addon kube-proxy --config kubeadm.yaml --print-manifest
}

# kube-proxy reads its ConfigMap only when it starts. One step does both, so that an interrupted
# update cannot leave the ConfigMap current and the pods outdated.
step_reconfigure_kube_proxy() {
  local kubectl=(kubectl --kubeconfig "$KUBERNETES_DIR/super-admin.conf" --cache-dir ""
    --namespace kube-system)
  step_upload_cluster_config kube-proxy
  retry_until_timeout 30 "${kubectl[@]}" rollout restart daemonset/kube-proxy
  # A large cluster takes longer. The health check reports a kube-proxy that does not become ready.
  "${kubectl[@]}" rollout status daemonset/kube-proxy --timeout 60s || true
}
