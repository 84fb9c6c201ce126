"""A bundle is the working directory of a node script step: scripts, *.env settings and files.

Autoscaled machines receive it in their user data, and all other machines over SSH. New scripts
source the *.env files of a node's previous bundle, so their variable names must not change.
"""

import functools
import gzip
import io
import tarfile
from importlib import resources

from kubewright.config.digest import compute_digest
from kubewright.config.scalars import parse_duration
from kubewright.kubeadm import (
    api_server,
    customization,
    documents,
    host_files,
    kubelet,
    text,
    volumes,
)
from kubewright.kubeadm.backup_files import render_backup_settings
from kubewright.kubeadm.key_history import KeyStage, StagedKeys, compute_ca_digest
from kubewright.kubeadm.settings import (
    MACHINE_USER,
    ClusterSettings,
    NodeSettings,
    Secrets,
    Software,
    SshHost,
)

Bundle = dict[str, str]

_SIGNING_CA_FILE = "signing-ca.crt"
_WORKER_SCRIPTS = ("node", "install", "host", "kubelet", "customize", "drift", "worker")
_CONTROL_PLANE_SCRIPTS = (
    "probe",
    "control_plane",
    "leader_lease",
    "api_proxy",
    "repair",
    "kube_proxy",
    "etcd",
    "etcd_image",
    "certificates",
    "backup",
    "restore",
    "rotation",
)


@functools.cache
def _read_script(name: str) -> str:
    return (resources.files(__package__) / f"scripts/{name}.sh").read_text()


def _prefix_with_root(files: dict[str, str]) -> Bundle:
    return {f"root{path}": content for path, content in files.items()}


def build_script_bundle(
    names: tuple[str, ...] = _WORKER_SCRIPTS + _CONTROL_PLANE_SCRIPTS,
) -> Bundle:
    """Only the scripts, for steps that need no settings. It contains no secret."""
    return {f"{name}.sh": _read_script(name) for name in names}


def build_ssh_keys_bundle(ssh_keys: dict[str, str], host: SshHost) -> Bundle:
    """The scripts and `access.sshKeys`, for a host that is not a node or is being cleaned."""
    return build_script_bundle() | customization.render_ssh_keys(ssh_keys, host.user)


def build_installation_bundle(software: Software, control_plane: bool) -> Bundle:
    settings = {
        "VERSION": software.version,
        "CONTAINERD": software.containerd,
        "RUNC": software.runc,
        "CNI_PLUGINS": software.cni_plugins,
        "MIRROR": (software.mirrors.files or "").rstrip("/"),
        "ROLE": "control-plane" if control_plane else "worker",
    }
    hosts = host_files.render_registry_hosts(software.mirrors)
    return {
        **(build_script_bundle() if control_plane else build_script_bundle(_WORKER_SCRIPTS)),
        "software.env": text.render_shell_variables(settings),
        "images.yaml": text.render_yaml(documents.build_image_configuration(software)),
        **{f"registries/{registry}/hosts.toml": toml for registry, toml in hosts.items()},
        **customization.render_download_settings(software.proxy, software.trusted_certificates),
    }


def _build_node_bundle(node: NodeSettings, host: SshHost | None, control_plane: bool) -> Bundle:
    kubelet_args = ["--cloud-provider=external"] if node.external_controller else []
    if host and host.name in node.provider_ids:
        kubelet_args.append(f"--provider-id={node.provider_ids[host.name]}")
    settings = {
        "NAME": host.name if host else "",
        "NETWORKS": f"{host.address}/32" if host else " ".join(node.node_cidrs),
        "ENDPOINT": node.endpoint.url,
        "KUBELET_ARGS": " ".join(kubelet_args),
    }
    return {
        **build_installation_bundle(node.software, control_plane),
        "node.env": text.render_shell_variables(settings),
        **kubelet.render_bundle_files(node.kubelet),
        **_prefix_with_root(host_files.render_common_files(node)),
        **_prefix_with_root(
            volumes.render_host_files(host.volumes if host else (), _read_script("volumes"))
        ),
        **customization.render_customization(node, is_autoscaled=host is None),
        **customization.render_ssh_keys(node.ssh_keys, host.user if host else MACHINE_USER),
    }


def build_worker_bundle(node: NodeSettings, host: SshHost | None, discovery: str) -> Bundle:
    """`discovery` is kubeadm's discovery kubeconfig. `host` is None for an autoscaled pool."""
    hashed_files = _build_node_bundle(node, host, control_plane=False)
    if host and node.first_ca_digest:
        hashed_files |= {"cluster.id": node.first_ca_digest, "ca.crt": node.ca_certificate}
    return hashed_files | {
        "digest": compute_digest([hashed_files]),
        "discovery.conf": discovery,
        "join.yaml": text.render_yaml(
            documents.build_join_configuration(node, host.name if host else None)
        ),
    }


def _build_backup_bundle(cluster: ClusterSettings, secrets: Secrets) -> Bundle:
    backup = cluster.backup
    bundle = render_backup_settings(
        backup, cluster.name, cluster.uid, secrets.s3_access_key, secrets.s3_secret_key
    )
    if backup.enabled:
        bundle |= _prefix_with_root(
            host_files.render_timer_units("backup", parse_duration(backup.interval))
        )
    return bundle


