# Starts, updates and stops a control plane node with kubeadm's phases. They need no API endpoint,
# so they work before the cluster exists and behind a load balancer that routes back to this node.

run_init_phase() { kubeadm init phase "$@" --config kubeadm.yaml >/dev/null; }

prepare_control_plane() {
  prepare_host
  sync_api_proxy
  delete_outdated_certificates
  has_reloaded_api_names || rm -f $KUBERNETES_DIR/pki/apiserver.{crt,key}
  run_init_phase certs all
  run_init_phase kubeconfig all
  # Only upload_cluster_config needs this system:masters credential.
  rm $KUBERNETES_DIR/super-admin.conf
  extract_kubelet_certificate
  sync_certificate_chains
  create_self_signed_certificate $KUBERNETES_DIR/loopback/tls localhost
}

start_kubelet() {
  run_init_phase kubelet-start
  record_kubelet_start
  local timers=(/etc/systemd/system/kubewright-*.timer)
  systemctl restart "${timers[@]##*/}"
}

# Usage: start_etcd INITIAL_CLUSTER new|existing [IMAGE]. IMAGE is the other members' etcd image.
step_start_etcd() {
  [ -e $KUBERNETES_DIR/manifests/etcd.yaml ] || [ -e /var/lib/etcd/member ] || [ "$2" != new ] ||
    echo "$1" >$STATE_DIR/founding
  # The CA certificate is written first: it identifies all later files as this cluster's.
  install_cluster_id
  install -Dm600 {root,}$KUBERNETES_DIR/pki/ca.crt
  prepare_control_plane
  [ -z "${3:-}" ] || echo "$3" >$STATE_DIR/etcd.image
  select_bundle_etcd_image
  write_etcd_manifest "$1" "$2"
  # Only the first member's API server starts during the election, so it alone writes initial objects.
  [[ $2 != new || $1 != "$NAME="* ]] || write_control_plane_manifests
  start_kubelet
  wait_for_kubelet 0
}

step_start_api() {
  start_api
  step_save_current_bundle
}

is_api_digest_current() { grep -sqx "$API_DIGEST" $STATE_DIR/api.digest; }

