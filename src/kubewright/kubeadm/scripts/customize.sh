# Applies the `node` settings in the bundle's custom/ directory, and undoes those that it lacks.

CUSTOM_STATE=$STATE_DIR/custom

# Prints "PATH MODE" for each file.
list_custom_files() { cat /dev/null custom/*.modes; }

# Usage: is_custom_file_current PATH MODE
is_custom_file_current() { cmp -s "custom/files$1" "$1" && [ "$(stat -c %04a "$1")" = "$2" ]; }

# A path is recorded before it is written, and a file that it replaces is kept until it is removed.
sync_custom_files() {
  local path mode original desired_paths
  desired_paths=$(list_custom_files | cut -d' ' -f1)
  for path in $(<$CUSTOM_STATE/paths); do
    ! grep -qxF "$path" <<<"$desired_paths" || continue
    rm -f $CUSTOM_STATE/digest "$path"
    original=$CUSTOM_STATE/originals$path
    [[ ! -f $original && ! -L $original ]] || cp -aT "$original" "$path"
    { grep -vxF "$path" $CUSTOM_STATE/paths || true; } | write_file $CUSTOM_STATE/paths
    rm -rf "$original"
  done
  while read -r path mode; do
    [ ! -d "$path" ] || fail "node.files: $path is a directory."
    if ! grep -qxF "$path" $CUSTOM_STATE/paths; then
      [[ ! -e $path && ! -L $path ]] || copy_below "$path" $CUSTOM_STATE/originals
      echo "$path" >>$CUSTOM_STATE/paths
    fi
    ! is_custom_file_current "$path" "$mode" || continue
    rm -f $CUSTOM_STATE/digest
    install -DTm "$mode" "custom/files$path" "${path%/*}/.new"
    mv "${path%/*}/.new" "$path"
  done < <(list_custom_files)
}

# containerd reads its proxy and the system's CAs only when it starts. Containers keep running.
apply_proxy_and_certificates() {
  local output inputs=(/dev/null /usr/local/share/ca-certificates/kubewright-*.crt
    /etc/systemd/system/containerd.service.d/kubewright-*.conf)
  ! cmp -s <(cat "${inputs[@]}") $CUSTOM_STATE/containerd || return 0
  echo changing >$CUSTOM_STATE/containerd
  output=$(update-ca-certificates --fresh 2>&1) || fail "$output"
  run_with_timeout 180 systemctl restart containerd
  cat "${inputs[@]}" >$CUSTOM_STATE/containerd
}

install_custom_packages() {
  local package missing=()
  [ -e custom/packages ] || return 0
  while read -r package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing+=("$package")
  done <custom/packages
  install_apt_packages "${missing[@]}" >&2 || fail "node.packages: could not install ${missing[*]}."
}

# Only a module that this function loaded is unloaded, and only if nothing uses it.
sync_kernel_modules() {
  local module record file=custom/files/etc/modules-load.d/kubewright.conf
  for record in "$CUSTOM_STATE"/modules/*; do
    ! grep -sqxF "${record##*/}" $file || continue
    modprobe -r "${record##*/}" || true
    rm "$record"
  done
  [ -e $file ] || return 0
  while read -r module; do
    [ ! -d "/sys/module/${module//-/_}" ] || continue
    modprobe "$module" || fail "node.kernelModules: could not load $module."
    touch "$CUSTOM_STATE/modules/$module"
  done <$file
}

sync_sysctls() {
  local name value original record file=custom/files/etc/sysctl.d/99-zz-kubewright-node.conf
  for record in "$CUSTOM_STATE"/sysctls/*; do
    ! grep -sq "^${record##*/} " $file || continue
    # The kernel never lowers some values, which then last until the next boot.
    sysctl -qw "${record##*/}=$(<"$record")" || true
    rm "$record"
  done
  [ -e $file ] || return 0
  while read -r name _ value; do
    original=$(sysctl -n "$name") || fail "node.sysctls: this kernel has no $name."
    [ -e "$CUSTOM_STATE/sysctls/$name" ] || echo "$original" >"$CUSTOM_STATE/sysctls/$name"
    # sysctl exits 0 for some values that the kernel rejects.
    echo "$value" >"/proc/sys/${name//.//}" || fail "node.sysctls: could not set $name to $value."
  done <$file
}

run_custom_commands() {
  local script
  for script in "$PWD"/custom/commands/*; do
    run_with_download_settings run_with_timeout 600 env -C / bash -eo pipefail "$script" >&2 ||
      fail "node.commands: this command failed: $(head -n 1 "$script" | cut -c1-200)"
  done
}

# The join token may read this one Secret.
download_secret_files() {
  "$SOFTWARE_DIR/kubernetes-$VERSION/kubectl" --kubeconfig discovery.conf --request-timeout 30s \
    get --raw "/api/v1/namespaces/kube-system/secrets/$(<custom/secret.name)" |
    grep -Po '"archive": ?"\K[^"]+' | base64 -d | tar -xzm
}

apply_customization() {
  [[ -d custom || -d $CUSTOM_STATE ]] || return 0
  install -dm700 $CUSTOM_STATE/{,originals,modules,sysctls}
  touch $CUSTOM_STATE/{paths,containerd}
  if [[ -e custom/secret.name && ! -e custom/secret.modes ]]; then
    retry_until_timeout 300 download_secret_files ||
      fail "Could not read the Secret $(<custom/secret.name) from $ENDPOINT."
  fi
  sync_custom_files
  ! cmp -s custom/digest $CUSTOM_STATE/digest || return 0
  rm -f $CUSTOM_STATE/digest
  systemctl daemon-reload
  apply_proxy_and_certificates
  install_custom_packages
  sync_kernel_modules
  sync_sysctls
  run_custom_commands
  if [ -d custom ]; then cp custom/digest $CUSTOM_STATE; else rm -r $CUSTOM_STATE; fi
}

get_authorized_keys_path() {
  realpath -m "$(getent passwd "$(<ssh.user)" | cut -d: -f6)/.ssh/authorized_keys"
}

# Matches the lines that step_sync_ssh_keys wrote.
MANAGED_KEY_PATTERN='^[^ ]+ [^ ]+ kubewright:[^ ]+$'

are_ssh_keys_current() {
  cmp -s <(grep -sE "$MANAGED_KEY_PATTERN" "$(get_authorized_keys_path)") <(cat ssh.keys 2>/dev/null)
}

# Other lines of authorized_keys, which include the key that Pulumi connects with, are kept.
step_sync_ssh_keys() {
  local path
  ! are_ssh_keys_current || return 0
  path=$(get_authorized_keys_path)
  [ -e "$path" ] || fail "access.sshKeys: $path does not exist, so sshd reads keys from elsewhere."
  cp -p "$path" "$path.new"
  sed -E "/$MANAGED_KEY_PATTERN/d; \$a\\" "$path" | cat - ssh.keys >"$path.new"
  mv "$path.new" "$path"
}
