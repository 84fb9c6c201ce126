"""With this directory on PYTHONPATH, the plugin logs its SSH and API calls to TRACE_FILE.

Each line is JSON: the kind of call, its start and end time, and its arguments.
"""

import functools
import json
import os
import sys
import time
from pathlib import Path


def _trace_method(owner, method_name, kind, describe_arguments):
    method = getattr(owner, method_name)

    @functools.wraps(method)
    async def call_and_log(self, *arguments, **options):
        start_time = time.time()
        try:
            return await method(self, *arguments, **options)
        finally:
            record = [kind, start_time, time.time(), describe_arguments(*arguments)]
            with Path(os.environ["TRACE_FILE"]).open("a") as file:
                print(json.dumps(record), file=file)

    setattr(owner, method_name, call_and_log)


if "kubewright.provider" in sys.orig_argv:
    from kubewright.lifecycle.api import ApiClient
    from kubewright.lifecycle.ssh import SshExecutor

    _trace_method(SshExecutor, "_open_connection", "connectAttempts", lambda host, _: host.name)
    _trace_method(SshExecutor, "run_step", "steps", lambda host, step, *_: f"{host.name} {step}")
    _trace_method(ApiClient, "_send_request", "apiRequests", lambda *request: " ".join(request[:2]))
