"""Merges a context into a kubeconfig file, and preserves the file's other entries."""

import base64
import contextlib
import os
import tempfile
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from kubewright.core.errors import OperationError
from kubewright.core.retry import wait_until_sync
from kubewright.stacks.kubeconfig import Kubeconfig

type Document = dict[str, Any]

_LOCK_TIMEOUT_SECONDS = 2
_CA_KEY, _CERTIFICATE_KEY = "certificate-authority-data", "client-certificate-data"


class _Scalar(str):
    """A scalar as written. PyYAML and kubectl disagree on the type of `n`, `1e3` or `0o7`."""

    node: yaml.ScalarNode


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode) or node.tag.endswith(":null"):
            return super().construct_object(node, deep)
        scalar = _Scalar(node.value)
        scalar.node = node
        return scalar


class _Dumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, _Scalar):
            return yaml.ScalarNode(data.node.tag, data.node.value, style=data.node.style)
        if isinstance(data, str):
            is_ambiguous = not data[:1].isalpha() or len(data) == 1
            return self.represent_scalar("tag:yaml.org,2002:str", data, '"' * is_ambiguous or None)
        return super().represent_data(data)


@dataclass(frozen=True)
class MergeResult:
    file: Path
    is_current_context: bool
    backup_file: Path | None


def _dump_document(document: Document) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def _read_text(file: Path) -> str:
    if not file.exists():
        return ""
    if not file.is_file():
        raise OperationError(
            f"{file} is not a regular file. Fix: pass --output FILE, or - to print."
        )
    return file.read_text(encoding="utf-8")


def _is_entry_list(entries: Any, kind: str) -> bool:
    return isinstance(entries, list) and all(
        isinstance(entry, dict) and isinstance(entry.get(kind) or {}, dict) for entry in entries
    )


def _read_document(file: Path) -> Document:
    """The error omits the parser's message, which quotes the file and so may have a credential."""
    try:
        document = yaml.load(_read_text(file), _Loader)
    except yaml.YAMLError, UnicodeDecodeError:
        document = False
    if document is None:
        return {}
    if not (
        isinstance(document, dict)
        and document.get("kind", "Config") == "Config"
        and (not document or document.keys() & {"kind", "clusters", "contexts", "users"})
        and all(
            _is_entry_list(document.get(f"{k}s") or [], k) for k in ("cluster", "context", "user")
        )
    ):
        raise OperationError(
            f"{file} is not a valid kubeconfig, so nothing was changed."
            " Fix: repair it, or pass another file with --output."
        )
    return document


def _iter_entries(document: Document, kind: str) -> Iterator[tuple[str, Document]]:
    for entry in document.get(f"{kind}s") or ():
        yield entry.get("name"), entry.get(kind) or {}


def _read_certificate(fields: Document, key: str) -> x509.Certificate | None:
    try:
        return x509.load_pem_x509_certificate(base64.b64decode(fields[key]))
    except KeyError, TypeError, ValueError:
        return None


def _is_same_entry(kind: str, old: Document, new: Document, kubeconfig: Kubeconfig) -> bool:
    """Whether `old` is an earlier version of `new`, which can be replaced without loss."""
    ca_certificate = _read_certificate(kubeconfig.cluster, _CA_KEY)
    if kind == "cluster":
        return _read_certificate(old, _CA_KEY) == ca_certificate
    if kind == "context":
        return new.items() <= old.items()
    old_certificate, new_certificate = (_read_certificate(f, _CERTIFICATE_KEY) for f in (old, new))
    if not (old_certificate and new_certificate and ca_certificate):
        return old == new
    try:
        old_certificate.verify_directly_issued_by(ca_certificate)
    except ValueError, TypeError, InvalidSignature:
        return False
    old_user, new_user = (
        certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        for certificate in (old_certificate, new_certificate)
    )
    return old_user == new_user


def _find_conflicts(document: Document, kubeconfig: Kubeconfig) -> dict[str, str]:
    """The name of each entry that `kubeconfig` would overwrite, by kind."""
    return {
        kind: name
        for kind, (name, new) in kubeconfig.entries.items()
        for old_name, old in _iter_entries(document, kind)
        if old_name == name and not _is_same_entry(kind, old, new, kubeconfig)
    }


