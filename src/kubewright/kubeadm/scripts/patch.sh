# Installs the distribution's security updates. No node stores this script.

SERVICE_POLICY=/usr/sbin/policy-rc.d

# Debian's archive is stable-security, and Ubuntu's are like noble-security. Priority 50 is below an
# installed version's, so another archive supplies only new dependencies. Pins of single packages
# take precedence over these, and so would a default release.
run_apt_get_for_security() {
  cat - /etc/apt/preferences >preferences 2>/dev/null <<END || true
Package: *
Pin: release a=*-security
Pin-Priority: 500

Package: *
Pin: origin *
Pin-Priority: 50

END
  run_apt_get -o "Dir::Etc::Preferences=$BUNDLE_DIR/preferences" -o APT::Default-Release= "$@"
}

prepare_apt() {
  command -v apt-get >/dev/null || fail "This host has no apt-get. Only Debian and Ubuntu are supported."
  [ ! -e trusted.pem ] || cat /etc/ssl/certs/ca-certificates.crt trusted.pem >$CA_BUNDLE
}

# Prints "update NAME INSTALLED_VERSION VERSION" or "held NAME" for each security update.
list_security_updates() {
  run_apt_get_for_security --simulate --quiet=1 --with-new-pkgs upgrade | awk '
    !/^ / {is_kept_back = /have been kept back/}
    /^ / && is_kept_back {for (i = 1; i <= NF; i++) print "held", $i}
    /^Inst [^ ]+ \[.*-security[ ,]/ {print "update", $2, substr($3, 2, length($3) - 2), substr($4, 2)}'
}

# Also prints "interrupted" if dpkg has an unfinished installation.
step_list_security_updates() {
  prepare_apt
  # By default apt only warns of an unreachable repository, and would then find no update.
  retry_until_timeout 20 run_apt_get -o APT::Update::Error-Mode=any update >&2 ||
    fail "Could not refresh the package index. Check the host's apt sources, and node.proxy."
  # `apt-cache policy` would omit a suite that has no package yet.
  grep -qx 'Suite: .*-security' /dev/null /var/lib/apt/lists/*Release ||
    fail "No apt source has a -security suite. Fix: add the distribution's security repository."
  ! is_dpkg_interrupted || echo interrupted
  list_security_updates
}

is_dpkg_interrupted() {
  local journal=(/var/lib/dpkg/updates/[0-9]*)
  ((${#journal[@]})) || grep -qE 'half-|unpacked|triggers-' <<<"$(dpkg-query -Wf '${db:Status-Status}\n')"
}

step_install_security_updates() {
  local packages automatic_packages
  prepare_apt
  trap restore_service_policy EXIT
  install_service_policy
  export KUBEWRIGHT_REBOOT_REASON_FILE=$REBOOT_REASON_FILE
  ! is_dpkg_interrupted || DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    retry_until_timeout 300 dpkg --force-confold --configure -a >&2
  packages=$(list_security_updates | awk '$1 == "update" {print $2 "=" $4}')
  [ -n "$packages" ] || return 0
  automatic_packages=$(apt-mark showauto)
  # shellcheck disable=SC2086 # one argument per line
  run_apt_get_for_security -o Dpkg::Options::=--force-confold --no-remove --only-upgrade \
    install $packages >&2
  # `install` marks a package as manually installed, which would exempt it from autoremove.
  xargs -r apt-mark auto <<<"$automatic_packages" >/dev/null
}

# Maintainer scripts ask this program before they act on a service. A restart of nftables flushes
# the rules of kube-proxy and the CNI plugin. A copy that a power loss leaves behind denies nothing.
install_service_policy() {
  restore_service_policy
  [[ ! -e $SERVICE_POLICY && ! -L $SERVICE_POLICY ]] || mv $SERVICE_POLICY{,.before-kubewright}
  install -m755 /dev/stdin $SERVICE_POLICY.new <<'END'
#!/bin/sh
for argument; do
  case ${KUBEWRIGHT_REBOOT_REASON_FILE:+patch}:${argument%.service} in
    patch:containerd | patch:kubelet | patch:nftables)
      ! systemctl is-active -q "$argument" || echo "${argument%.service}" >>"$KUBEWRIGHT_REBOOT_REASON_FILE"
      exit 101
      ;;
  esac
done
[ ! -x "$0.before-kubewright" ] || exec "$0.before-kubewright" "$@"
END
  mv $SERVICE_POLICY{.new,}
}

restore_service_policy() {
  ! grep -sq KUBEWRIGHT_REBOOT_REASON_FILE $SERVICE_POLICY || rm $SERVICE_POLICY
  [[ ! -e $SERVICE_POLICY.before-kubewright && ! -L $SERVICE_POLICY.before-kubewright ]] ||
    mv $SERVICE_POLICY{.before-kubewright,}
}
