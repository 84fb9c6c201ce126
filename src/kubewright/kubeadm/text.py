"""Serialises values as YAML, shell variables and kubeconfigs, with safe quoting."""

import base64
import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

# JSON allows these characters unescaped. YAML rejects them or parses them as line breaks.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def render_yaml(*documents: Any) -> str:
    """Use YAML's JSON subset, which is unambiguous: `no` and `1e3` stay strings in any parser."""
    text = "\n---\n".join(json.dumps(d, ensure_ascii=False, sort_keys=True) for d in documents)
    return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def render_shell_variables(values: Mapping[str, object]) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())


def encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def render_kubeconfig(
    name: str,
    url: str,
    ca_certificate: str,
    *,
    certificate: str = "",
    key: str = "",
    token: str = "",
    server_name: str = "",
) -> str:
    """A kubeconfig that authenticates with `token` if it is set, else `certificate` and `key`."""
    cluster = {"server": url, "certificate-authority-data": encode_base64(ca_certificate)}
    if server_name:
        cluster["tls-server-name"] = server_name
    user = {
        "client-certificate-data": encode_base64(certificate),
        "client-key-data": encode_base64(key),
    }
    return render_yaml(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token} if token else user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
    )