def _merge_entries(document: Document, kubeconfig: Kubeconfig) -> Document:
    """An updated entry keeps the fields that the user added, such as a context's namespace."""
    merged = {"apiVersion": "v1", "kind": "Config"} | document
    conflicts = _find_conflicts(document, kubeconfig)
    for kind, (name, fields) in kubeconfig.entries.items():
        entries = list(document.get(f"{kind}s") or ())
        if not any(entry.get("name") == name for entry in entries):
            entries.append({"name": name})
        for index, entry in enumerate(entries):
            if entry.get("name") == name:
                kept_fields = {} if kind in conflicts else dict(entry.get(kind) or {})
                kept_fields.pop("tls-server-name", None)
                entries[index] = entry | {kind: kept_fields | fields}
        merged[f"{kind}s"] = entries
    return merged


def render_kubeconfig(kubeconfig: Kubeconfig) -> str:
    return _dump_document(
        _merge_entries({}, kubeconfig) | {"current-context": kubeconfig.context_name}
    )


def get_default_files() -> list[Path]:
    """The files that kubectl reads, in order of precedence."""
    names = filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))
    return list(map(Path, dict.fromkeys(names))) or [Path.home() / ".kube/config"]


@contextlib.contextmanager
def _lock_file(file: Path) -> Generator[None]:
    """Take the lock that `kubectl config` takes."""
    lock_file = file.with_name(f"{file.name}.lock")
    try:
        wait_until_sync(
            lambda: lock_file.touch(mode=0o600, exist_ok=False),
            timeout_seconds=_LOCK_TIMEOUT_SECONDS,
            is_transient=lambda error: isinstance(error, FileExistsError),
        )
    except FileExistsError as error:
        raise OperationError(
            f"{file} is locked by another program. Fix: if none is running, delete {lock_file}."
        ) from error
    try:
        yield
    finally:
        lock_file.unlink()


def _replace_file(file: Path, content: bytes, owner: os.stat_result | None) -> None:
    """Atomic, and with mode 0600 from the start. `owner` keeps the file its user's under sudo."""
    with tempfile.NamedTemporaryFile(dir=file.parent, delete_on_close=False) as temporary_file:
        temporary_file.write(content)
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
        if owner and os.geteuid() == 0:
            os.fchown(temporary_file.fileno(), owner.st_uid, owner.st_gid)
        Path(temporary_file.name).replace(file)


def _select_file(files: Sequence[Path], kubeconfig: Kubeconfig) -> Path:
    """The file that defines the context, or else the first that exists."""
    for file in files:
        if kubeconfig.context_name in dict(_iter_entries(_read_document(file), "context")):
            return file
    return next(filter(Path.exists, files), files[0])


def _merge_into_file(
    file: Path, files: Sequence[Path], kubeconfig: Kubeconfig, force: bool
) -> MergeResult:
    documents = {each: _read_document(each) for each in files}
    # kubectl merges all of `files`, so a name in one of them hides the same name in the later ones.
    for each, document in documents.items():
        conflicts = _find_conflicts(document, kubeconfig)
        if conflicts and not (force and each == file):
            entries = " and ".join(f"{kind} {name!r}" for kind, name in conflicts.items())
            force_advice = ", or --force to replace it" if each == file else ""
            raise OperationError(
                f"{each} has a different {entries}, so nothing was changed."
                f" Fix: choose another name with --name{force_advice}."
            )
    merged = _merge_entries(documents[file], kubeconfig)
    current_contexts = (document.get("current-context") for document in documents.values())
    if not (current_context := next(filter(None, current_contexts), None)):
        current_context = merged["current-context"] = kubeconfig.context_name
    target, backup_file = file.resolve(), None
    owner = target.stat() if target.exists() else None
    if merged == documents[file]:
        target.chmod(0o600)
    else:
        # Comments cannot be preserved, and may be entries that the user has disabled.
        if _find_conflicts(documents[file], kubeconfig) or "#" in _read_text(target):
            time = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
            backup_file = target.with_name(f"backup-{time}-{target.name}")
            _replace_file(backup_file, target.read_bytes(), owner)
        _replace_file(target, _dump_document(merged).encode(), owner)
    return MergeResult(file, current_context == kubeconfig.context_name, backup_file)


def merge_kubeconfig(files: Sequence[Path], kubeconfig: Kubeconfig, force: bool) -> MergeResult:
    """Merge into one of `files`, which is created if needed. `force` replaces conflicts."""
    try:
        file = _select_file(files, kubeconfig)
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _lock_file(file):
            return _merge_into_file(file, files, kubeconfig, force)
    except OSError as error:
        raise OperationError(
            f"Could not write the kubeconfig: {error}. Fix: pass another file with --output."
        ) from error
