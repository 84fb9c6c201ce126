#!/bin/bash
# Usage: node.sh STEP [ARGUMENT...]. Runs step_STEP in the bundle that contains this file.
# Every step is idempotent.
set -Eeuo pipefail
shopt -s nullglob inherit_errexit
umask 022
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C
# Otherwise each ctr call adds the same warnings to the error output of a failed step.
export CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1
cd "$(dirname "$0")"

BUNDLE_DIR=$PWD
STATE_DIR=/var/lib/kubewright
RUN_DIR=/run/kubewright
KUBERNETES_DIR=/etc/kubernetes
KUBELET_CERTIFICATE=/var/lib/kubelet/pki/kubelet-client-current.pem

fail() {
  echo "$*" >&2
  exit 1
}

# Usage: retry_until_timeout SECONDS COMMAND...
retry_until_timeout() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.25
  done
}

# Usage: write_file PATH. Atomically replaces PATH with standard input, with mode 0600.
write_file() {
  mkdir -p "${1%/*}"
  (umask 077 && cat >"${1%/*}/.new") && mv "${1%/*}/.new" "$1"
}

# Usage: copy_below PATH DIRECTORY. `cp --parents` fails for an absolute path in coreutils 9.1.
copy_below() {
  mkdir -p "$2${1%/*}"
  cp -aT "$1" "$2$1"
}

is_url_healthy() { curl -fsk --noproxy '*' --max-time 3 -o /dev/null "$1"; }

for source_file in ./*.env ./*.sh; do
  # shellcheck source=/dev/null # the linter sources each file by name
  [ "$source_file" = ./node.sh ] || source "$source_file"
done

[ -d $RUN_DIR ] || install -dm700 $RUN_DIR
"step_$1" "${@:2}"
