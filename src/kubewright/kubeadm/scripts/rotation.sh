# Replaces SSH keys, and keeps a control plane node's certificates consistent with its CA bundles.

# Authorizes client_key.pub and installs host_key. The previous client key stays valid.
step_add_ssh_keys() {
  local path
  path=$(get_authorized_keys_path)
  if ! grep -qFf client_key.pub "$path"; then
    cp -p "$path" "$path.new"
    cat client_key.pub "$path" >"$path.new"
    sync "$path.new"
    mv "$path.new" "$path"
  fi
  step_pin_host_key
}

# Some clouds also authorize the key for root, or for the image's default user.
step_revoke_ssh_keys() {
  local path
  for path in /{root,home/*}/.ssh/authorized_keys; do
    grep -sqFf revoked_keys.pub "$path" || continue
    cp -p "$path" "$path.new"
    grep -vFf revoked_keys.pub "$path" >"$path.new" || (($? == 1))
    sync "$path.new"
    mv "$path.new" "$path"
  done
}

# kubeadm keeps a certificate that exists, and fails if the first CA of its bundle did not issue it.
delete_outdated_certificates() {
  local file authorities=("$KUBERNETES_DIR"/pki/{ca,etcd/ca,front-proxy-ca}.crt)
  [ -e cluster.id ] || return 0
  for file in "$KUBERNETES_DIR"/pki/{,etcd/}*.crt; do
    [[ $file = *ca.crt ]] || is_issued_by "$file" "${authorities[@]}" || rm -f "${file%.crt}".{key,crt}
  done
  for file in "$KUBERNETES_DIR"/{admin,controller-manager,scheduler}.conf; do
    is_issued_by <(sed -n 's/ *client-certificate-data: //p' "$file" 2>/dev/null | base64 -d) \
      "${authorities[0]}" || rm -f "$file"
  done
  is_issued_by "$KUBELET_CERTIFICATE" "${authorities[0]}" || rm -f "$KUBERNETES_DIR/kubelet.conf"
  # While cross.crt is needed, the controller manager of another node may sign with the old CA.
  [ -s cross.crt ] || delete_outdated_serving_certificate "${authorities[0]}"
  sync_certificate_chains
}

# kubeadm writes a kubeconfig with one CA, and a certificate with no intermediates.
sync_certificate_chains() {
  local file
  [ -e cluster.id ] || return 0
  set_kubeconfig_ca "$KUBERNETES_DIR/pki/ca.crt" "$KUBERNETES_DIR"/*.conf
  for file in "$KUBERNETES_DIR"/pki/apiserver{,-kubelet-client}.crt; do
    [ ! -e "$file" ] || { openssl x509 -in "$file" && cat cross.crt; } | write_file "$file"
  done
}

step_renew_serving_certificate() {
  delete_outdated_serving_certificate "$KUBERNETES_DIR/pki/ca.crt"
  [ ! -e "$KUBELET_SERVING_CERTIFICATE" ] || return 0
  systemctl restart kubelet
  wait_for_kubelet
}
