# Joins and updates a worker node.

step_join_cluster() {
  [ ! -e $KUBERNETES_DIR/pki/ca.crt ] || step_reset_node
  rm -f $KUBERNETES_DIR/bootstrap-kubelet.conf
  prepare_host
  # Without kubelet.pem, as on an autoscaled node, the kubelet uses TLS bootstrapping.
  [ ! -e kubelet.pem ] || install_kubelet_certificate <kubelet.pem
  retry_until_timeout 300 is_url_healthy "$ENDPOINT/readyz" ||
    fail "The API endpoint $ENDPOINT is not reachable from this machine."
  local options=()
  if uses_cgroup_v1 && is_cgroup_v1_allowed; then
    options=(--ignore-preflight-errors=SystemVerification)
  fi
  kubeadm join --config join.yaml "${options[@]}"
  wait_for_kubelet 0
  step_save_current_bundle
}

# The control plane accepts both CAs at this point, so a rollback need not undo this.
replace_certificate_authority() {
  [ -e ca.crt ] && ! cmp -s ca.crt $KUBERNETES_DIR/pki/ca.crt || return 0
  install_cluster_id
  install_kubelet_certificate <kubelet.pem
  set_kubeconfig_ca ca.crt $KUBERNETES_DIR/kubelet.conf
  delete_outdated_serving_certificate ca.crt
  write_file $KUBERNETES_DIR/pki/ca.crt <ca.crt
}

step_configure_worker() {
  replace_certificate_authority
  if ! is_kubelet_certificate_valid; then
    # The certificate expired while the node was powered off.
    install_kubelet_certificate <kubelet.pem
    systemctl restart kubelet
  fi
  apply_or_roll_back apply_worker
}

step_apply_worker() {
  prepare_host
  if ! grep -qx "VERSION=$VERSION" $STATE_DIR/current/software.env; then
    kubeadm upgrade node --skip-phases=preflight
    # Kubelets from 1.35 reject this flag. Only kubeadm 1.35 removes it, which a worker may skip.
    sed -i 's/ *--pod-infra-container-image=[^ "]*//' /var/lib/kubelet/kubeadm-flags.env
  fi
  systemctl daemon-reload
  systemctl restart kubelet
  record_kubelet_start
  wait_for_kubelet
}
