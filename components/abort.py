"""Keeps `pulumi up --continue-on-error` from deleting machines that were not drained."""

from typing import Any

import pulumi


def abort_update_if_unknown(output: pulumi.Output[Any]) -> None:
    """Fail the program if a resource that `output` depends on failed or was skipped.

    The engine deletes the machines that left the program once the program has succeeded. With
    `--continue-on-error` it does so even if the pool update that drains them was skipped and, up to
    CLI 3.125, if that update failed. It deletes nothing after a program error.
    """

    async def check_output() -> None:
        if not await output.is_known():
            raise pulumi.RunError(
                "A resource of the cluster failed or was skipped, so the update stops before it"
                " deletes any machine. Fix: resolve the errors above and run `pulumi up` again,"
                " without --target."
            )

    if not pulumi.runtime.is_dry_run():
        # The SDK awaits every output before the program exits.
        _: pulumi.Output[None] = pulumi.Output.from_input(check_output())
