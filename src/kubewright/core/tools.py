"""Programs from conda-forge, installed on first use and cached for every checkout."""

import asyncio
import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy import rattler

from kubewright.core.cache import (
    ProgressCallback,
    build_directory_once,
    lock_directory,
    print_to_stderr,
)
from kubewright.core.errors import OperationError


@dataclass(frozen=True)
class Tool:
    """The version constraints of one conda prefix, by package name, and the programs to link.

    Only `programs` go on PATH, because the prefix of Pulumi's language host has its own Python.
    """

    constraints: dict[str, str]
    programs: tuple[str, ...]


PULUMI = Tool(
    {"pulumi-core": ">=3.125,<4", "pulumi-sdk-python": ">=3.125,<4"},
    ("pulumi", "pulumi-language-python", "pulumi-language-python-exec"),
)
# kubectl supports API servers within one minor version. This minor covers every project template.
KUBECTL_MINOR = 35
KUBECTL = Tool({"kubernetes-client": f">=1.34,<1.{KUBECTL_MINOR + 1}"}, ("kubectl",))
COMMAND_LINE_TOOLS = (
    PULUMI,
    KUBECTL,
    Tool({"kubernetes-node": "==1.34.3"}, ("kubeadm",)),
    Tool({"kubernetes-helm": "==4.2.0"}, ("helm",)),
)


def _get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubewright"


def _hash_specs(specs: tuple[str, ...]) -> str:
    return hashlib.sha256(" ".join(sorted(specs)).encode()).hexdigest()[:12]


def install_prefix(*specs: str, progress: ProgressCallback = print_to_stderr) -> Path:
    """Install `specs`, such as `runc==1.4.1`, once. Return the prefix, with programs in `bin`."""
    prefix = _get_cache_directory() / "tools" / _hash_specs(specs)

    def build() -> None:
        progress(f"Installing {', '.join(specs)} from conda-forge")
        with _open_installer_thread(specs) as thread:
            thread.submit(asyncio.run, _install_packages(specs, prefix)).result()

    return build_directory_once(prefix, build)


@contextmanager
def _open_installer_thread(specs: tuple[str, ...]) -> Iterator[ThreadPoolExecutor]:
    """rattler needs a separate thread, since the caller's may be running an event loop."""
    try:
        with ThreadPoolExecutor(1) as thread:
            yield thread
    except Exception as error:  # rattler's errors share no base class
        raise OperationError(
            f"Could not install {', '.join(specs)} from conda-forge: {error}\n"
            "Check the network connection and run the command again."
        ) from error


async def _solve_specs(specs: tuple[str, ...]) -> list[rattler.RepoDataRecord]:
    return await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=_get_cache_directory() / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )


async def _install_packages(specs: tuple[str, ...], prefix: Path) -> None:
    records = await _solve_specs(specs)
    await rattler.install(
        records, prefix, cache_dir=_get_cache_directory() / "packages", show_progress=False
    )


def install_tool(
    tool: Tool, *, upgrade: bool = False, progress: ProgressCallback = print_to_stderr
) -> tuple[Path, str]:
    """Return the directory of `tool.programs` and the version of the tool's first package.

    The newest allowed versions are resolved on first use and with `upgrade`. Every other call
    reads them from a lock file and needs no network.
    """
    specs = tuple(name + constraint for name, constraint in tool.constraints.items())
    lock_file = _get_cache_directory() / "versions" / _hash_specs(specs)
    with lock_directory(lock_file.parent):
        if upgrade or not lock_file.exists():
            with _open_installer_thread(specs) as thread:
                records = thread.submit(asyncio.run, _solve_specs(specs)).result()
            versions = {record.name.normalized: record.version for record in records}
            pins = [f"{name}=={versions[name]}" for name in tool.constraints]
            # Install first, so that a failed download leaves the previous versions locked.
            install_prefix(*pins, progress=progress)
            lock_file.with_suffix(".tmp").write_text("\n".join(pins))
            lock_file.with_suffix(".tmp").replace(lock_file)
        pins = lock_file.read_text().splitlines()
    return install_prefix(*pins, progress=progress) / "bin", pins[0].partition("==")[2]


def find_unmanaged_programs(tool: Tool, bin_directory: Path) -> list[Path]:
    """The entries for `tool.programs` in `bin_directory` that `link_programs` did not create."""
    return [
        path
        for path in map(bin_directory.joinpath, tool.programs)
        if path.exists(follow_symlinks=False)
        and not (path.is_symlink() and path.readlink().match(f"kubewright/tools/*/bin/{path.name}"))
    ]


def link_programs(tool: Tool, source_directory: Path, bin_directory: Path) -> None:
    """Link `tool.programs` into `bin_directory`, replacing the entries of the same names."""
    bin_directory.mkdir(parents=True, exist_ok=True)
    for program in tool.programs:
        link = bin_directory / program
        if link.resolve() != (source_directory / program).resolve():
            link.unlink(missing_ok=True)
            link.symlink_to(source_directory / program)


def link_tools(bin_directory: Path, progress: ProgressCallback = print_to_stderr) -> None:
    """Link the locked version of every tool into `bin_directory`, which Kubewright must own."""
    for tool in COMMAND_LINE_TOOLS:
        source_directory, _ = install_tool(tool, progress=progress)
        link_programs(tool, source_directory, bin_directory)
