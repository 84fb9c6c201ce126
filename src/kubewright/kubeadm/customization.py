"""Renders a group's `node` settings as the bundle directory that `customize.sh` applies."""

import json
from collections.abc import Iterable, Mapping

from kubewright.config.digest import compute_digest
from kubewright.config.node import Node, Proxy, split_certificates
from kubewright.kubeadm import text
from kubewright.kubeadm.settings import NodeSettings

# customize.sh names these paths too.
_CERTIFICATE_PREFIX = "/usr/local/share/ca-certificates/kubewright-"
_MODULES_FILE = "/etc/modules-load.d/kubewright.conf"
_SYSCTLS_FILE = "/etc/sysctl.d/99-zz-kubewright-node.conf"
_PROXY_DROP_IN = "/etc/systemd/system/containerd.service.d/kubewright-proxy.conf"
_APT_PROXY_FILE = "/etc/apt/apt.conf.d/90kubewright-proxy"
_KUBELET_CREDENTIALS_FILE = "/var/lib/kubelet/config.json"


def get_pool_secret_name(pool: str) -> str:
    """The Secret in kube-system from which the autoscaled nodes of `pool` read secret files."""
    return f"kubewright-node-files-{pool}"


def _render_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _build_proxy_variables(proxy: Proxy, *direct_hosts: str) -> dict[str, str]:
    http_url = proxy.http_proxy or proxy.https_proxy
    if http_url is None:
        return {}
    variables = {
        "http_proxy": http_url,
        "https_proxy": proxy.https_proxy or http_url,
        "no_proxy": ",".join([*proxy.no_proxy, *direct_hosts]),
    }
    return variables | {name.upper(): value for name, value in variables.items()}


def render_download_settings(proxy: Proxy, trusted_certificates: Iterable[str]) -> dict[str, str]:
    """For downloads that precede the rolling update, and so must not change the node."""
    variables = _build_proxy_variables(proxy)
    files = {
        "proxy.vars": text.render_shell_variables(variables),
        "trusted.pem": "".join(trusted_certificates),
    }
    return {name: content for name, content in files.items() if content}


def _render_proxy_files(settings: NodeSettings) -> dict[str, str]:
    """The kubelet and kubeadm get no proxy: kubeadm would copy it into the static pods."""
    proxy = settings.customization.proxy
    variables = _build_proxy_variables(proxy, settings.endpoint.host)
    if not variables:
        return {}
    # apt's configuration has no suffixes or CIDRs. Kubewright's own apt runs also get no_proxy.
    direct_hosts = [host for host in proxy.no_proxy if host[0] != "." and "/" not in host]
    apt_settings = [
        f'Acquire::{scheme}::Proxy{suffix} "{value}";'
        for scheme in ("http", "https")
        for suffix, value in [
            ("", variables[f"{scheme}_proxy"]),
            *((f"::{host}", "DIRECT") for host in direct_hosts),
        ]
    ]
    environment = [f"Environment={name}={value}" for name, value in variables.items()]
    return {
        _PROXY_DROP_IN: _render_lines(["[Service]", *environment]),
        _APT_PROXY_FILE: _render_lines(apt_settings),
    }


def _render_file_set(name: str, files: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    """`files` holds the mode and content of each path."""
    modes = _render_lines(f"{path} {mode}" for path, (mode, _) in sorted(files.items()))
    contents = {f"custom/files{path}": content for path, (_, content) in files.items()}
    return {f"custom/{name}.modes": modes, **contents} if files else {}


def render_secret_files(node: Node, secret_values: Mapping[str, str]) -> dict[str, str]:
    """`secret_values` holds the value of each of `node.secret_names`."""
    files = {
        path: (file.effective_mode, secret_values[file.content_secret])
        for path, file in node.files.items()
        if file.content_secret
    }
    if node.registries:
        logins = {
            # A password that was piped into `pulumi config set` may end in a line break.
            host: f"{login.username}:{secret_values[login.password_secret].rstrip('\r\n')}"
            for host, login in node.registries.items()
        }
        auths = {host: {"auth": text.encode_base64(login)} for host, login in logins.items()}
        files[_KUBELET_CREDENTIALS_FILE] = ("0600", json.dumps({"auths": auths}, sort_keys=True))
    return _render_file_set("secret", files)


def _render_public_files(settings: NodeSettings) -> dict[str, str]:
    node = settings.customization
    certificates = split_certificates("".join(node.trusted_certificates))
    generated_files = {
        _MODULES_FILE: _render_lines(node.kernel_modules),
        _SYSCTLS_FILE: _render_lines(f"{k} = {v}" for k, v in sorted(node.sysctls.items())),
        **{f"{_CERTIFICATE_PREFIX}{index}.crt": pem for index, pem in enumerate(certificates)},
        **_render_proxy_files(settings),
    }
    files = {path: ("0644", content) for path, content in generated_files.items() if content}
    for path, file in node.files.items():
        if file.content is not None:
            files[path] = (file.effective_mode, file.content)
    return _render_file_set("public", files)


def render_customization(settings: NodeSettings, *, is_autoscaled: bool) -> dict[str, str]:
    """An autoscaled node's bundle is in its user data, so it only names the Secret to read."""
    node = settings.customization
    files = _render_public_files(settings) | {
        f"custom/commands/{index:04}": f"{command}\n" for index, command in enumerate(node.commands)
    }
    if node.packages:
        files["custom/packages"] = _render_lines(node.packages)
    if not is_autoscaled:
        files |= render_secret_files(node, settings.secret_values)
    elif node.secret_names:
        files["custom/secret.name"] = get_pool_secret_name(settings.pool)
    return files | {"custom/digest": compute_digest([files])} if files else {}


def render_ssh_keys(ssh_keys: Mapping[str, str], user: str) -> dict[str, str]:
    """The comment of each line marks it as one that Kubewright may remove."""
    lines = (f"{key} kubewright:{name}" for name, key in sorted(ssh_keys.items()))
    return {"ssh.user": user, "ssh.keys": _render_lines(lines)}
