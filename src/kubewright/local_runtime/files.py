"""Writing root filesystems and records."""

import shutil
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel


@dataclass(frozen=True)
class Symlink:
    target: str


@dataclass(frozen=True)
class Directory:
    mode: int = 0o755


@dataclass(frozen=True)
class SecretFile:
    """Text that is written with mode 600."""

    text: str = field(repr=False)


# A `str` is the file's content, made executable if it starts with `#!`. A `Path` is an executable
# to copy, which keeps its setuid bit.
FileTree = Mapping[str, str | Path | Symlink | Directory | SecretFile]


def write_tree(root: Path, tree: FileTree) -> None:
    """Write `tree`, whose keys are absolute paths, below `root`. The umask has no effect."""
    for name, content in tree.items():
        path = root / name.lstrip("/")
        _create_directory(path.parent)
        match content:
            case Symlink(target):
                path.symlink_to(target)
            case Directory(mode):
                path.mkdir(exist_ok=True)
                path.chmod(mode)
            case SecretFile(text):
                path.touch(0o600)
                path.chmod(0o600)
                path.write_text(text, encoding="utf-8")
            case Path():
                shutil.copyfile(content, path)
                path.chmod(0o755 | content.stat().st_mode & stat.S_ISUID)
            case str():
                path.write_text(content, encoding="utf-8")
                path.chmod(0o755 if content.startswith("#!") else 0o644)


def _create_directory(path: Path) -> None:
    if not path.is_dir():
        _create_directory(path.parent)
        path.mkdir()
        path.chmod(0o755)


def save_record(path: Path, record: BaseModel) -> None:
    """Replace `path` atomically, so that a killed run leaves the old record or the new."""
    temporary_path = path.with_suffix(".draft")
    temporary_path.write_text(record.model_dump_json())
    temporary_path.replace(path)


def remove_tree(path: Path) -> None:
    if path.exists():
        shutil.rmtree(path)
