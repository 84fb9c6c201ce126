"""Reads `addons.manifests` into Kubernetes objects, and reports all errors together."""

import codecs
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from kubewright.config.custom_addons import CustomManifest, find_placeholders, validate_placeholders
from kubewright.config.errors import ConfigError
from kubewright.config.model import FieldError
from kubewright.core.kubernetes_yaml import YamlError, parse_documents
from kubewright.core.manifests import Manifest

GroupKind = tuple[str, str]

CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition")
SECRET: GroupKind = ("", "Secret")
# Deleting one of these deletes a volume's data or other objects.
DATA_KINDS = {CRD, ("", "Namespace"), ("", "PersistentVolume"), ("", "PersistentVolumeClaim")}

# An unlisted cluster-scoped kind may get a namespace, which the API server ignores.
_CLUSTER_SCOPED_KINDS = {
    "": ("Namespace", "Node", "PersistentVolume"),
    "admissionregistration.k8s.io": (
        "MutatingAdmissionPolicy",
        "MutatingAdmissionPolicyBinding",
        "MutatingWebhookConfiguration",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
        "ValidatingWebhookConfiguration",
    ),
    "apiextensions.k8s.io": ("CustomResourceDefinition",),
    "apiregistration.k8s.io": ("APIService",),
    "flowcontrol.apiserver.k8s.io": ("FlowSchema", "PriorityLevelConfiguration"),
    "networking.k8s.io": ("IngressClass", "ServiceCIDR"),
    "node.k8s.io": ("RuntimeClass",),
    "rbac.authorization.k8s.io": ("ClusterRole", "ClusterRoleBinding"),
    "resource.k8s.io": ("DeviceClass",),
    "scheduling.k8s.io": ("PriorityClass",),
    "storage.k8s.io": ("CSIDriver", "StorageClass", "VolumeAttributesClass"),
}
_IDENTITY_PATTERNS = {
    "apiVersion": r"([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*",
    "kind": r"[A-Za-z][-A-Za-z0-9]*",
    "metadata.name": r"[^/%\x00-\x1f]+",
}
_SERVER_SET_METADATA = (
    "creationTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "uid",
)


class ObjectId(NamedTuple):
    """Identifies an object in every API version."""

    group: str
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {f'{self.namespace}/{self.name}'.lstrip('/')}"


def get_group_kind(item: Manifest) -> GroupKind:
    return item["apiVersion"].rpartition("/")[0], item["kind"]


def get_object_id(item: Manifest) -> ObjectId:
    metadata = item["metadata"]
    return ObjectId(*get_group_kind(item), metadata.get("namespace") or "", metadata["name"])


def get_field(item: Any, path: str) -> Any:
    """The value at the dotted `path`, or None."""
    for key in path.split("."):
        item = item.get(key) if isinstance(item, dict) else None
    return item


def get_defined_kind(crd: Manifest) -> GroupKind:
    return str(get_field(crd, "spec.group")), str(get_field(crd, "spec.names.kind"))


def expand_lists(document: Any) -> Iterator[Any]:
    """`document`, or the items of a `List`. An item of a typed list may omit its type."""
    kind = str(get_field(document, "kind"))
    if not kind.endswith("List") or not isinstance(document.get("items", 0), list | None):
        yield document
        return
    item_type = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
    for item in document["items"] or ():
        yield from expand_lists(item_type | item if isinstance(item, dict) else item)


def load_manifests(manifests: Mapping[str, CustomManifest]) -> dict[str, list[Manifest]]:
    """The objects of each entry, with their namespaces resolved. Raises `ConfigError`."""
    objects_by_name: dict[str, list[Manifest]] = {}
    errors: list[FieldError] = []
    for name, manifest in manifests.items():
        try:
            objects_by_name[name] = _load_objects(f"addons.manifests.{name}", manifest)
        except ConfigError as error:
            errors += error.faults
    owner_by_id: dict[ObjectId, str] = {}
    for name, objects in objects_by_name.items():
        objects[:] = [_normalize_object(item, manifests[name].namespace) for item in objects]
        for object_id in map(get_object_id, objects):
            if owner := owner_by_id.get(object_id):
                rule = f"repeats {object_id} of addons.manifests.{owner}"
                errors.append(FieldError(f"addons.manifests.{name}", rule, "keep one"))
            owner_by_id[object_id] = name
    if errors:
        raise ConfigError(errors)
    return objects_by_name


