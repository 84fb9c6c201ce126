"""Removes from the state the resources that an unfinished `up --replace` has already deleted.

Pulumi 3.125 corrupts the state when it resumes such a replacement: it saves a snapshot without the
deleted resource, but with the dependencies on it. Without the entry, it creates the resource.
"""

import json
from collections.abc import Set

from pulumi import automation


def remove_from_state(stack: automation.Stack, urns: Set[str]) -> None:
    workspace = stack.workspace
    # `export_stack` would decrypt the secrets, which `import_stack` then writes to a file.
    export = workspace.pulumi_command.run(
        ["stack", "export", "--stack", stack.name], workspace.work_dir, workspace.env_vars
    )
    state = automation.Deployment(**json.loads(export.stdout))
    assert state.deployment
    resources = state.deployment["resources"]
    resources[:] = [resource for resource in resources if resource["urn"] not in urns]
    for resource in resources:
        by_property = resource.get("propertyDependencies", {})
        for dependencies in filter(None, [resource.get("dependencies"), *by_property.values()]):
            dependencies[:] = [urn for urn in dependencies if urn not in urns]
    stack.import_stack(state)
