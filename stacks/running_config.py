"""The config of the stack that Pulumi is running."""

import json
from pathlib import Path

import pulumi
import yaml
from pulumi.runtime.config import is_config_secret

from kubewright.config.cluster import ClusterConfig
from kubewright.config.errors import CLUSTER_KEY, ConfigError
from kubewright.config.model import FieldError
from kubewright.config.parse import parse_config
from kubewright.stacks.stack_file import EMBEDDED_SECRET_ERROR, StackFile, resolve_manifest_paths


def read_config() -> ClusterConfig:
    try:
        return _parse_config_value(pulumi.runtime.get_config(CLUSTER_KEY))
    except ConfigError as error:
        raise pulumi.RunError(f"{CLUSTER_KEY} is not valid:\n{error}") from error


def _parse_config_value(config_text: str | None) -> ClusterConfig:
    if is_config_secret(CLUSTER_KEY):
        raise ConfigError([FieldError(CLUSTER_KEY, *EMBEDDED_SECRET_ERROR)])
    file = _find_stack_file()
    if config_text is None:
        field_error = FieldError(
            CLUSTER_KEY, "is required", f"add it below `config:` in {file.name}"
        )
        raise ConfigError([field_error])
    try:
        cluster = json.loads(config_text)
    except ValueError:
        cluster = config_text
    # Pulumi has already converted 010 to 8 and 1.0 to 1, so only the stack file shows such errors.
    # The file is ignored if the config has another source, as with --config-file.
    try:
        stack_file = StackFile(file)
    except ConfigError:
        stack_file = None
    if stack_file and stack_file.is_source_of(cluster):
        return stack_file.parse_config()
    return resolve_manifest_paths(parse_config(cluster), file.parent)


def _find_stack_file() -> Path:
    """The program runs in the project's `main`, and `stackConfigDir` moves the stack files."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        for extension in ("yaml", "yml"):
            if (project_file := directory / f"Pulumi.{extension}").is_file():
                project = yaml.load(project_file.read_bytes(), yaml.CBaseLoader)
                name = f"Pulumi.{pulumi.get_stack()}.{extension}"
                return Path(directory, project.get("stackConfigDir", ""), name)
    return Path.cwd() / f"Pulumi.{pulumi.get_stack()}.yaml"
