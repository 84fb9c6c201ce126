# Selects the etcd image, and extracts etcdctl and etcdutl from it so that the versions match.

# A kubeadm patch, so that it also applies to the previous bundle during a rollback.
ETCD_IMAGE_PATCH=/etc/kubewright/patches/etcd-image+json.json

get_running_etcd_image() { sed -n 's/ *image: //p' $KUBERNETES_DIR/manifests/etcd.yaml 2>/dev/null; }

get_bundle_etcd_image() { list_cluster_images | grep /etcd:; }

step_get_etcd_image() {
  step_install_software >&2
  get_bundle_etcd_image
}

get_etcd_minor() { cut -d. -f2 <<<"${1##*:}"; }

ensure_image() { ctr -n k8s.io images ls -q | grep -xF "$1" >/dev/null || pull_image "$1"; }

# A member that has been healthy may have migrated its data, which an older minor version cannot open.
record_etcd_image() {
  if [ -e $KUBERNETES_DIR/manifests/etcd.yaml ] && is_etcd_healthy; then
    get_running_etcd_image | write_file $STATE_DIR/etcd.image
  fi
}

pin_etcd_image() {
  ensure_image "$1"
  printf '[{"op": "replace", "path": "/spec/containers/0/image", "value": "%s"}]\n' "$1" |
    write_file $ETCD_IMAGE_PATCH
}

# Usage: select_etcd_image IMAGE. Keeps the recorded image if IMAGE has an older minor version.
select_etcd_image() {
  local recorded
  recorded=$(cat $STATE_DIR/etcd.image 2>/dev/null) || recorded=$1
  if (($(get_etcd_minor "$recorded") > $(get_etcd_minor "$1"))); then
    pin_etcd_image "$recorded"
  else
    rm -f $ETCD_IMAGE_PATCH
  fi
}

select_bundle_etcd_image() {
  local image
  image=$(get_bundle_etcd_image)
  select_etcd_image "$image"
}

select_current_etcd_image() {
  record_etcd_image
  # shellcheck source=/dev/null # exists only on a node
  (cd $STATE_DIR/current && source software.env && select_bundle_etcd_image)
}

# Usage: upgrade_etcd IMAGE. Runs another patch release of etcd under the current bundle.
step_upgrade_etcd() {
  ensure_image "$1"
  touch $STATE_DIR/uncommitted
  step_stop_api
  stop_etcd
  pin_etcd_image "$1"
  bash $STATE_DIR/current/node.sh resume_etcd
  bash node.sh reapply_current_bundle || {
    rm -f $STATE_DIR/etcd.digest
    step_roll_back
    fail "etcd did not start with $1. The node was rolled back to the previous image."
  }
}

# Usage: extract_etcd_tools IMAGE. Prints the directory that contains the tools.
extract_etcd_tools() (
  local directory=$SOFTWARE_DIR/etcd-${1##*:} mount
  exec 9>$RUN_DIR/etcd-tools.lock
  flock -w 600 9
  if [ ! -d "$directory" ]; then
    ensure_image "$1"
    mkdir -p "$directory.partial"
    # containerd 2 refuses a mount point that was used before, until its next garbage collection.
    mount=$(mktemp -d $RUN_DIR/etcd-image.XXXXXX)
    trap 'ctr -n k8s.io images unmount --rm "$mount" &>/dev/null && rmdir "$mount" || true' EXIT
    ctr -n k8s.io images mount "$1" "$mount" >/dev/null
    cp "$mount"/usr/local/bin/etcd[cu]tl "$directory.partial"
    mv "$directory.partial" "$directory"
  fi
  echo "$directory"
)

get_etcd_tools() {
  local image
  image=$(get_running_etcd_image) || image=$(get_bundle_etcd_image)
  extract_etcd_tools "$image"
}

# The images before 3.5.23 and 3.6.5 were built by Kubernetes, without etcdutl.
run_etcdutl() {
  local directory
  directory=$(get_etcd_tools)
  if [ ! -e "$directory/etcdutl" ]; then
    case $directory in
      */etcd-3.6.*) directory=$(extract_etcd_tools registry.k8s.io/etcd:3.6.11-0) ;;
      *) directory=$(extract_etcd_tools registry.k8s.io/etcd:3.5.32-0) ;;
    esac
  fi
  "$directory/etcdutl" "$@"
}
