# Releases the controller manager's leader Lease. Unlike the scheduler, it does not do so when it
# exits, and no pod would be replaced for the 15 s until the Lease expires.

LEADER_LEASE=/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager

request_leader_lease() {
  kubectl --kubeconfig $KUBERNETES_DIR/controller-manager.conf --request-timeout 2s \
    "$@" --raw $LEADER_LEASE 2>/dev/null
}

# Only the leader has health checks for its controllers. Its identity proves nothing, since that is
# derived from a hostname, which static hosts may share.
is_controller_leader() {
  [[ $(curl -sk --noproxy '*' --max-time 3 'https://127.0.0.1:10257/healthz?verbose') = *\]deployment-* ]]
}

# Prints "PID IDENTITY" if this node's controller manager is the leader, and fails otherwise.
get_local_leader() {
  local pid identity
  is_controller_leader &&
    pid=$(ss -Hltnp 'sport = :10257' | grep -Po 'pid=\K\d+') &&
    identity=$(request_leader_lease get | grep -Po '"holderIdentity":"\K[\w.-]+') &&
    is_controller_leader && echo "$pid $identity"
}

# Usage: release_leader_lease PID IDENTITY. The update is conditional on the resourceVersion.
release_leader_lease() {
  local lease holder="\"holderIdentity\":\"$2\""
  retry_until_timeout 3 test ! -d "/proc/$1" && lease=$(request_leader_lease get) &&
    [[ $lease = *"$holder"* ]] &&
    request_leader_lease replace -f - <<<"${lease/"$holder"/'"holderIdentity":""'}" >/dev/null
}
