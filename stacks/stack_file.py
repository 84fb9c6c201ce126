"""Parses a `Pulumi.<stack>.yaml` into a `ClusterConfig`, reporting all errors at once."""

import json
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from kubewright.config import secrets
from kubewright.config.cluster import ClusterConfig
from kubewright.config.errors import CLUSTER_KEY, ConfigError, KeyPath, format_key_path
from kubewright.config.model import FieldError
from kubewright.config.parse import parse_config
from kubewright.config.spelling import suggest_spelling
from kubewright.core.custom_manifests import load_manifests
from kubewright.stacks.pulumi_yaml import Document, DuplicateKeyError

MAX_FILE_BYTES = 1024 * 1024
# Pulumi passes the config in one environment variable, which Linux limits to 128 KiB.
MAX_CLUSTER_BYTES = 120 * 1024

_CLUSTER_PATH = ("config", CLUSTER_KEY)

EMBEDDED_SECRET_ERROR = (
    "contains a secret, but the cluster's config is stored and shown in plain text",
    "use a separate config key per credential, and refer to it by name, as in `secrets`",
)

# The cloud and cluster name in each loaded file. Unlike a reference on the config object, these
# still identify the file after `derive_config` or `model_copy`.
_loaded_files: dict[Path, tuple[str, str]] = {}


def load_config(file: str | PathLike[str]) -> ClusterConfig:
    """Read and validate a stack file as `pulumi up` would. Raises `ConfigError`."""
    config = StackFile(file).parse_config()
    _loaded_files[Path(file).absolute()] = (config.cloud.kind, config.name)
    return config


def find_loaded_files(config: ClusterConfig) -> list[Path]:
    """The files from which `load_config` has read a cluster with the cloud and name of `config`."""
    identity = (config.cloud.kind, config.name)
    return [file for file, loaded in _loaded_files.copy().items() if loaded == identity]


def resolve_manifest_paths(config: ClusterConfig, directory: Path) -> ClusterConfig:
    """`config`, with each relative `path` of a manifest joined to `directory`."""
    resolved_manifests = {
        name: manifest.model_copy(update={"path": str(directory / manifest.path)})
        for name, manifest in config.addons.manifests.items()
        if manifest.path
    }
    if not resolved_manifests:
        return config
    manifests = config.addons.manifests | resolved_manifests
    addons = config.addons.model_copy(update={"manifests": manifests})
    return config.model_copy(update={"addons": addons})


class StackFile:
    """`cluster` is the value of `kubewright:cluster`, not yet validated."""

    def __init__(self, file: str | PathLike[str]) -> None:
        self._directory = Path(file).absolute().parent
        self._document = Document(_read_file(Path(file)))
        self.cluster = self._document.data
        for key in _CLUSTER_PATH:
            self.cluster = _get_required_value(self.cluster, key)
        if isinstance(self.cluster, str):  # as `pulumi config set` stores JSON
            self.cluster = Document(self.cluster.encode()).data
        size = 0
        for chunk in json.JSONEncoder(separators=(",", ":")).iterencode(self.cluster):
            if (size := size + len(json.dumps(chunk)) - 2) > MAX_CLUSTER_BYTES:
                rule = f"is over {MAX_CLUSTER_BYTES // 1024} KiB as JSON, Pulumi's size limit"
                raise ConfigError([FieldError(CLUSTER_KEY, rule, "reduce its size")])

    def is_source_of(self, cluster: Any) -> bool:
        """Whether `cluster` is the value that Pulumi parses from this file."""
        error_paths = {error.path for error in self._document.errors}
        return _is_equivalent(self.cluster, cluster, _CLUSTER_PATH, error_paths)

    def parse_config(self) -> ClusterConfig:
        errors = [
            FieldError(format_key_path(path), *EMBEDDED_SECRET_ERROR)
            for path in _iter_secret_paths(self.cluster, ())
        ]
        secret_prefixes = tuple(f"{error.path}." for error in errors)
        for yaml_error in self._document.errors:
            path, rule, fix = yaml_error.path, yaml_error.rule, yaml_error.fix
            if path[:2] == _CLUSTER_PATH:
                errors.append(FieldError(format_key_path(path[2:]), rule, fix))
            elif isinstance(yaml_error, DuplicateKeyError):
                errors.append(FieldError(format_key_path(path), rule, fix))
        try:
            config = resolve_manifest_paths(parse_config(self.cluster), self._directory)
            errors += self._find_unencrypted_secrets(config)
            load_manifests(config.addons.manifests)
        except ConfigError as error:
            errors += [
                field_error
                for field_error in error.faults
                if not f"{field_error.path}.".startswith(secret_prefixes)
            ]
        if errors:
            raise ConfigError(errors)
        return config

    def get_warnings(self, config: ClusterConfig) -> Iterator[str]:
        """A secret that this file lacks is no error: an environment or a program can supply it."""
        for key, path in secrets.find_secret_keys(config).items():
            if self._document.data["config"].get(key) is None:
                yield str(secrets.build_missing_secret_error(key, path))

    def _find_unencrypted_secrets(self, config: ClusterConfig) -> Iterator[FieldError]:
        for key, path in secrets.find_secret_keys(config).items():
            value = self._document.data["config"].get(key)
            if value is not None and not list(_iter_secret_paths(value, ())):
                yield secrets.build_unencrypted_secret_error(key, path)


def _read_file(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            source = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        field_error = FieldError(
            str(file), f"cannot be read: {error.strerror}", "name a Pulumi.<stack>.yaml"
        )
        raise ConfigError([field_error]) from error
    if len(source) > MAX_FILE_BYTES:
        raise ConfigError([FieldError(str(file), "is over the limit of 1 MiB", "reduce its size")])
    return source


def _get_required_value(mapping: Any, key: str) -> Any:
    keys = mapping if isinstance(mapping, dict) else {}
    if keys.get(key) is not None:
        return keys[key]
    misspelling = key not in keys and suggest_spelling(key, list(keys)[:100], cutoff=0.8)
    structure_fix = (
        f"start the file with `config:`, indent `{CLUSTER_KEY}:` below it, and the rest below that"
    )
    raise ConfigError(
        [
            FieldError(
                key,
                "is required",
                f"write it in place of {misspelling}" if misspelling else structure_fix,
            )
        ]
    )


def _is_equivalent(
    file_value: Any, pulumi_value: Any, path: KeyPath, ignored_paths: set[KeyPath]
) -> bool:
    if isinstance(file_value, list) and isinstance(pulumi_value, list):
        file_value, pulumi_value = dict(enumerate(file_value)), dict(enumerate(pulumi_value))
    if isinstance(file_value, dict) and isinstance(pulumi_value, dict):
        return len(file_value) == len(pulumi_value) and all(
            (*path, key) in ignored_paths
            or _is_equivalent(file_value[key], pulumi_value.get(key), (*path, key), ignored_paths)
            for key in file_value
        )
    return bool(file_value == pulumi_value)


def _iter_secret_paths(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    """Yield the path of each `{secure: ...}` value, which Pulumi would decrypt."""
    if isinstance(value, dict):
        if len(value) == 1 and isinstance(value.get("secure"), str):
            yield path
        for key, item in value.items():
            yield from _iter_secret_paths(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _iter_secret_paths(item, (*path, index))
