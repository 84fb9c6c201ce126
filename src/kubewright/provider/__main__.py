"""Started by Pulumi, with the engine's address as the last argument."""

import asyncio
import importlib.util
import os
import sys

# gRPC otherwise logs, and can stall, whenever a resource starts a child process.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

# The plugin needs only three generated modules of Pulumi's SDK. Executing their parent packages
# would double its startup time, which every preview waits for.
for package in ("pulumi", "pulumi.runtime", "pulumi.runtime.proto"):
    spec = importlib.util.find_spec(package)
    assert spec
    sys.modules[package] = importlib.util.module_from_spec(spec)

from kubewright.provider.server import serve  # noqa: E402

asyncio.run(serve(sys.argv[-1]))
