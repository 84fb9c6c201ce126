"""Cached directories, built once under a lock."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

ProgressCallback = Callable[[str], None]
_COMPLETION_MARKER = ".complete"


def print_to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive flock on `directory` itself, which leaves no lock file behind."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _is_built(directory: Path) -> bool:
    return (directory / _COMPLETION_MARKER).exists()


def build_directory_once(directory: Path, build: Callable[[], None]) -> Path:
    """Call `build` to populate `directory` unless it is complete. A partial build is deleted.

    `directory` is built in place and then marked complete, not renamed, because installed programs
    record their absolute path.
    """
    if _is_built(directory):
        return directory
    with lock_directory(directory):
        if not _is_built(directory):
            for entry in directory.iterdir():
                if entry.is_dir() and not entry.is_symlink():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
            build()
            (directory / _COMPLETION_MARKER).touch()
    return directory


def remove_cached_directory(directory: Path) -> None:
    """Delete the completion marker first, so that a partly deleted `directory` is rebuilt."""
    (directory / _COMPLETION_MARKER).unlink(missing_ok=True)
    shutil.rmtree(directory)