# The default flags change only when the components restart for another reason.
write_control_plane_manifests() {
  local patch
  if ! is_api_digest_current; then
    for patch in default-flags/*; do cp "$patch" /etc/kubewright/patches; done
  fi
  run_init_phase control-plane all
}

start_api() {
  wait_for_component etcd 180 is_etcd_healthy
  record_etcd_image
  delete_revoked_keys
  write_control_plane_manifests
  wait_for_component kube-apiserver 120 is_api_ready
  [ ! -e api.names ] || retry_until_timeout 90 is_api_certificate_served ||
    fail "The API server did not load its new certificate."
  # A controller that was not restarted may be in the back-off of an earlier outage.
  if ! is_api_digest_current; then
    wait_for_component kube-controller-manager 120 is_url_healthy https://127.0.0.1:10257/healthz
    wait_for_component kube-scheduler 120 is_url_healthy https://127.0.0.1:10259/healthz
  fi
  echo "$API_DIGEST" >$STATE_DIR/api.digest
}

# The sleep halves the polling rate, which leaves more CPU to the starting API server.
is_api_ready() { is_url_healthy https://127.0.0.1:6443/readyz || { sleep 0.25; false; }; }

# Usage: wait_for_component NAME SECONDS COMMAND... Fails early on a crash loop, detected by counting
# log files: each container start creates one.
wait_for_component() {
  local name=$1 deadline=$((SECONDS + $2)) log
  local -A seen_logs=()
  until "${@:3}"; do
    for log in /var/log/pods/kube-system_"$name"-*/*/*.log; do
      [ "$log" -ot "$KUBERNETES_DIR/manifests/$name.yaml" ] || seen_logs[$log]=1
    done
    ((SECONDS < deadline && ${#seen_logs[@]} < 4)) || fail_with_component_log "$name"
    sleep 0.25
  done
}

# For an invalid flag, a component prints its usage before or after the error.
get_component_log() {
  local logs=() log
  # The log of a container that has just started is still empty.
  for log in /var/log/pods/kube-system_"$1"-*/"$1"/*.log; do [ ! -s "$log" ] || logs+=("$log"); done
  ((${#logs[@]})) || return 0
  # shellcheck disable=SC2012 # find cannot sort by time, and the kubelet names these files N.log
  log=$(ls -t "${logs[@]}" | sed -n 1p)
  { grep -Em1 ' F (flag provided but not defined|invalid .*value|Error: )' "$log" ||
    tail -n 12 "$log"; } | cut -d' ' -f4- | cut -c1-500
}

fail_with_component_log() {
  { get_component_log "$1" | grep . || get_kubelet_errors; } >&2
  fail "$1 did not become ready."
}

is_port_closed() { [ -z "$(ss -Hltn "sport = :$1")" ]; }

# A kubelet that has not reached the API since it started ignores the removal of a manifest, and
# keeps the pod running. A restart clears its pod cache, so the container can then be stopped.
stop_removed_components() {
  systemctl restart kubelet
  signal_components "$@"
}

# The API server fails /readyz first, and keeps serving until the load balancer has removed it.
step_stop_api() {
  local manifests=("$KUBERNETES_DIR"/manifests/kube-*.yaml) leader_pid leader_identity was_ready=true
  read -r leader_pid leader_identity < <(get_local_leader) || true
  # Checked first, since removing the manifest starts the shutdown.
  is_url_healthy https://127.0.0.1:6443/readyz || was_ready=false
  rm -f $STATE_DIR/api.digest \
    $KUBERNETES_DIR/manifests/kube-{apiserver,controller-manager,scheduler}.yaml
  [ -z "$leader_pid" ] || release_leader_lease "$leader_pid" "$leader_identity" || true
  if $was_ready && systemctl start kubelet && retry_until_timeout 150 is_port_closed 6443; then
    return
  fi
  if ((${#manifests[@]} > 0)) || ! is_port_closed 6443; then
    SIGNAL=SIGKILL stop_removed_components kube-{apiserver,controller-manager,scheduler}
  fi
  retry_until_timeout 30 is_port_closed 6443 || fail "The API server did not stop."
}

stop_etcd() {
  rm -f $STATE_DIR/etcd.digest $KUBERNETES_DIR/manifests/etcd.yaml
  stop_removed_components etcd
  retry_until_timeout 90 is_port_closed 2380 || fail "etcd did not stop."
}

# Stops only the components that differ from the bundle, and the API server before etcd.
stop_changed_components() {
  if ! is_api_digest_current; then
    step_stop_api
    rm -f $KUBERNETES_DIR/pki/apiserver.{crt,key}
  fi
  record_etcd_image
  grep -sqx "$ETCD_DIGEST" $STATE_DIR/etcd.digest || stop_etcd
}

# Uses this bundle's functions, because the current bundle may be from an earlier release.
prepare_control_plane_rollback() (
  select_current_etcd_image
  # shellcheck source=/dev/null # exists only on a node
  source $STATE_DIR/current/control_plane.env
  stop_changed_components
  has_api_proxy $STATE_DIR/current || stop_api_proxy
)

step_configure_control_plane() {
  step_install_software >&2
  install_api_proxy >&2
  bash $STATE_DIR/current/node.sh renew >&2
  # Until finalize_member runs, kubernetes.version can be reverted to this version.
  [ -e $STATE_DIR/finalized.version ] ||
    sed -n 's/^VERSION=//p' $STATE_DIR/current/software.env >$STATE_DIR/finalized.version
  apply_or_roll_back apply_control_plane
}

step_apply_control_plane() {
  [ -e /var/lib/etcd/member ] || fail "This control plane node has lost its etcd data."
  # Only a running kubelet stops static pods, and its settings may be what this bundle corrects.
  if ! is_kubelet_stable 0; then
    prepare_host
    start_kubelet
    wait_for_kubelet 0
  fi
  stop_changed_components
  prepare_control_plane
  if [ ! -e $KUBERNETES_DIR/manifests/etcd.yaml ]; then
    select_bundle_etcd_image
    write_etcd_manifest "$(get_initial_cluster_entry)" existing
  fi
  start_kubelet
  wait_for_kubelet 0
  start_api
  wait_for_kubelet
}

# With either message kubeadm leaves CoreDNS unchanged. It exits 0 with the first, 1 with the second.
COREDNS_NOT_MIGRATED='the CoreDNS Configuration was not migrated|unable to get list of changes'

# Usage: upload_cluster_config PART... Writes kubeadm's cluster-wide objects. Prints a warning if
# CoreDNS was not upgraded.
step_upload_cluster_config() {
  local jobs=() part
  retry_until_timeout 300 is_url_healthy "$ENDPOINT/readyz" ||
    fail "The API server is ready, but is not reachable at $ENDPOINT from this machine."
  trap 'rm -f $KUBERNETES_DIR/super-admin.conf' EXIT
  run_init_phase kubeconfig super-admin
  : >$RUN_DIR/publish.log
  # In parallel, because kubeadm limits each process to five requests per second.
  for part; do
    retry_until_timeout 30 upload_config_part "$part" 2>>$RUN_DIR/publish.log & jobs+=($!)
  done
  wait_for_jobs "${jobs[@]}" || fail "$(sort -u $RUN_DIR/publish.log)"
  grep -Eom1 "($COREDNS_NOT_MIGRATED).*" $RUN_DIR/publish.log || true
}

# Quotes inside JSON strings are escaped, so no flag's value can match.
is_kube_proxy_disabled() { grep -qF '"proxy": {"disabled": true}' kubeadm.yaml; }

# With its default kubeconfig, kubeadm would recreate the binding of a revoked admin kubeconfig.
upload_config_part() {
  local access=(--kubeconfig "$KUBERNETES_DIR/super-admin.conf")
  case $1 in
    kube-proxy) is_kube_proxy_disabled || run_init_phase addon kube-proxy "${access[@]}" ;;
    coredns)
      run_init_phase addon coredns "${access[@]}" ||
        grep -Eq "$COREDNS_NOT_MIGRATED" $RUN_DIR/publish.log
      ;;
    config) run_init_phase upload-config all "${access[@]}" ;;
    bootstrap) run_init_phase bootstrap-token --skip-token-print "${access[@]}" ;;
  esac
}

# Usage: finalize_member ADDRESS... After this, the member's data is never treated as an unfinished
# bootstrap, and its Kubernetes version cannot be downgraded.
step_finalize_member() {
  rm -f $STATE_DIR/founding
  echo "$VERSION" | write_file $STATE_DIR/finalized.version
  step_allow_peers "$@"
  step_renew
}
