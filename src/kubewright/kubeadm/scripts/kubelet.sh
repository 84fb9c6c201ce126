# The kubelet's state that depends on the node's history, and not only on the bundle.

RESERVATIONS_DROP_IN=/etc/kubewright/kubelet.d/10-reservations.conf

# A restarted kubelet rejects the running pods that no longer fit, so a node that joined without the
# default reservations never gets them.
install_default_reservations() {
  [[ -e /var/lib/kubelet/config.yaml && ! -e $RESERVATIONS_DROP_IN ]] ||
    write_file $RESERVATIONS_DROP_IN <reservations.conf
}

# Usage: delete_stale_checkpoints BUNDLE_DIRECTORY. The kubelet exits if a checkpoint was written
# under another policy. The plugin drains the node first, and the caller starts the kubelet again.
delete_stale_checkpoints() {
  local digest
  digest=$(cat "$1/checkpoint.digest" 2>/dev/null) || true
  [ "$digest" != "$(cat $STATE_DIR/checkpoint.digest 2>/dev/null)" ] || return 0
  systemctl stop kubelet
  rm -f /var/lib/kubelet/{cpu,memory}_manager_state
  echo "$digest" | write_file $STATE_DIR/checkpoint.digest
}
