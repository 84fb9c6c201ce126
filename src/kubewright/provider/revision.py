"""Makes a dependent resource update after a failed change is reverted."""

import secrets

from kubewright.core.properties import PropertyModel
from kubewright.provider.resource import Resource


class RevisionInputs(PropertyModel):
    values: list[str]


class RevisionOutputs(PropertyModel):
    revision: str


class Revision(Resource[RevisionInputs, RevisionOutputs]):
    """Outputs a new `revision` on each change of `values`, including a change back.

    Pulumi discards the inputs of a failed update, so a reverted config shows no diff for that
    resource. This one cannot fail, and a resource that takes its output as an input has a diff.
    """

    inputs, outputs = RevisionInputs, RevisionOutputs
    computed_outputs = ("revision",)

    async def create(self, new: RevisionInputs) -> RevisionOutputs:
        return RevisionOutputs(revision=secrets.token_hex(8))
