# Replaces a member's data with the snapshot in $STATE_DIR/restore.db.

RESTORE_DIR=/var/lib/etcd.restored

step_get_snapshot_status() {
  step_install_software >&2
  run_etcdutl snapshot status $STATE_DIR/restore.db -w json
}

# Usage: stage_restore INITIAL_CLUSTER TOKEN REVISION_BUMP. Restores the snapshot into $RESTORE_DIR.
# All members need the same REVISION_BUMP: etcd does not replicate revision numbers.
step_stage_restore() {
  step_install_software
  retry_until_timeout 180 find_node_address || fail "No interface has an address in $NETWORKS."
  rm -rf $RESTORE_DIR
  run_etcdutl snapshot restore $STATE_DIR/restore.db --data-dir $RESTORE_DIR --name "$NAME" \
    --initial-cluster "$1" --initial-cluster-token "$2" \
    --initial-advertise-peer-urls "https://$ADDRESS:2380" --bump-revision "$3" --mark-compacted
  rm $STATE_DIR/restore.db
}

step_stop_for_restore() {
  [ -e $KUBERNETES_DIR/kubelet.conf ] || return 0
  step_stop_api
  stop_etcd
}

# Usage: finish_restore INITIAL_CLUSTER [PATTERN...]. The etcd keys that match a PATTERN, which
# starts with /registry/RESOURCE/, are deleted before the API server starts.
step_finish_restore() {
  if [ -d $RESTORE_DIR ]; then
    [ -z "${2:-}" ] || printf '%s\n' "${@:2}" >$STATE_DIR/revoked.key
    archive_etcd_data
    # The certificates may have expired. The CAs are reinstalled from the bundle.
    rm -rf $STATE_DIR/founding $KUBERNETES_DIR/*.conf $KUBERNETES_DIR/pki/{,etcd/}*.{crt,key}
    install -dm700 /var/lib/etcd
    mv $RESTORE_DIR/member /var/lib/etcd
    rmdir $RESTORE_DIR
  fi
  step_start_etcd "$1" existing
}

delete_revoked_keys() {
  local prefixes prefix keys key
  [ -e $STATE_DIR/revoked.key ] || return 0
  prefixes=$(cut -d/ -f1-3 $STATE_DIR/revoked.key | sort -u)
  for prefix in $prefixes; do
    keys=$(retry_until_timeout 90 step_etcdctl get "$prefix/" --prefix --keys-only --command-timeout 60s)
    for key in $(grep -Exf $STATE_DIR/revoked.key <<<"$keys" || true); do
      retry_until_timeout 30 step_etcdctl del "$key" >/dev/null
    done
  done
  rm $STATE_DIR/revoked.key
}
