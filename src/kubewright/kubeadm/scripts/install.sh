# Downloads a node's software from upstream releases. Running processes are not affected.

SOFTWARE_DIR=/opt/kubewright
CA_BUNDLE=/run/kubewright-ca-certificates.crt
PAUSE_IMAGE=registry.k8s.io/pause:3.10.1

step_install_software() {
  case $(uname -m) in
    x86_64) ARCH=amd64 ;;
    aarch64) ARCH=arm64 ;;
    *) fail "Kubewright supports x86-64 and Arm64 machines, not $(uname -m)." ;;
  esac
  require_supported_cgroups
  [ ! -e trusted.pem ] || cat /etc/ssl/certs/ca-certificates.crt trusted.pem >$CA_BUNDLE
  install_packages
  local jobs=()
  install_kubernetes & jobs+=($!)
  { install_runtime; pull_kubernetes_images; } & jobs+=($!)
  wait_for_jobs "${jobs[@]}"
  [ "$ROLE" = worker ] || pull_etcd_and_coredns_images
}

# A worker needs kubectl only for `node.commands` and, if it is autoscaled, for secret files.
install_kubernetes() {
  local directory=$SOFTWARE_DIR/kubernetes-$VERSION jobs=()
  install_component "kubernetes-$VERSION" fetch_programs kubeadm kubelet & jobs+=($!)
  if [[ ! -e $directory/kubectl && ($ROLE != worker || -d custom/commands || -e custom/secret.name) ]]; then
    install_component "kubectl-$VERSION" fetch_programs kubectl & jobs+=($!)
  fi
  wait_for_jobs "${jobs[@]}"
  ((${#jobs[@]} == 1)) || ln -f "$SOFTWARE_DIR/kubectl-$VERSION/kubectl" "$directory"
}

install_runtime() {
  local jobs=()
  if ! has_preinstalled_runtime; then
    install_component "containerd-$CONTAINERD" fetch_containerd & jobs+=($!)
    install_component "runc-$RUNC" fetch_runc & jobs+=($!)
    install_component "cni-plugins-$CNI_PLUGINS" fetch_cni_plugins & jobs+=($!)
  fi
  wait_for_jobs "${jobs[@]}"
  configure_registry_mirrors
  has_preinstalled_runtime || [ -e /usr/local/bin/containerd ] || activate_runtime
  run_with_timeout 180 systemctl start containerd
}

uses_cgroup_v1() { [ "$(stat -fc %T /sys/fs/cgroup)" != cgroup2fs ]; }

# A machine of the local cloud has its host's cgroup version, and a kubelet setting that allows v1.
is_cgroup_v1_allowed() { grep -sqx 'failCgroupV1: false' /etc/kubewright/kubelet.d/10-machine.conf; }

require_supported_cgroups() {
  local minor=${VERSION#*.}
  if ((${minor%.*} >= 35)) && uses_cgroup_v1 && ! is_cgroup_v1_allowed; then
    fail "This host uses cgroup v1, on which the kubelet of Kubernetes $VERSION does not start." \
      "Fix: reboot it with the kernel parameter systemd.unified_cgroup_hierarchy=1," \
      "or set kubernetes.version to a release of 1.34."
  fi
}

# Usage: wait_for_jobs PID... Waits for all jobs before failing, so that none outlives the step.
wait_for_jobs() {
  local job status=0
  for job; do wait "$job" || status=1; done
  return $status
}

# Usage: run_with_timeout SECONDS COMMAND...
run_with_timeout() {
  local status=0
  timeout -k 10 "$@" || status=$?
  ((status != 124 && status != 137)) || echo "${*:2}: timed out after $1 seconds." >&2
  return $status
}

# This file marks a machine image that includes containerd, runc and the CNI plugins.
has_preinstalled_runtime() { [ -e $SOFTWARE_DIR/own-runtime ]; }

install_packages() {
  local pair missing=()
  for pair in curl:curl openssl:openssl nft:nftables iptables:iptables ip:iproute2 sysctl:procps; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  install_apt_packages "${missing[@]}"
}

# Usage: install_apt_packages NAME... Keeps existing configuration files, and removes no package.
install_apt_packages() {
  (($#)) || return 0
  retry_until_timeout 120 run_apt_get update || return
  run_apt_get -o APT::Cmd::Pattern-Only=true -o Dpkg::Options::=--force-confold --no-remove \
    install "$@"
}

# needrestart would restart containerd and the kubelet outside the rolling update.
run_apt_get() {
  local options=(-qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
  [ ! -e "$BUNDLE_DIR/trusted.pem" ] || options+=(-o "Acquire::https::CaInfo=$CA_BUNDLE")
  DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    run_with_download_settings run_with_timeout 900 apt-get "${options[@]}" "$@" </dev/null
}

# Usage: run_with_download_settings COMMAND... Gives COMMAND the bundle's proxy and CAs, which the
# node may not have yet. No other program may inherit the proxy, or cluster traffic would use it.
run_with_download_settings() (
  set -a
  # shellcheck source=/dev/null # only in a bundle with a proxy
  [ ! -e "$BUNDLE_DIR/proxy.vars" ] || source "$BUNDLE_DIR/proxy.vars"
  [ ! -e "$BUNDLE_DIR/trusted.pem" ] || export SSL_CERT_FILE=$CA_BUNDLE CURL_CA_BUNDLE=$CA_BUNDLE
  "$@"
)

# Usage: install_component NAME COMMAND... The directory appears atomically, once COMMAND succeeds.
install_component() {
  [ ! -d "$SOFTWARE_DIR/$1" ] || return 0
  rm -rf "$SOFTWARE_DIR/$1.partial"
  mkdir -p "$SOFTWARE_DIR/$1.partial"
  cd "$SOFTWARE_DIR/$1.partial"
  "${@:2}"
  mv "$SOFTWARE_DIR/$1.partial" "$SOFTWARE_DIR/$1"
}

# Usage: download_file URL FILE. curl's --retry skips dropped connections, and does not resume.
download_file() {
  local delay
  for delay in 0 1 1 2 3 5 8; do
    sleep $delay
    run_with_download_settings \
      curl -fsSL -C - -o "$2" --connect-timeout 15 --speed-limit 1000 --speed-time 30 -m 900 "$1" &&
      return
    (($? != 33)) || rm -f "$2" # 33: the server ignores Range
  done
  fail "Could not download $1. If this machine cannot reach it, set kubernetes.mirrors.files."
}

# Usage: download_and_verify HOST/DIRECTORY FILE CHECKSUM_FILE
download_and_verify() {
  local url=${MIRROR:-https:/}/$1 expected
  download_file "$url/$3" "$3"
  expected=$(awk -v file="$2" 'NF == 1 || $2 == file || $2 == "*" file {print $1}' "$3" |
    grep -Ex '[0-9a-f]{64}') || fail "$url/$3 holds no checksum for $2."
  rm "$3"
  # curl cannot detect a truncated response that has no Content-Length.
  for _ in 1 2; do
    download_file "$url/$2" "$2"
    [ "$(sha256sum <"$2")" != "$expected  -" ] || return 0
    rm "$2"
  done
  fail "$url/$2 does not match its published checksum."
}

fetch_programs() {
  local program jobs=()
  for program; do
    download_and_verify "dl.k8s.io/release/v$VERSION/bin/linux/$ARCH" \
      "$program" "$program.sha256" & jobs+=($!)
  done
  wait_for_jobs "${jobs[@]}"
  chmod +x "$@"
}

fetch_containerd() {
  local file=containerd-$CONTAINERD-linux-$ARCH.tar.gz
  download_and_verify "github.com/containerd/containerd/releases/download/v$CONTAINERD" \
    "$file" "$file.sha256sum"
  tar -xzf "$file" --strip-components=1 --no-same-owner
  rm "$file"
}

fetch_runc() {
  download_and_verify "github.com/opencontainers/runc/releases/download/v$RUNC" \
    "runc.$ARCH" runc.sha256sum
  chmod +x "runc.$ARCH"
  mv "runc.$ARCH" runc
}

fetch_cni_plugins() {
  local file=cni-plugins-linux-$ARCH-v$CNI_PLUGINS.tgz
  download_and_verify "github.com/containernetworking/plugins/releases/download/v$CNI_PLUGINS" \
    "$file" "$file.sha256"
  tar -xzf "$file" --no-same-owner
  rm "$file"
}

# Containers keep running while containerd restarts.
activate_runtime() {
  local desired_versions="$CONTAINERD $RUNC $CNI_PLUGINS"
  if has_preinstalled_runtime || grep -sqxF "$desired_versions" $SOFTWARE_DIR/runtime; then return; fi
  mkdir -p /opt/cni/bin /etc/containerd
  # Copied, because CNI pods mount this directory, and a symlink would dangle inside them.
  cp --remove-destination "$SOFTWARE_DIR/cni-plugins-$CNI_PLUGINS"/* /opt/cni/bin/
  cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "/etc/containerd/certs.d"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
SystemdCgroup = true
END
  cat >/etc/systemd/system/containerd.service <<END
[Unit]
Description=Container runtime
After=network.target
[Service]
Type=notify
ExecStartPre=-/sbin/modprobe overlay
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
Restart=always
LimitNOFILE=1048576
TasksMax=infinity
OOMScoreAdjust=-999
[Install]
WantedBy=multi-user.target
END
  ln -sf "$SOFTWARE_DIR/runc-$RUNC/runc" "$SOFTWARE_DIR/containerd-$CONTAINERD"/* /usr/local/bin/
  run_with_timeout 60 systemctl enable -q containerd
  run_with_timeout 180 systemctl restart containerd
  echo "$desired_versions" >$SOFTWARE_DIR/runtime
}

# containerd reads these files at each pull, so it needs no restart.
configure_registry_mirrors() {
  local directory
  for directory in /etc/containerd/certs.d/*/; do
    [ ! -e "$directory.kubewright" ] || rm -r "$directory"
  done
  for directory in registries/*; do
    install -Dm644 "$directory/hosts.toml" "/etc/containerd/certs.d/${directory#*/}/hosts.toml"
    touch "/etc/containerd/certs.d/${directory#*/}/.kubewright"
  done
}

list_cluster_images() {
  run_with_timeout 60 "$SOFTWARE_DIR/kubernetes-$VERSION/kubeadm" \
    config images list --config images.yaml
}

# These names are known without kubeadm, which is still downloading.
pull_kubernetes_images() {
  local images=("$PAUSE_IMAGE" "registry.k8s.io/kube-proxy:v$VERSION")
  [ "$ROLE" = worker ] ||
    images+=(registry.k8s.io/kube-{apiserver,controller-manager,scheduler}":v$VERSION")
  pull_missing_images "${images[@]}"
}

pull_etcd_and_coredns_images() {
  local images
  images=$(list_cluster_images | grep -v /pause:)
  # shellcheck disable=SC2086 # one name per line
  pull_missing_images $images
}

pull_missing_images() {
  local image present jobs=()
  present=$(run_with_timeout 60 ctr -n k8s.io images ls -q)
  for image; do
    grep -qxF "$image" <<<"$present" || { pull_image "$image" & jobs+=($!); }
  done
  wait_for_jobs "${jobs[@]}"
}

pull_image() {
  local delay
  for delay in 0 1 3; do
    sleep $delay
    # Without --local, containerd 2 would download it, with the proxy that the node has so far.
    run_with_download_settings run_with_timeout 300 \
      ctr -n k8s.io images pull --local --hosts-dir /etc/containerd/certs.d "$1" >/dev/null && return
  done
  fail "Could not pull $1. If this machine cannot reach its registry, set kubernetes.mirrors.images."
}
