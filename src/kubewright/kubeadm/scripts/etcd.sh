# Queries and maintains this host's etcd member.

step_etcdctl() {
  local pki=$KUBERNETES_DIR/pki/etcd directory
  directory=$(get_etcd_tools)
  "$directory/etcdctl" --cacert $pki/ca.crt --cert $pki/healthcheck-client.crt \
    --key $pki/healthcheck-client.key "$@"
}

# Under a NOSPACE alarm etcd still has its quorum, and serves reads, deletions and snapshots.
ETCD_HEALTH='http://127.0.0.1:2381/health?exclude=NOSPACE'

is_etcd_healthy() { is_url_healthy "$ETCD_HEALTH"; }

describe_etcd_error() {
  local status=0
  curl -s --noproxy '*' --max-time 1 "$ETCD_HEALTH" || status=$?
  case $status in
    0) ;;
    28) echo "its health check timed out" ;;
    *) echo "it is not running. $(get_component_log etcd | tail -n 1)" ;;
  esac
}

get_etcd_metrics() { curl -fs --noproxy '*' --max-time 3 http://127.0.0.1:2381/metrics; }

# In bytes, as key=value lines.
get_etcd_sizes() {
  get_etcd_metrics | awk '
    $1 == "etcd_mvcc_db_total_size_in_bytes" {printf "etcd_size=%.0f\n", $2}
    $1 == "etcd_mvcc_db_total_size_in_use_in_bytes" {printf "etcd_size_in_use=%.0f\n", $2}
    $1 == "etcd_server_quota_backend_bytes" {printf "etcd_quota=%.0f\n", $2}'
}

step_defragment_etcd() {
  local etcd_size etcd_size_in_use etcd_quota
  eval "$(get_etcd_sizes)"
  # etcd writes a second copy of the database first.
  (($(df -B1 --output=avail /var/lib/etcd | tail -n 1) > etcd_size_in_use * 5 / 4)) ||
    fail "/var/lib/etcd has too little free space to defragment $etcd_size_in_use bytes."
  step_etcdctl defrag --command-timeout 10m
}

# Run by a timer. A member serves nothing while it defragments, so an etcd lock allows
# one member at a time, and only while all members are healthy.
step_maintain() {
  local etcd_size etcd_size_in_use etcd_quota
  is_etcd_healthy || return 0
  eval "$(get_etcd_sizes)"
  ((etcd_size > etcd_quota / 2 && etcd_size - etcd_size_in_use > etcd_quota / 10)) || return 0
  step_etcdctl lock --ttl 600 /kubewright/defragment -- \
    sh -c 'bash node.sh etcdctl endpoint health --cluster && bash node.sh defragment_etcd'
}

# Prints three lines of JSON: the member list, each member's health, and this member's status.
# Prints nothing without a quorum.
step_get_etcd_status() {
  is_etcd_healthy || return 0
  step_etcdctl member list -w json
  step_etcdctl endpoint health --cluster --command-timeout 2s --dial-timeout 2s -w json || true
  step_etcdctl endpoint status -w json
}

# Usage: allow_peers ADDRESS... The prerouting hook also filters traffic from this node's pods.
step_allow_peers() {
  local peers rules
  peers=$(IFS=,; echo "$*")
  rules="table inet kubewright_etcd
delete table inet kubewright_etcd
table inet kubewright_etcd {
  chain prerouting {
    type filter hook prerouting priority -300
    ip daddr { $peers } tcp dport { 2379, 2380 } ip saddr != { $peers } drop
  }
}"
  # Loaded before it is saved, so that a member with a full disk still accepts its replacement.
  nft "$rules"
  echo "$rules" | write_file /etc/kubewright/firewall.d/20-etcd.nft
}

# Usage: write_etcd_manifest INITIAL_CLUSTER new|existing. Uses a kubeadm patch, because extraArgs
# would be stored in the ClusterConfiguration and apply to every member.
write_etcd_manifest() {
  local operation='{"op": "add", "path": "/spec/containers/0/command/-", "value": "%s"}'
  # shellcheck disable=SC2059 # $operation is a constant format string
  printf "[$operation, $operation]\n" "--initial-cluster=$1" "--initial-cluster-state=$2" \
    >/etc/kubewright/patches/etcd+json.json
  run_init_phase etcd local
  echo "$ETCD_DIGEST" >$STATE_DIR/etcd.digest
}

get_initial_cluster_entry() { echo "$NAME=https://$ADDRESS:2380"; }

# Usage: get_etcd_hashes ENDPOINTS. Prints a line of JSON per endpoint: hashkv at the newest revision
# that all have. A member that has compacted it is far ahead, and reports its latest hash instead.
step_get_etcd_hashes() {
  local revision endpoint
  revision=$({ step_etcdctl --endpoints "$1" endpoint status -w json || true; } |
    grep -o '"revision":[0-9]*' | cut -d: -f2 | sort -n | sed -n 1p)
  for endpoint in ${1//,/ }; do get_endpoint_hash "$endpoint" "$revision"; done
}

get_endpoint_hash() {
  local command=(step_etcdctl --endpoints "$1" endpoint hashkv --command-timeout 30s -w json) output
  output=$("${command[@]}" --rev "$2" 2>&1) || [[ $output != *compacted* ]] || output=$("${command[@]}")
  grep '^\[{' <<<"$output" || true
}

# Usage: compact_etcd REVISION
step_compact_etcd() {
  local output
  output=$(step_etcdctl compact --physical --command-timeout 10m "$1" 2>&1) ||
    [[ $output = *"has been compacted"* ]] || fail "$output"
}
