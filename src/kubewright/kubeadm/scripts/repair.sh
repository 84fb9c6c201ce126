# Repairs a control plane node with its current bundle or, if that fails, with this one.

start_current_services() {
  [ ! -e $STATE_DIR/current ] || bash $STATE_DIR/current/node.sh renew
  systemctl start containerd kubelet
  if [ -e $STATE_DIR/current ] && [ ! -e $KUBERNETES_DIR/manifests/etcd.yaml ]; then
    bash $STATE_DIR/current/node.sh resume_etcd
  fi
}

step_resume_etcd() {
  find_node_address
  write_etcd_manifest "$(get_initial_cluster_entry)" existing
}

# For a cluster with no quorum: does only what etcd needs to start. The bundle of a host that is
# being removed has no node.env.
step_restart_services() {
  if [ -e $STATE_DIR/current ] && [ -e $STATE_DIR/uncommitted ]; then
    # The interrupted change may be why etcd does not start.
    select_current_etcd_image
    stop_etcd
  fi
  start_current_services
  if ! (wait_for_kubelet 0) 2>/dev/null && [ -e node.env ]; then
    touch $STATE_DIR/uncommitted
    prepare_host
    systemctl daemon-reload
    systemctl restart kubelet
    wait_for_kubelet
  fi
  retry_until_timeout 45 is_etcd_healthy || true
}

# For one member that is down while the others have a quorum.
step_repair_control_plane() {
  if [ -e $STATE_DIR/current ] && bash node.sh restart_control_plane; then return; fi
  touch $STATE_DIR/uncommitted
  step_apply_control_plane
  step_save_current_bundle
}

step_restart_control_plane() {
  start_current_services
  if [ -e $STATE_DIR/api.digest ]; then
    wait_for_kubelet
    # The node may still be booting.
    if retry_until_timeout 45 is_etcd_healthy && retry_until_timeout 45 is_api_ready; then return; fi
  fi
  is_etcd_healthy || rm -f $STATE_DIR/etcd.digest
  is_api_ready || rm -f $STATE_DIR/api.digest
  step_roll_back
}
