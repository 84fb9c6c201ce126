"""The stacks of a Pulumi project on disk."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from pulumi import automation

from kubewright.config.cluster import ClusterConfig
from kubewright.config.errors import KubewrightError
from kubewright.stacks.stack_file import find_loaded_files

# The default Kubernetes provider would use the current context of the user's kubeconfig.
PROJECT_CONFIG = {"pulumi:disable-default-providers": {"value": ["kubernetes"]}}


@dataclass(frozen=True)
class ProjectStack:
    file: Path
    project: str
    stack: str
    has_secrets_settings: bool
    """Whether Pulumi has written a salt, key or secret to `file`, so that the stack exists."""

    @classmethod
    def from_file(cls, file: Path) -> Self:
        """Raises `KubewrightError` unless `file` is a stack file beside its project file."""
        file = file.absolute()
        if not (match := re.fullmatch(r"Pulumi\.(?P<stack>.+)\.(?P<extension>ya?ml)", file.name)):
            raise KubewrightError(f"{file}: is not a stack file. Fix: name a Pulumi.<stack>.yaml.")
        project_file = file.with_name(f"Pulumi.{match['extension']}")
        if not (project := _read_mapping(project_file).get("name")):
            raise KubewrightError(f"{project_file}: name is required. Fix: add the project's name.")
        settings = _read_mapping(file)
        has_secrets_settings = bool(settings.keys() & {"encryptionsalt", "encryptedkey"}) or any(
            isinstance(value, dict) and "secure" in value
            for value in (settings.get("config") or {}).values()
        )
        return cls(file, project, match["stack"], has_secrets_settings)


class ProjectWorkspace(automation.LocalWorkspace):
    """Keeps the project's selected stack, which the user's next `pulumi` command acts on."""

    def select_stack(self, stack_name: str) -> None:
        """Only check that `stack_name` exists. Every operation passes `--stack` itself."""
        self.export_stack(stack_name)


def find_loaded_stacks(config: ClusterConfig) -> list[ProjectStack]:
    """The project stacks from whose files `load_config` has read the cluster of `config`."""
    project_stacks = []
    for file in find_loaded_files(config):
        with suppress(KubewrightError):  # the file is in no project
            project_stacks.append(ProjectStack.from_file(file))
    return project_stacks


def _read_mapping(file: Path) -> dict[str, Any]:
    try:
        data = yaml.load(file.read_bytes(), yaml.BaseLoader)
    except (OSError, yaml.YAMLError) as error:
        raise KubewrightError(
            f"{file}: cannot be read: {error}. Fix: name a stack file of a Pulumi project."
        ) from error
    return data if isinstance(data, dict) else {}
