"""Accessors for the resources that a program declared."""


def get_planned_inputs(plan, kind):
    """The inputs of a plan's resources of one kind, by name."""
    return {r.name: r.inputs for r in plan.resources if r.type.endswith(f":{kind}") and r.custom}


def get_created_manifests(call_log):
    """The inputs of the created Kubernetes resources, except Helm releases."""
    steps = call_log.find("create")
    return [s.inputs for s in steps if s.token.startswith("kubernetes:") and s.kind != "Release"]
