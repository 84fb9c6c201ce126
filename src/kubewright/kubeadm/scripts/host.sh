# Prepares a host for the kubelet, applies and rolls back bundles, and resets the host.

find_node_address() {
  local network
  for network in $NETWORKS; do
    ADDRESS=$(ip -4 -o address show to "$network" | awk '{sub("/.*", "", $4)} !seen++ {print $4}')
    [ -z "$ADDRESS" ] || return 0
  done
  return 1
}

# Installs the files under root/, and removes those that only an earlier bundle had.
sync_files() {
  local desired_paths path
  desired_paths=$(find root -type f -printf '/%P\n' | sort)
  touch $STATE_DIR/files
  comm -23 $STATE_DIR/files - <<<"$desired_paths" | while read -r path; do
    [[ $path != *.timer ]] || systemctl disable -q --now "${path##*/}" || true
    rm -f "$path"
  done
  echo "$desired_paths" >$STATE_DIR/files
  list_modified_files root | while read -r path; do
    if [[ $path = /etc/systemd/* ]]; then
      install -Dm644 "root$path" "$path"
    else
      install -Dm600 "root$path" "$path"
    fi
  done
}

# Usage: run_volume_hook COMMAND... Only a node with volumes has the hook.
run_volume_hook() {
  local hook=/etc/kubewright/boot.d/20-volumes.sh
  [[ ! -e $hook || ! -e /etc/kubewright/volumes ]] || bash $hook "$@"
}

# After this, the kubelet's next start uses the bundle's version and configuration.
prepare_host() {
  step_install_software
  activate_runtime
  install_cluster_id
  run_volume_hook release root/etc/kubewright/volumes
  sync_files
  install_default_reservations
  mkdir -p $KUBERNETES_DIR/manifests
  bash /etc/kubewright/boot.sh
  # A private network may be attached after boot. There is no fallback to the public address.
  retry_until_timeout 180 find_node_address ||
    fail "No interface got an address in $NETWORKS within 3 minutes."
  echo "KUBEWRIGHT_ARGS=--node-ip=$ADDRESS $KUBELET_ARGS" >/etc/kubewright/kubelet.env
  echo "${NAME:-$(hostname)}" >$STATE_DIR/name
  ln -sf "$SOFTWARE_DIR/kubernetes-$VERSION"/kube* /usr/local/bin/
  step_sync_ssh_keys
  apply_customization
  local timers=(/etc/systemd/system/kubewright-*.timer)
  systemctl enable -q --no-reload kubelet "${timers[@]##*/}"
  create_self_signed_certificate /var/lib/kubelet/pki/kubelet "${NAME:-$(hostname)}"
  delete_stale_checkpoints .
}

# Usage: create_self_signed_certificate PATH NAME. Without one, a component generates two RSA keys,
# which can double its startup time.
create_self_signed_certificate() {
  [ ! -e "$1.crt" ] || return 0
  write_file "$1.key" </dev/null
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7300 -subj "/CN=$2" \
    -addext "subjectAltName=DNS:$2" -keyout "$1.key" -out "$1.new" 2>/dev/null
  mv "$1.new" "$1.crt"
}

# Reads a client certificate and its key from standard input. The kubelet rotates them from then on.
install_kubelet_certificate() {
  local file=/var/lib/kubelet/pki/kubelet-client-first.pem
  write_file $file
  ln -sf $file $KUBELET_CERTIFICATE
}

KUBELET_SERVING_CERTIFICATE=/var/lib/kubelet/pki/kubelet-server-current.pem

# Runs before ca.crt changes. A rollback keeps this file, and `kubeadm reset` deletes it.
install_cluster_id() { [ ! -e cluster.id ] || write_file $KUBERNETES_DIR/pki/cluster.id <cluster.id; }

# Usage: is_issued_by CERTIFICATE CA_FILE... Compares names, with the first CA of each file.
is_issued_by() {
  local issuer file
  issuer=$(openssl x509 -noout -issuer_hash -in "$1" 2>/dev/null) || return 1
  for file in "${@:2}"; do
    [ "$issuer" != "$(openssl x509 -noout -subject_hash -in "$file")" ] || return 0
  done
  return 1
}

# Usage: delete_outdated_serving_certificate CA_FILE. The kubelet requests another when it starts.
delete_outdated_serving_certificate() {
  is_issued_by $KUBELET_SERVING_CERTIFICATE "$1" || rm -f $KUBELET_SERVING_CERTIFICATE
}

# Usage: set_kubeconfig_ca CA_FILE KUBECONFIG...
set_kubeconfig_ca() {
  (($# == 1)) || sed -Ei "s#(certificate-authority-data:) .*#\1 $(base64 -w0 "$1")#" "${@:2}"
}

is_kubelet_certificate_valid() { openssl x509 -noout -checkend 0 -in $KUBELET_CERTIFICATE &>/dev/null; }

get_kubelet_restart_count() { systemctl show -p NRestarts --value kubelet; }

get_kubelet_errors() {
  journalctl -u kubelet -n 200 --no-pager -o cat | { grep -E '^[EF][0-9]{4} |^Error|failed' || true; } |
    tail -n 6 | cut -c1-500
}

# Usage: is_kubelet_stable SECONDS. The kubelet serves /healthz before it checks its reservations
# against capacity, and opens the device plugin socket afterwards. After a crash, SECONDS is 15.
is_kubelet_stable() {
  local minimum_age=$1 age
  (($(get_kubelet_restart_count) == 0)) || minimum_age=15
  age=$(ps -o etimes= -p "$(systemctl show -p MainPID --value kubelet)" 2>/dev/null) &&
    ((age >= minimum_age)) && is_url_healthy http://127.0.0.1:10248/healthz &&
    [ -n "$(ss -Hxl src /var/lib/kubelet/device-plugins/kubelet.sock)" ]
}

# Usage: wait_for_kubelet [SECONDS]. Waits until one kubelet process has run for SECONDS.
wait_for_kubelet() {
  local restart_limit=$(($(get_kubelet_restart_count) + 3)) deadline=$((SECONDS + 90))
  until is_kubelet_stable "${1:-3}"; do
    if ((SECONDS > deadline || $(get_kubelet_restart_count) >= restart_limit)); then
      get_kubelet_errors >&2
      fail "The kubelet failed to start or keeps restarting."
    fi
    sleep 0.25
  done
}

# The plugin compares this with the renewal time of the node's Lease, which is on the same clock.
record_kubelet_start() { date -u +%FT%T.%6NZ >$RUN_DIR/kubelet.started; }

# Saves this bundle as the last working one, which the timers and rollbacks use.
step_save_current_bundle() {
  rm -rf $STATE_DIR/{committing,previous}
  cp -a . $STATE_DIR/committing
  rm -f $STATE_DIR/committing/{discovery.conf,kubelet.pem}
  [ ! -e $STATE_DIR/current ] || mv $STATE_DIR/current $STATE_DIR/previous
  mv $STATE_DIR/committing $STATE_DIR/current
  record_generated_files
  rm -rf $STATE_DIR/{previous,uncommitted}
}

# Usage: apply_or_roll_back STEP. Prints when the kubelet started. The plugin then checks the Node,
# and runs save_current_bundle or roll_back. Until then, the node matches no bundle.
apply_or_roll_back() {
  touch $STATE_DIR/uncommitted
  revert_generated_files
  if bash node.sh "$1" >/dev/null; then
    cat $RUN_DIR/kubelet.started
    return
  fi
  ! cmp -s digest $STATE_DIR/current/digest || exit 1
  bash node.sh roll_back >/dev/null ||
    fail "The rollback to the previous configuration failed too."
  fail "The node was rolled back to the previous configuration."
}

step_roll_back() {
  revert_generated_files
  # A bundle of format 1 has no `node` settings, and no script that undoes them.
  [ -e $STATE_DIR/current/customize.sh ] || (cd $STATE_DIR/current && apply_customization)
  [ "$ROLE" = worker ] || prepare_control_plane_rollback
  delete_stale_checkpoints $STATE_DIR/current
  step_reapply_current_bundle
}

step_reapply_current_bundle() {
  bash $STATE_DIR/current/node.sh "apply_${ROLE/-/_}"
  wait_for_kubelet
  record_generated_files
  rm -f $STATE_DIR/uncommitted
}

kill_tasks() {
  local task
  for task in $(ctr -n k8s.io containers ls -q "$@"); do
    ctr -n k8s.io tasks kill -s "${SIGNAL:-SIGTERM}" "$task" 2>/dev/null || true
  done
}

# Removes the host from its cluster. The etcd data is archived, not deleted.
step_reset_node() {
  local timers=(/etc/systemd/system/kubewright-*.timer)
  systemctl disable -q --now kubelet "${timers[@]##*/}" 2>/dev/null ||
    systemctl stop kubelet 2>/dev/null || true
  rm -rf $STATE_DIR/{current,generated,uncommitted,founding,etcd.image,finalized.version,revoked.key} \
    $STATE_DIR/{api,etcd}.digest $RUN_DIR/*.error $KUBERNETES_DIR/manifests/*
  if command -v kubeadm >/dev/null; then
    SIGNAL=SIGKILL kill_tasks 'labels."io.kubernetes.pod.namespace"==kube-system,labels."io.cri-containerd.kind"==container'
    archive_etcd_data
    kubeadm reset -f --skip-phases=preflight,remove-etcd-member >/dev/null
  fi
}

archive_etcd_data() {
  local archive_directory
  [ -d /var/lib/etcd/member ] || return 0
  archive_directory=/var/lib/etcd.before-$(date -u +%Y%m%dT%H%M%SZ)
  install -dm700 "$archive_directory"
  # /var/lib/etcd itself may be a mount point.
  mv /var/lib/etcd/member "$archive_directory"
}

# Removes the cluster's keys, firewall rules and data from a static host. Snapshots are kept.
step_clean_host() {
  local path table
  step_reset_node
  step_sync_ssh_keys
  apply_customization
  if [ -e $STATE_DIR/files ]; then while read -r path; do rm -f "$path"; done <$STATE_DIR/files; fi
  rm -rf $KUBERNETES_DIR /var/lib/etcd.{before-*,restored} /etc/kubewright/{patches,firewall.d}
  rm -f $STATE_DIR/{files,name} /etc/cni/net.d/*{cilium,flannel}* $RESERVATIONS_DROP_IN
  systemctl daemon-reload
  for table in kubewright kubewright_{etcd,metrics}; do
    nft delete table inet "$table" 2>/dev/null || true
  done
  for table in ip ip6; do nft delete table "$table" kube-proxy 2>/dev/null || true; done
  iptables-save | { grep -Ev 'KUBE-|CNI-|CILIUM|FLANNEL' || true; } | iptables-restore
  for path in cni0 flannel.1 cilium_{host,vxlan}; do ip link delete "$path" 2>/dev/null || true; done
}

step_stop_kubelet() { systemctl stop kubelet; }

# A kubelet creates its Node only when it starts.
step_restart_kubelet() { systemctl restart kubelet; }

step_pin_host_key() {
  install -m600 host_key /etc/ssh/.new
  sync /etc/ssh/.new
  mv /etc/ssh/{.new,ssh_host_ed25519_key}
  install -m644 host_key.pub /etc/ssh/ssh_host_ed25519_key.pub
  systemctl try-reload-or-restart ssh
}