def _read_file(path: str, file: Path) -> str:
    try:
        source = file.read_bytes()
        is_utf16 = source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return source.decode("utf-16" if is_utf16 else "utf-8")
    except OSError as error:
        rule = f"{file.absolute()} cannot be read: {error.strerror}"
        fix = "name one file, relative to the stack file"
        raise ConfigError([FieldError(path, rule, fix)]) from error
    except UnicodeError:
        raise ConfigError([FieldError(path, f"{file} is not text", "save it as UTF-8")]) from None


def _load_objects(entry_path: str, manifest: CustomManifest) -> list[Manifest]:
    path = f"{entry_path}.{'path' if manifest.path else 'content'}"
    text = _read_file(path, Path(manifest.path)) if manifest.path else manifest.content or ""
    try:
        documents = parse_documents(text)
    except YamlError as error:
        raise ConfigError([FieldError(path, error.rule, error.fix)]) from None
    located_objects = [
        (line, item)
        for line, document in documents
        if document not in (None, {})
        for item in expand_lists(document)
    ]
    errors = [
        FieldError(path, f"the document at line {line} {rule}", fix)
        for line, item in located_objects
        for rule, fix in _validate_object(item)
    ]
    objects = [item for _, item in located_objects]
    if not objects:  # a truncated file must not remove the objects that it had
        errors.append(FieldError(path, "contains no object", "add one, or remove the entry"))
    if errors := [*errors, *validate_placeholders(entry_path, manifest.secrets, objects)]:
        raise ConfigError(errors)
    return objects


def _validate_object(item: Any) -> Iterator[tuple[str, str]]:
    """The rule and the fix of each error."""
    invalid_keys = [
        key
        for key, pattern in _IDENTITY_PATTERNS.items()
        if not isinstance(value := get_field(item, key), str) or not re.fullmatch(pattern, value)
    ]
    if not isinstance(get_field(item, "metadata.namespace"), str | None):
        invalid_keys.append("metadata.namespace")
    if invalid_keys:
        fix = "write a Kubernetes object with a fixed name, and quote a name that is a number"
        yield f"has no valid {', '.join(invalid_keys)}", fix
        return
    if "sops" in item:
        yield "is encrypted with SOPS", "use `secrets` and placeholders"
    string_mappings = ["metadata.labels", "metadata.annotations"]
    if get_group_kind(item) in (SECRET, ("", "ConfigMap")):
        string_mappings += ["data", "stringData", "binaryData"]
    for path in string_mappings:
        if not isinstance(mapping := get_field(item, path), dict | None):
            yield f"has a {path} that is not a mapping", "write its keys indented below it"
            continue
        for key, value in (mapping or {}).items():
            if not isinstance(value, str | None):
                yield f"has a value of {path}[{key!r}] that is not a string", "put it in quotes"
    if find_placeholders(item["metadata"]):
        yield "has a placeholder in metadata, which is never secret", "move it to another field"
    if get_group_kind(item) == SECRET and find_placeholders(item.get("data")):
        yield "has a placeholder in data, which must be base64", "use stringData"


def _normalize_object(item: Manifest, default_namespace: str) -> Manifest:
    """A copy without the fields that `kubectl get` adds, and with its namespace resolved."""
    metadata = {k: v for k, v in item["metadata"].items() if k not in _SERVER_SET_METADATA}
    namespace = metadata.pop("namespace", None) or default_namespace
    group, kind = get_group_kind(item)
    # The Kubernetes plugin sets `default` itself, after it looks up the scope of the kind.
    if namespace != "default" and kind not in _CLUSTER_SCOPED_KINDS.get(group, ()):
        metadata["namespace"] = namespace
    return {key: value for key, value in item.items() if key != "status"} | {"metadata": metadata}
