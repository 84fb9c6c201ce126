# Detects and reverts edits of the files that a node's current bundle installed or generated.

GENERATED_DIR=$STATE_DIR/generated

# Keeps a copy of each file that is generated on the node, since the bundle does not contain them.
record_generated_files() {
  local path
  rm -rf $GENERATED_DIR
  install -dm700 $GENERATED_DIR
  for path in /var/lib/kubelet/{config.yaml,kubeadm-flags.env} /etc/kubewright/kubelet.env \
    $KUBERNETES_DIR/manifests/{etcd,kube-{apiserver,controller-manager,scheduler}}.yaml; do
    [ ! -e "$path" ] || copy_below "$path" $GENERATED_DIR
  done
}

# Usage: list_modified_files DIRECTORY. The paths that differ from their copies in DIRECTORY.
list_modified_files() {
  local expected actual
  [ -d "$1" ] || return 0
  # Each line is 64 hex digits, two spaces and ./PATH.
  expected=$(cd "$1" && find . -type f -exec sha256sum {} + | sort)
  actual=$(cut -c67- <<<"$expected" | env -C / xargs -d '\n' sha256sum 2>/dev/null | sort) || true
  comm -23 <(echo "$expected") <(echo "$actual") | cut -c68- | sort
}

list_drifted_files() (
  local path mode
  list_modified_files $GENERATED_DIR
  cd $STATE_DIR/current
  list_modified_files root
  while read -r path mode; do
    is_custom_file_current "$path" "$mode" || echo "$path"
  done < <(list_custom_files)
  [ ! -e ssh.user ] || are_ssh_keys_current || get_authorized_keys_path
)

# Runs before a bundle is applied. That writes the manifests again, and stops the API server and
# etcd gracefully first if their digests are missing.
revert_generated_files() {
  local path
  for path in $(list_modified_files $GENERATED_DIR); do
    case $path in
      */etcd.yaml) rm -f $STATE_DIR/{api,etcd}.digest ;;
      */kube-apiserver.yaml) rm -f $STATE_DIR/api.digest ;;
      */manifests/*) ;;
      *) cp -p "$GENERATED_DIR$path" "$path" ;;
    esac
  done
}