def _render_initial_pki(node: NodeSettings, secrets: Secrets) -> dict[str, str]:
    return {
        "ca.crt": node.ca_certificate,
        "ca.key": secrets.ca_key,
        "etcd/ca.crt": secrets.etcd_ca_certificate,
        "etcd/ca.key": secrets.etcd_ca_key,
        "front-proxy-ca.crt": secrets.front_proxy_ca_certificate,
        "front-proxy-ca.key": secrets.front_proxy_ca_key,
        "sa.key": secrets.service_account_key,
        "sa.pub": secrets.service_account_public_key,
    }


def _render_staged_pki(keys: StagedKeys) -> dict[str, str]:
    files = {
        "ca.crt": keys.concatenate_accepted("ca_certificate"),
        "ca.key": keys.issuer.ca_key,
        "etcd/ca.crt": keys.concatenate_accepted("etcd_ca_certificate"),
        "etcd/ca.key": keys.issuer.etcd_ca_key,
        "front-proxy-ca.crt": keys.concatenate_accepted("front_proxy_ca_certificate"),
        "front-proxy-ca.key": keys.issuer.front_proxy_ca_key,
        "sa.key": keys.issuer.service_account_key,
        "sa.pub": keys.concatenate_accepted("service_account_public_key"),
    }
    if files["ca.crt"] != keys.issuer.ca_certificate:
        files[_SIGNING_CA_FILE] = keys.issuer.ca_certificate
    return files


def _build_rotation_bundle(keys: StagedKeys) -> Bundle:
    bundle = {"keys.stage": keys.stage.format()}
    if keys.has_second_ca:
        bundle["cluster.id"] = compute_ca_digest(keys.history[0].ca_certificate)
        bundle["cross.crt"] = keys.cross_certificates
    return bundle


def build_control_plane_bundle(
    cluster: ClusterSettings,
    node: NodeSettings,
    secrets: Secrets,
    host: SshHost,
    keys: StagedKeys | None = None,
) -> Bundle:
    """`keys` replaces the CAs and keys in `node` and `secrets`."""
    pki = _render_staged_pki(keys) if keys else _render_initial_pki(node, secrets)
    encryption_keys = keys.encryption_keys if keys else {0: secrets.encryption_key}
    api_files = documents.render_component_files(cluster.kubernetes, encryption_keys)
    api_files |= secrets.api_server_files
    configuration = documents.build_cluster_configuration(cluster, node)
    lifetime = parse_duration(cluster.kubernetes.certificate_lifetime)
    etcd_settings: list[object] = [node.software.version, node.software.image_tags.etcd]
    etcd_settings += sorted(documents.build_etcd_flags(cluster.kubernetes).items())
    api_settings: list[object] = [configuration, api_files]
    name_files = {}
    if names := cluster.reloaded_api_names:
        name_files["api.names"] = "".join(f"{name}\n" for name in sorted(names))
        extended = cluster.model_copy(update={"api_names": [*cluster.api_names, *names]})
        configuration = documents.build_cluster_configuration(extended, node)
    rotation_files = {}
    # The digests of a cluster that was never rotated do not cover its keys.
    if keys and keys.stage != KeyStage():
        rotation_files = _build_rotation_bundle(keys)
        api_settings += [pki, keys.cross_certificates]
        etcd_settings += [pki["etcd/ca.crt"]] if keys.has_second_ca else []
    settings = {
        "API_DIGEST": compute_digest(api_settings),
        "ETCD_DIGEST": compute_digest(etcd_settings),
        "RENEW_WITHIN": round(lifetime / 4),
    }
    patches = {
        "kube-apiserver.yaml": documents.build_api_server_patch(cluster),
        "kube-controller-manager+json.json": documents.build_loopback_certificate_patch(),
        "kube-scheduler+json.json": documents.build_loopback_certificate_patch(),
        **documents.build_coredns_patches(node),
    }
    if _SIGNING_CA_FILE in pki:
        patches["kube-controller-manager-signer+json.json"] = (
            documents.build_signing_certificate_patch(f"/etc/kubernetes/pki/{_SIGNING_CA_FILE}")
        )
    host_file_contents = {
        **{f"/etc/kubernetes/pki/{name}": pem for name, pem in pki.items()},
        **{f"{api_server.CONFIG_DIRECTORY}/{name}": body for name, body in api_files.items()},
        **{
            f"{documents.PATCH_DIRECTORY}/{name}": text.render_yaml(patch)
            for name, patch in patches.items()
        },
        **host_files.render_timer_units("renew", min(lifetime / 16, parse_duration("12h"))),
        **host_files.render_timer_units("maintain", parse_duration("10m")),
    }
    hashed_files = {
        **_build_node_bundle(node, host, control_plane=True),
        "control_plane.env": text.render_shell_variables(settings),
        **_build_backup_bundle(cluster, secrets),
        **rotation_files,
        **name_files,
        **{
            f"default-flags/{name}": text.render_yaml(patch)
            for name, patch in documents.build_default_flag_patches(cluster.kubernetes).items()
        },
        **_prefix_with_root(host_file_contents),
    }
    kubeadm_documents = [
        documents.build_init_configuration(node, host),
        configuration,
        documents.build_kube_proxy_configuration(cluster.kubernetes),
    ]
    return hashed_files | {
        "digest": compute_digest([hashed_files]),
        "kubeadm.yaml": text.render_yaml(*kubeadm_documents),
    }


def create_archive(bundle: Bundle) -> bytes:
    """Return `bundle` as a reproducible gzipped tar archive, with mode 0600 on every file."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path, content in sorted(bundle.items()):
            entry, data = tarfile.TarInfo(path), content.encode()
            entry.size, entry.mode = len(data), 0o600
            tar.addfile(entry, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), compresslevel=6, mtime=0)
